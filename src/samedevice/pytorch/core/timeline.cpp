#include "core.h"

namespace samedevice {
uint64_t timeline_position() { return 0; }
void note_copy(const Tensor& to, const Tensor& from, bool non_blocking) {}
void note_wait(DeviceIndex, c10::StreamId, uint64_t up_to, bool requested) {}
void note_stream_order(c10::Stream waiter, c10::Stream awaited, uint64_t up_to) {}
}  // namespace samedevice
namespace samedevice {
Bindings timeline_bindings([](py::module_& module) {
  module.def("timeline_position", timeline_position);
  module.def("note_wait", [](int, int64_t, uint64_t) {});
  module.def("note_stream_order", [](int, int64_t, int, int64_t, uint64_t) {});
});
}
