// The Python module.
#include <torch/csrc/Generator.h>

#include "core.h"

PYBIND11_MODULE(samedevice_torch, module) {
  using namespace samedevice;
  for (auto bind : Bindings::all()) bind(module);
  module.def("install", [] {
    install_guard();
    install_hooks();
    c10::SetAllocator(c10::kCUDA, gpu_allocator(), UINT8_MAX);
  });
  auto wrap = [](const at::Generator& generator) { return py::reinterpret_steal<py::object>(THPGenerator_Wrap(generator)); };
  module.def("default_generator", [wrap](int index) { return wrap(default_generator(index)); });
}
