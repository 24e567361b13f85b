// The few operators that make a GPU tensor without a CPU kernel's help.
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/TensorFactories.h>
#include <torch/library.h>

#include "core.h"

namespace samedevice {
namespace {

template <class Make>
Tensor allocate_on(optional<Device> device, optional<c10::ScalarType> dtype, optional<bool> pinned,
                   Make make) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  if (in_bad_fork()) Callbacks().ask("bad_fork");
  require_dtype(c10::dtype_or_default(dtype));
  OnDevice current(device ? device->index() : -1);
  count_operator();
  Tensor tensor = make(DispatchKeySet(backend.dense));
  if (at::globalContext().deterministicAlgorithms() &&
      at::globalContext().deterministicFillUninitializedMemory())
    at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

Tensor empty(c10::IntArrayRef sizes, optional<c10::ScalarType> dtype, optional<c10::Layout>,
             optional<Device> device, optional<bool> pinned, optional<c10::MemoryFormat> format) {
  return allocate_on(device, dtype, pinned, [&](DispatchKeySet keys) {
    return at::detail::empty_generic(sizes, gpu_allocator(), keys, c10::dtype_or_default(dtype), format);
  });
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, optional<c10::ScalarType> dtype,
                     optional<c10::Layout>, optional<Device> device, optional<bool> pinned) {
  return allocate_on(device, dtype, pinned, [&](DispatchKeySet keys) {
    return at::detail::empty_strided_generic(sizes, strides, gpu_allocator(), keys,
                                             c10::dtype_or_default(dtype));
  });
}

void register_factories() {
  WithoutWarnings quiet;
  auto* aten = new torch::Library(torch::Library::IMPL, "aten", backend.dense, "samedevice", 0);
  aten->impl("empty.memory_format", TORCH_FN(empty));
  aten->impl("empty_strided", TORCH_FN(empty_strided));

  // For stand-ins and for the Python side. The aliases share their bytes, and autograd ignores them.
  auto* ours = new torch::Library(torch::Library::FRAGMENT, "samedevice", {}, "samedevice", 0);
  ours->def("host_alias",
            [](const Tensor& gpu) { return Aliases(gpu.device().index()).to_host(gpu, false); });
  ours->def("gpu_alias", [](const Tensor& host, int64_t device) { return Aliases(device).to_gpu(host); });
  ours->def("next_seed",
            [] { return int64_t(next_host_generator(default_generator(-1)).current_seed() >> 1); });
}

Bindings factory_bindings([](py::module_& module) { module.def("register_factories", register_factories); });

}  // namespace
}  // namespace samedevice
