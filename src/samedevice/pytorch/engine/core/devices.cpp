// Devices, streams and events. Work is done at once, so streams only have identity and order.
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include <chrono>

#include "driver.h"
#include "listeners.h"

namespace samedevice {
namespace {

using c10::Stream;

std::atomic<int> visible_gpus{-1};
std::atomic<c10::StreamId> last_stream{0};
std::atomic<uint64_t> stream_switches{0};
bool forked_after_use = false;
thread_local DeviceIndex this_threads_device = 0;
thread_local std::array<c10::StreamId, kMaxGpus> this_threads_streams{};

DeviceIndex existing(DeviceIndex index) {
  if (backend.type == c10::kMPS) return 0;  // it has one GPU, and takes any number for that
  if (index < 0) index = current_device();
  if (index >= device_count()) Callbacks().ask("missing_gpu");
  return index;
}

Stream stream_on(DeviceIndex index, c10::StreamId id) {
  return Stream(Stream::UNSAFE, gpu_device(index), id);
}

struct Event {
  Stream stream;
  uint64_t position;
  std::chrono::steady_clock::time_point time;
  bool timed;
  bool was_unfinished = false;  // when it was last queried
};

// These serve `torch.Event`. cuda/api/unfinished.py decides.
Listener on_timed_record, on_timed_question;

bool is_unfinished(const Event& event) {
  return event.timed && on_timed_question && on_timed_question.tell<bool>(event.position);
}

// No `override` here or in hooks.cpp: which of these are virtual depends on the torch release.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const { return backend.type; }
  DeviceIndex deviceCount() const noexcept { return device_count(); }
  Device getDevice() const { return gpu_device(current_device()); }
  void setDevice(Device device) const { current_device() = existing(device.index()); }
  void uncheckedSetDevice(Device device) const noexcept {
    if (device.has_index() && backend.type == c10::kCUDA) current_device() = device.index();
  }
  Device exchangeDevice(Device device) const {
    Device previous = getDevice();
    setDevice(device);
    return previous;
  }

  Stream getStream(Device device) const noexcept {
    DeviceIndex index = device.has_index() ? device.index() : current_device();
    return stream_on(index, current_stream(index));
  }
  Stream getDefaultStream(Device device) const { return stream_on(existing(device.index()), 0); }
  Stream getNewStream(Device device, int) const {
    require_driver();
    return stream_on(existing(device.index()), ++last_stream);
  }
  Stream getStreamFromGlobalPool(Device device, bool) const { return getNewStream(device, 0); }
  Stream exchangeStream(Stream stream) const noexcept {
    Stream previous = getStream(stream.device());
    if (previous.id() != stream.id()) stream_switches++;
    this_threads_streams[previous.device_index() % kMaxGpus] = stream.id();
    return previous;
  }
  void* getStreamNativeHandle(const Stream stream) const { return reinterpret_cast<void*>(stream.id()); }
  bool isStreamCapturing(const Stream&) const { return current_capture(); }
  bool queryStream(const Stream& stream) const {
    synchronizeStream(stream);  // "finished" is the answer, so the program may rely on it
    return true;
  }
  void synchronizeStream(const Stream& stream) const {
    require_driver();
    note_wait(stream.device_index(), stream.id(), timeline_position(), true);
  }
  void synchronizeDevice(const DeviceIndex index) const {
    note_wait(existing(index), kAllStreams, timeline_position(), true);
  }

  void record(void** event, const Stream& stream, const DeviceIndex index, const c10::EventFlag flag) const {
    require_driver();
    TORCH_CHECK(index == -1 || index == stream.device_index(), "Event device index ", int(index),
                " does not match recording stream's device index ", int(stream.device_index()), ".");
    destroyEvent(*event, 0);
    const bool timed = flag == c10::EventFlag::BACKEND_DEFAULT;
    const uint64_t position = timeline_position();
    *event = new Event{stream, position, std::chrono::steady_clock::now(), timed};
    if (timed && on_timed_record) on_timed_record.tell(int(stream.device_index()), stream.id(), position);
  }
  void destroyEvent(void* event, const DeviceIndex) const noexcept { delete static_cast<Event*>(event); }
  void block(void* handle, const Stream& stream) const {
    if (auto* event = static_cast<Event*>(handle)) note_stream_order(stream, event->stream, event->position);
  }
  void synchronizeEvent(void* handle) const {
    if (auto* event = static_cast<Event*>(handle)) {
      require_driver();
      note_wait(event->stream.device_index(), event->stream.id(), event->position, true);
    }
  }
  bool queryEvent(void* handle) const {
    if (auto* event = static_cast<Event*>(handle)) event->was_unfinished = is_unfinished(*event);
    synchronizeEvent(handle);
    return true;
  }
  double elapsedTime(void* first, void* second, const DeviceIndex) const {
    TORCH_CHECK(first && second, "Both events must be recorded before calculating elapsed time.");
    const Event &start = *static_cast<Event*>(first), &end = *static_cast<Event*>(second);
#if TORCH_RELEASE >= 208
    // libtorch has just queried both, and that could not be told from a query by the program.
    TORCH_CHECK(!start.was_unfinished && !end.was_unfinished,
                "Both events must be completed before calculating elapsed time.");
#else
    if (is_unfinished(start) || is_unfinished(end)) Callbacks().ask("cuda_error", "device not ready");
#endif
    return std::chrono::duration<double, std::milli>(end.time - start.time).count();
  }

#if __has_include(<c10/core/DeviceCapability.h>)
  c10::DeviceCapability getDeviceCapability(Device) const { return {}; }
#endif
};

const Guard* const guard = new Guard;

void enter_bad_fork() {
  forked_after_use = true;
  // As torch's own handler of forks does. Its C++ then asks `torch.cuda._lazy_init` again, which raises.
  torch::utils::set_requires_device_init(c10::kCUDA, true);
}

Bindings device_bindings([](py::module_& module) {
  on_timed_record.bind(module, "on_timed_record");
  on_timed_question.bind(module, "on_timed_question");
  module.def("stream_switches", [] { return uint64_t(stream_switches); });
  module.def("device_count", device_count);
  module.def("device_count_is_fixed", [] { return visible_gpus >= 0; });
  module.def("current_device", [] { return int(current_device()); });
  module.def("set_device", [](int index) { current_device() = existing(std::min(index, kMaxGpus)); });
  module.def("current_stream", [](int index) { return current_stream(existing(index)); });
  module.def("set_stream",
             [](int index, c10::StreamId id) { guard->exchangeStream(stream_on(existing(index), id)); });
  module.def("new_stream", [] { return ++last_stream; });
  module.def("in_bad_fork", in_bad_fork);
  module.def("enter_bad_fork", enter_bad_fork);
});

}  // namespace

// As with CUDA, the first question fixes the answer, so CUDA_VISIBLE_DEVICES may be set until then.
int device_count() {
  if (visible_gpus < 0) visible_gpus = Callbacks().ask("count_visible_gpus").cast<int>();
  return visible_gpus;
}

DeviceIndex& current_device() { return this_threads_device; }
c10::StreamId current_stream(DeviceIndex index) { return this_threads_streams[index % kMaxGpus]; }
bool in_bad_fork() { return forked_after_use; }
void install_guard() { c10::impl::device_guard_impl_registry[size_t(backend.type)].store(guard); }

OnDevice::OnDevice(DeviceIndex index) : previous_(current_device()) { current_device() = existing(index); }

}  // namespace samedevice
