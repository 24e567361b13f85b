// The Python module.
#include <torch/csrc/Generator.h>

#include "core.h"

namespace samedevice {
namespace {

py::object wrap(const at::Generator& generator) {
  return py::reinterpret_steal<py::object>(THPGenerator_Wrap(generator));
}

void install_devices() {
  install_guard();
  c10::SetAllocator(backend.type, gpu_allocator(), UINT8_MAX);
}

void install_cuda() {
  install_devices();
  install_cuda_hooks();
}

void install_mps() {
  backend = {c10::kMPS, DispatchKey::MPS, DispatchKey::SparseMPS,
#if TORCH_RELEASE >= 204
             DispatchKey::SparseCsrMPS,
#else
             DispatchKey::Undefined,
#endif
             uint64_t(1) << int(c10::kDouble) | uint64_t(1) << int(c10::kComplexDouble)};
  install_devices();
  install_mps_hooks();
}

// For releases in which `torch.Generator("cuda")` does not ask the hooks.
void take_over_generator_constructor() {
  static auto* type = reinterpret_cast<PyTypeObject*>(THPGeneratorClass);
  static newfunc construct = type->tp_new;
  type->tp_new = [](PyTypeObject* subtype, PyObject* args, PyObject* kwargs) -> PyObject* {
    try {
      py::object index =
          Callbacks().ask("generator_gpu", py::handle(args), kwargs ? py::handle(kwargs) : py::none());
      if (!index.is_none()) return wrap(new_generator(index.cast<int>())).release().ptr();
    } catch (const py::error_already_set&) {
      // The arguments are wrong, and torch's own constructor says how.
    }
    return construct(subtype, args, kwargs);
  };
}

}  // namespace
}  // namespace samedevice

PYBIND11_MODULE(samedevice_torch, module) {
  using namespace samedevice;
  for (auto bind : Bindings::all()) bind(module);
  module.def("install_cuda", install_cuda);
  module.def("install_mps", install_mps);
  module.def("is_pinned", [](uintptr_t address) { return is_pinned(reinterpret_cast<void*>(address)); });
  module.def("default_generator", [](int index) { return wrap(default_generator(index)); });
  module.def("take_over_generator_constructor", take_over_generator_constructor);
}
