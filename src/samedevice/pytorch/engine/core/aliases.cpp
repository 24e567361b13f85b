// The same elements as a tensor of the other device, for every layout.
#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/quantized/QTensorImpl.h>

#include "core.h"

namespace samedevice {
namespace {

template <class Impl>
Impl* impl_of(const Tensor& tensor) {
  return static_cast<Impl*>(tensor.unsafeGetTensorImpl());
}

bool is_compressed(const Tensor& tensor) {
  return tensor.key_set().has(DispatchKey::SparseCsrCUDA) ||
         tensor.key_set().has(DispatchKey::SparseCsrCPU) || (tensor.is_mps() && tensor.is_sparse_csr());
}
bool is_any_sparse(const Tensor& tensor) { return tensor.is_sparse() || is_compressed(tensor); }

void copy_geometry(const Tensor& from, const Tensor& to) {
  auto* impl = to.unsafeGetTensorImpl();
  impl->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
#if __has_include(<ATen/core/NamedTensor.h>)
  if (auto* names = from.unsafeGetTensorImpl()->named_tensor_meta())
    impl->set_named_tensor_meta(names->clone());
#endif
}

// A dense, quantized or nested tensor like `model`, over `storage`.
Tensor over_storage(const Tensor& model, Storage storage) {
  bool gpu = storage.device_type() == backend.type;
  if (gpu) require_dtype(model.scalar_type());
  if (model.is_nested()) {
    auto* nested = impl_of<at::native::NestedTensorImpl>(model);
    DispatchKeySet keys(gpu ? DispatchKey::NestedTensorCUDA : DispatchKey::NestedTensorCPU);
    if (!c10::InferenceMode::is_enabled()) keys = keys.add(DispatchKey::AutogradNestedTensor);
    return at::detail::make_tensor<at::native::NestedTensorImpl>(
        std::move(storage), keys, model.dtype(), nested->get_nested_sizes(), nested->get_nested_strides(),
        nested->get_storage_offsets());
  }
  Tensor alias;
  if (model.is_quantized()) {
    DispatchKeySet keys(gpu ? DispatchKey::QuantizedCUDA : DispatchKey::QuantizedCPU);
    alias = at::detail::make_tensor<at::QTensorImpl>(std::move(storage), keys, model.dtype(),
                                                     impl_of<at::QTensorImpl>(model)->quantizer());
  } else {
    DispatchKeySet keys(gpu ? backend.dense : DispatchKey::CPU);
    keys = keys | (model.key_set() &
                   DispatchKeySet({DispatchKey::Conjugate, DispatchKey::Negative, DispatchKey::ZeroTensor}));
    alias = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, model.dtype());
  }
  copy_geometry(model, alias);
  return alias;
}

// Gives sparse `to` the shape of `from`, and its parts as `convert` returns them.
template <class Convert>
void copy_parts(const Tensor& from, const Tensor& to, Convert convert) {
  if (from.is_sparse()) {
    auto *source = impl_of<at::SparseTensorImpl>(from), *target = impl_of<at::SparseTensorImpl>(to);
    target->raw_resize_(source->sparse_dim(), source->dense_dim(), source->sizes());
    target->set_indices_and_values_unsafe(convert(source->indices()), convert(source->values()));
    target->set_coalesced(source->coalesced());
  } else {
    auto* source = impl_of<at::SparseCsrTensorImpl>(from);
    impl_of<at::SparseCsrTensorImpl>(to)->set_member_tensors(convert(source->compressed_indices()),
                                                             convert(source->plain_indices()),
                                                             convert(source->values()), source->sizes());
  }
}

template <class Convert>
Tensor sparse_on(Device device, const Tensor& model, Convert convert) {
  optional<OnDevice> current;
  if (is_gpu(device)) current.emplace(device.index());
  Tensor alias =
      model.is_sparse()
          ? Tensor(at::detail::make_tensor<at::SparseTensorImpl>(
                DispatchKeySet(is_gpu(device) ? backend.sparse : DispatchKey::SparseCPU), model.dtype()))
          : Tensor(at::detail::make_tensor<at::SparseCsrTensorImpl>(
                DispatchKeySet(is_gpu(device) ? backend.compressed : DispatchKey::SparseCsrCPU), device,
                model.layout(), model.dtype()));
  copy_parts(model, alias, convert);
  return alias;
}

}  // namespace

