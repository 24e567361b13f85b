// The commonest calls of CUDA's efficient attention: float32, with no mask, no dropout and no shared heads.
// All others go to stand_ins/attention.py, and either side can take the backward pass of the other's call.
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/zeros.h>

#include "shortcuts.h"

namespace samedevice {
namespace {

constexpr int64_t kLogsumexpAlignment = 32;
constexpr int64_t kAlignedFloats = 4;

// No rule refuses an operand whose rows are all aligned.
bool is_aligned_float(const Tensor& tensor) {
  if (tensor.dim() != 4 || tensor.scalar_type() != c10::kFloat || !tensor.numel()) return false;
  for (int64_t step : {tensor.storage_offset(), tensor.stride(1), tensor.stride(2)})
    if (step % kAlignedFloats) return false;
  return tensor.stride(3) == 1;
}

// `operands` points to the query, which the key, the value and the mask follow.
bool is_common_call(const IValue* operands, const IValue& dropout) {
  const Tensor &query = operands[0].toTensor(), &key = operands[1].toTensor(),
               &value = operands[2].toTensor();
  bool has_mask = operands[3].isTensor() && operands[3].toTensor().defined();
  return !has_mask && dropout.toDouble() == 0 && is_aligned_float(query) && is_aligned_float(key) &&
         is_aligned_float(value) && key.sizes() == value.sizes() && query.size(1) == key.size(1);
}

// In CUDA's order: batch, position, head, and then any feature.
Tensor with_heads_inside(const Tensor& tensor) {
  Tensor by_position = tensor.transpose(1, 2);
  return by_position.is_contiguous() ? tensor : by_position.contiguous().transpose(1, 2);
}

bool attend(const c10::OperatorHandle&, c10::Stack& stack) {
  enum { kQuery, kKey, kValue, kMask, kKeepLogsumexp, kDropout, kCausal, kScale };
  if (!is_common_call(&stack[kQuery], stack[kDropout])) return false;
  const Tensor& query = stack[kQuery].toTensor();
  auto [on_cpu, logsumexp] = at::_scaled_dot_product_flash_attention_for_cpu(
      query, stack[kKey].toTensor(), stack[kValue].toTensor(), 0, stack[kCausal].toBool(), {},
      stack[kScale].toOptional<double>());
  int64_t length = query.size(2), blocks = (length + kLogsumexpAlignment - 1) / kLogsumexpAlignment;
  int64_t padded = stack[kKeepLogsumexp].toBool() ? blocks * kLogsumexpAlignment : 0;
  Tensor kept = at::zeros({query.size(0), query.size(1), padded}, query.options());
  if (padded) kept.narrow(2, 0, length).copy_(logsumexp);
  Tensor result = with_heads_inside(on_cpu);
  if (result.strides() != on_cpu.strides())
    Callbacks().ask("note_layout_change", result.sizes().vec(), on_cpu.strides().vec(),
                    result.strides().vec());
  auto seed_options = query.options().dtype(c10::kLong);
  stack = {result, kept, at::zeros({}, seed_options), at::zeros({}, seed_options)};
  return true;
}

bool attend_backward(const c10::OperatorHandle&, c10::Stack& stack) {
  enum { kGrad, kQuery, kKey, kValue, kMask, kResult, kLogsumexp, kDropout = 9, kCausal = 11, kScale };
  auto tensor = [&](int position) -> const Tensor& { return stack[position].toTensor(); };
  if (!is_common_call(&stack[kQuery], stack[kDropout]) || !tensor(kGrad).defined() ||
      !tensor(kLogsumexp).numel())
    return false;
  Tensor logsumexp = with_heads_inside(tensor(kLogsumexp).narrow(2, 0, tensor(kQuery).size(2)));
  auto [of_query, of_key, of_value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
      tensor(kGrad), tensor(kQuery), tensor(kKey), tensor(kValue), tensor(kResult), logsumexp, 0,
      stack[kCausal].toBool(), {}, stack[kScale].toOptional<double>());
  stack = {with_heads_inside(of_query), with_heads_inside(of_key), with_heads_inside(of_value), Tensor()};
  return true;
}

}  // namespace

Shortcut attention_shortcut(const std::string& name) {
  if (name == "aten::_scaled_dot_product_efficient_attention") return attend;
  if (name == "aten::_scaled_dot_product_efficient_attention_backward") return attend_backward;
  return nullptr;
}

}  // namespace samedevice
