// Tells Python of copies, waits and uses of pinned memory, while it listens.
#include <ATen/record_function.h>
#include <torch/csrc/Storage.h>

#include "listeners.h"

namespace samedevice {
namespace {

// `Wait` in cuda/api/streams.py describes these.
enum Wait : int { kForcedWait, kRequestedWait, kStreamWait, kHiddenWait, kQueryWait };

std::atomic<uint64_t> ticks{0}, latest_stream_order{0};
Listener on_copy, on_pinned_copy, on_wait, on_stream_order, on_pinned_use, on_host_layer;

bool has_host_elements(const Tensor& tensor) {
  constexpr auto wrappers =
      c10::python_ks | c10::functorch_transforms_ks | DispatchKeySet(DispatchKey::Functionalize);
  return tensor.defined() && !tensor.key_set().has_any(wrappers) && tensor.is_cpu() && tensor.has_storage() &&
         !tensor.is_nested() && tensor.numel() > 0;
}

uintptr_t address_of(const Tensor& tensor) {
  return uintptr_t(tensor.storage().data()) + tensor.storage_offset() * tensor.itemsize();
}

uintptr_t pinned_start_of(const Tensor& tensor) {
  return has_host_elements(tensor) ? pinned_start(address_of(tensor)) : 0;
}

// `Elements` in observe/elements.py.
auto elements_of(const Tensor& tensor) {
  return std::make_tuple(address_of(tensor), tensor.itemsize(), tensor.sizes().vec(), tensor.strides().vec());
}

// Otherwise CUDA goes through a pageable temporary, which the host fills or empties itself.
bool copies_directly(const Tensor& host, const Tensor& to, const Tensor& from) {
  if (host.is_contiguous() && host.numel() == to.numel()) return true;
  return to.dtype() == from.dtype() && to.sizes() == from.sizes() && to.strides() == from.strides() &&
         to.is_non_overlapping_and_dense();
}

void tell_wait(int device, c10::StreamId stream, uint64_t up_to, int kind) {
  if (on_wait) on_wait.tell(device, stream, up_to, kind);
}

void tell_stream_order(int waiting_device, c10::StreamId waiter, int device, c10::StreamId awaited,
                       uint64_t up_to) {
  latest_stream_order = ++ticks;
  if (on_stream_order) on_stream_order.tell(waiting_device, waiter, device, awaited, up_to);
}

void tell_pinned_uses(const at::RecordFunction& call) {
  auto inputs = call.inputs();
  for (size_t i = 0; i < inputs.size(); i++) {
    for (const IValue& item : inputs[i].isList() ? inputs[i].toListRef() : c10::ArrayRef<IValue>(inputs[i])) {
      uintptr_t start = item.isTensor() ? pinned_start_of(item.toTensor()) : 0;
      auto name = start ? call.operator_name() : optional<c10::OperatorName>();
      if (!name) continue;
      bool with_gpu = std::any_of(inputs.begin(), inputs.end(),
                                  [](auto& v) { return v.isTensor() && is_gpu(v.toTensor()); });
      on_pinned_use.tell(start, elements_of(item.toTensor()), c10::toString(*name), i, with_gpu);
    }
  }
}

std::vector<std::string> layer_operators;  // Python gives these before it listens

bool is_host_layer(const at::RecordFunction& call) {
  bool is_layer = std::count(layer_operators.begin(), layer_operators.end(), std::string_view(call.name()));
  return is_layer && !call.inputs().empty() && call.inputs()[0].toTensor().is_cpu();
}

std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& call) {
  try {
    if (on_host_layer && is_host_layer(call)) on_host_layer.tell();
    if (on_pinned_use) tell_pinned_uses(call);
  } catch (const py::error_already_set& error) {  // torch would only log it
    py::gil_scoped_acquire gil;
    if (!error.matches(PyExc_KeyboardInterrupt)) throw;
    PyErr_SetInterrupt();
  }
  return nullptr;
}

// Observed operators are slower, so the callback is on only while someone listens.
void observe_operators() {
  static const auto callback = at::addGlobalCallback(
      at::RecordFunctionCallback(before_operator).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  on_pinned_use || on_host_layer ? at::reenableCallback(callback) : at::disableCallback(callback);
}

Bindings timeline_bindings([](py::module_& module) {
  on_copy.bind(module, "on_copy");
  on_pinned_copy.bind(module, "on_pinned_copy");
  on_wait.bind(module, "on_wait");
  on_stream_order.bind(module, "on_stream_order");
  on_pinned_use.bind(module, "on_pinned_use");
  on_host_layer.bind(module, "on_host_layer");
  module.attr("FORCED_WAIT") = int(kForcedWait);
  module.attr("REQUESTED_WAIT") = int(kRequestedWait);
  module.attr("STREAM_WAIT") = int(kStreamWait);
  module.attr("HIDDEN_WAIT") = int(kHiddenWait);
  module.attr("QUERY_WAIT") = int(kQueryWait);
  module.attr("ALL_STREAMS") = kAllStreams;
  module.def("observe_operators", observe_operators);
  module.def("set_layer_operators", [](std::vector<std::string> names) { layer_operators = names; });
  module.def("timeline_position", timeline_position);
  module.def("latest_stream_order", [] { return uint64_t(latest_stream_order); });
  module.def("note_wait", tell_wait);
  module.def("note_stream_order", tell_stream_order);
});

}  // namespace

uint64_t timeline_position() { return ++ticks; }

void note_wait(DeviceIndex device, c10::StreamId stream, uint64_t up_to, bool requested) {
  tell_wait(device, stream, up_to, requested ? kRequestedWait : kForcedWait);
}

void note_stream_order(c10::Stream waiter, c10::Stream awaited, uint64_t up_to) {
  tell_stream_order(waiter.device_index(), waiter.id(), awaited.device_index(), awaited.id(), up_to);
}

void note_copy(const Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.numel() == 0) return;
  if (on_copy) {
    // The dtype that travels: a blocking copy converts on the host, and a non-blocking one on the GPU.
    const Tensor& travelling = non_blocking == is_gpu(to) ? from : to;
    bool readable = has_host_elements(from) && from.is_non_overlapping_and_dense();
    on_copy.tell(is_gpu(to), is_gpu(from), to.numel() * travelling.itemsize(),
                 readable ? address_of(from) : 0, readable ? from.nbytes() : 0, non_blocking);
  }
  auto stream_of = [](const Tensor& gpu) {
    return c10::Stream(c10::Stream::UNSAFE, gpu.device(), current_stream(gpu.get_device()));
  };
  if (is_gpu(to) && is_gpu(from)) {  // each GPU's stream waits for the other's
    note_stream_order(stream_of(from), stream_of(to), timeline_position());
    return note_stream_order(stream_of(to), stream_of(from), timeline_position());
  }
  const bool download = is_gpu(from);
  const Tensor& host = download ? to : from;
  const c10::Stream stream = stream_of(download ? from : to);
  const uintptr_t start = pinned_start_of(host);
  const bool direct = start && copies_directly(host, to, from);
  if (start && on_pinned_copy && (on_pinned_use || (non_blocking && direct))) {
    py::gil_scoped_acquire gil;
    auto storage = py::reinterpret_steal<py::object>(THPStorage_Wrap(host.storage()));
    on_pinned_copy.tell(start, elements_of(host), storage, int(stream.device_index()), stream.id(), download,
                        direct, non_blocking);
  }
  // A download into pageable memory returns only when it is complete, whatever was asked for.
  if (!non_blocking || (download && !direct))
    tell_wait(stream.device_index(), stream.id(), timeline_position(),
              non_blocking ? kHiddenWait : kForcedWait);
}

}  // namespace samedevice
