// Products and convolutions in half precision, computed in float32 and rounded once, much as a GPU does.
// A processor without instructions for them takes over ten times as long otherwise.
#include "shortcuts.h"

namespace samedevice {
namespace {

uint64_t slow_dtypes = 0;  // a bit for each

// The slow dtype of all the tensors. If they differ, the CPU's kernel is to say so.
optional<c10::ScalarType> common_slow_dtype(const c10::Stack& stack) {
  c10::ScalarType dtype = stack[0].toTensor().scalar_type();
  if (!(slow_dtypes >> int(dtype) & 1)) return {};
  for (const IValue& value : stack) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    if (value.toTensor().scalar_type() != dtype || value.toTensor().layout() != c10::kStrided) return {};
  }
  return dtype;
}

void convert(c10::Stack& stack, c10::ScalarType dtype) {
  for (IValue& value : stack)
    if (value.isTensor() && value.toTensor().defined()) value = value.toTensor().to(dtype);
}

bool in_float32(const c10::OperatorHandle& op, c10::Stack& stack) {
  auto dtype = common_slow_dtype(stack);
  if (!dtype) return false;
  convert(stack, c10::kFloat);
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), &stack);
  convert(stack, *dtype);
  return true;
}

// A single row, as in generating text, has a quick kernel. Converting the weights would cost more.
template <int position_of_left>
bool in_float32_unless_one_row(const c10::OperatorHandle& op, c10::Stack& stack) {
  const Tensor& left = stack[position_of_left].toTensor();
  return left.dim() == 2 && left.size(0) > 1 && in_float32(op, stack);
}

Bindings half_product_bindings([](py::module_& module) {
  module.def("widen_products", [](bool half, bool bfloat16) {
    slow_dtypes = uint64_t(half) << int(c10::kHalf) | uint64_t(bfloat16) << int(c10::kBFloat16);
  });
});

}  // namespace

Shortcut half_product_shortcut(const std::string& name) {
  if (name == "aten::mm") return in_float32_unless_one_row<0>;
  if (name == "aten::addmm" || name == "aten::_addmm_activation") return in_float32_unless_one_row<1>;
  for (const char* other :
       {"aten::bmm", "aten::baddbmm", "aten::addbmm", "aten::_convolution", "aten::convolution_backward"})
    if (name == other) return in_float32;
  return nullptr;
}

}  // namespace samedevice