IValue Aliases::to_host(const IValue& value, bool written) {
  return map_tensors(value, [&](const Tensor& tensor) { return to_host(tensor, written); });
}

Tensor Aliases::to_host(const Tensor& tensor, bool written) {
  if (!tensor.defined()) return tensor;
  if (!is_gpu(tensor))
    return written ? tensors_.emplace_back(TensorPair{tensor, tensor, false}).host : tensor;
  // Kernels tell `out=x` by identity. Long lists are not searched, which would be quadratic.
  constexpr size_t kSearched = 16;
  for (size_t i = 0; i < std::min<size_t>(tensors_.size(), kSearched); i++) {
    TensorPair& pair = tensors_[i];
    if (!pair.gpu.is_same(tensor)) continue;
    if (pair.written || !written) return pair.host;
    if (is_any_sparse(tensor)) continue;
    storages_.push_back(StoragePair{tensor.storage(), pair.host.storage(), true});
    pair.written = true;
    return pair.host;
  }
  Tensor host;
  if (is_any_sparse(tensor)) {
    host = sparse_on(c10::kCPU, tensor, [&](const Tensor& part) { return to_host(part, written); });
  } else {
    const Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
    host =
        over_storage(tensor, storages_.emplace_back(StoragePair{storage, host_twin(storage), written}).host);
  }
  return tensors_.emplace_back(TensorPair{tensor, std::move(host), written}).host;
}

IValue Aliases::to_gpu(const IValue& value) {
  return map_tensors(value, [&](const Tensor& tensor) { return to_gpu(tensor); });
}

Tensor Aliases::to_gpu(const Tensor& host) {
  if (!host.defined() || !host.is_cpu()) return host;
  if (host.use_count() > 1)
    for (auto& pair : tensors_)
      if (pair.host.is_same(host)) return pair.gpu;
  if (is_any_sparse(host))
    return sparse_on(gpu_device(device_), host, [&](const Tensor& part) { return to_gpu(part); });
  return over_storage(host, to_gpu(host.storage()));
}

Storage Aliases::to_gpu(const Storage& host) {
  if (host.use_count() == 1) return gpu_twin(host, device_);
  for (auto& pair : storages_)
    if (pair.host.is_alias_of(host)) return pair.gpu;
  return storages_.emplace_back(StoragePair{gpu_twin(host, device_), host, false}).gpu;
}

void Aliases::write_back(bool bump_versions) {
  // Every pointer first, since the accounting may throw.
  for (auto& pair : storages_)
    if (pair.written) follow_twin(pair.gpu);
  for (auto& pair : storages_)
    if (pair.written) account_for_twin(pair.gpu);
  for (auto& [gpu, host, written] : tensors_) {
    if (!written) continue;
    if (bump_versions) gpu.unsafeGetTensorImpl()->bump_version();
    if (is_any_sparse(host)) {
      copy_parts(host, gpu, [&](const Tensor& part) { return to_gpu(part); });
    } else if (!host.is_nested()) {
      auto* impl = gpu.unsafeGetTensorImpl();
      if (host.storage().data() != gpu.storage().data()) impl->set_storage_keep_dtype(to_gpu(host.storage()));
      if (gpu.sizes() != host.sizes() || gpu.strides() != host.strides() ||
          gpu.storage_offset() != host.storage_offset())
        copy_geometry(host, gpu);
      if (gpu.is_conj() != host.is_conj()) impl->_set_conj(host.is_conj());
      if (host.is_quantized())
        impl_of<at::QTensorImpl>(gpu)->set_quantizer_(impl_of<at::QTensorImpl>(host)->quantizer());
    }
  }
}

}  // namespace samedevice
