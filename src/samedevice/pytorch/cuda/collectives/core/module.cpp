// The Python module, DDP's timer, some of c10d's checks, and moving a storage into a file.
#include <ATen/MapAllocator.h>
#include <torch/csrc/distributed/c10d/Utils.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#include <torch/library.h>

#include <thread>

#include "relay.h"

namespace samedevice {
namespace {

// CUDA's own uses the driver's events.
struct HostTimer final : Timer {
  decltype(std::declval<Timer>().getTimestamp({})) measureDifference(Event start, Event end) override {
    auto from = getTimestamp(start), to = getTimestamp(end);
    if (!from || !to || *to < *from) return {};
    return *to - *from;
  }
};

// Gloo's own thread lets go of finished work a moment later. If it is the last to, it needs the GIL to free
// the tensors, and Python may be shutting down by then.
void outlast_gloos_thread(Work& work) {
  if (dynamic_cast<Pending*>(&work)) return;  // our own, which the program may hold too
  auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (c10::raw::intrusive_ptr::use_count(&work) > 1 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(20));
}

// For daemon threads. One that asks for the GIL while Python shuts down is unwound, which aborts the process.
void wait_in_background(Work& work) {
  std::exception_ptr error;
  {
    py::gil_scoped_release released;
    try {
      work.wait();
      outlast_gloos_thread(work);
    } catch (...) {
      error = std::current_exception();
    }
    while (!Py_IsInitialized()) std::this_thread::sleep_for(std::chrono::hours(1));
  }
  if (error) std::rethrow_exception(error);
}

py::object premultiplier(const ReduceOp& op) {
  auto* given = static_cast<NCCLPreMulSumSupplement*>(op.supplement_.get());
  if (!given) return py::none();
  return given->tensor_factor.defined() ? py::cast(given->tensor_factor) : py::cast(given->double_factor);
}

std::string first_difference(const Tensors& tensors, const at::Tensor& model) {
  std::string first;
  auto keep_first = [&](const std::string& difference) {
    if (first.empty()) first = difference;
  };
  assertTypeAndSizesMatch(keep_first, tensors, model.options(), model.sizes());
  return first;
}

// The old bytes are kept too: another thread, or a library that was given their address, may still read them.
void move_to_file(const at::Tensor& tensor, std::string path) {
  using Both = std::pair<c10::DataPtr, c10::DataPtr>;
  const c10::Storage& storage = tensor.storage();
  auto* both =
      new Both(at::MapAllocator::makeDataPtr(path, at::ALLOCATOR_MAPPED_SHARED, storage.nbytes(), nullptr),
               c10::DataPtr());
  auto free = [](void* context) { delete static_cast<Both*>(context); };
  both->second = storage.set_data_ptr(c10::DataPtr(both->first.get(), both, free, c10::kCPU));
}

}  // namespace
}  // namespace samedevice

TORCH_LIBRARY_FRAGMENT(samedevice, library) {
  library.def("move_to_file_(Tensor(a!) self, str path) -> ()");
  library.impl("move_to_file_", c10::DispatchKey::CPU, samedevice::move_to_file);
}

PYBIND11_MODULE(samedevice_distributed, module) {
  using namespace samedevice;
  module.def("install_timer", [] {
    auto make_timer = [](c10::Device) -> std::unique_ptr<Timer> { return std::make_unique<HostTimer>(); };
    TimerRegistry()->Register(c10::kCUDA, make_timer, c10::REGISTRY_PREFERRED);
  });

  py::class_<Pending, Work, c10::intrusive_ptr<Pending>>(module, "Work").def(py::init([](Tensors results) {
    return c10::make_intrusive<Pending>(std::move(results));
  }));
  py::class_<Completion>(module, "Completion")
      .def(py::init<const c10::intrusive_ptr<Pending>&>())
      .def("succeed", &Completion::succeed)
      .def("fail", &Completion::fail);

  auto of_handler = [](const Relay& relay, const char* name) -> py::object {
    return relay.handler.attr(name);
  };
  py::class_<Relay, Backend, c10::intrusive_ptr<Relay>>(module, "Backend")
      .def(py::init([](std::string name, int rank, int size, py::object handler) {
        return c10::make_intrusive<Relay>(name, rank, size, handler);
      }))
      .def_property("bound_device_id", &Relay::getBoundDeviceId, &Relay::setBoundDeviceId)
      .def_property_readonly("options", [=](const Relay& relay) { return of_handler(relay, "options"); })
      .def("__getattr__", of_handler);

  module.def("wait_in_background", wait_in_background);
  module.def("premultiplier", premultiplier);
  module.def("first_difference", first_difference);
  module.def("fills_its_memory", [](const at::Tensor& t) { return t.is_non_overlapping_and_dense(); });
  module.def("dtype_name", [](const at::Tensor& t) { return c10::toString(t.scalar_type()); });
}
