// The `_foreach_` operators of an optimizer's step, for small float32 tensors.
//
// PyTorch chooses them on a GPU because one kernel there serves a whole list. The CPU's kernels make a
// separate call for each tensor, which costs more than its arithmetic.
#include <cmath>

#include "shortcuts.h"

namespace samedevice {
namespace {

constexpr int64_t kMostElements = 1 << 16;  // beyond this, the CPU's kernels gain by their threads

bool is_small_and_plain(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == c10::kFloat && tensor.layout() == c10::kStrided &&
         !tensor.is_nested() && !tensor.is_neg() && !tensor._is_zerotensor() &&
         tensor.numel() <= kMostElements && tensor.is_contiguous();
}

// Whether the first lists on the stack have such tensors, in equal shapes, and none is what another writes.
bool lists_suit(const c10::Stack& stack, size_t lists) {
  auto first = stack[0].toListRef();
  for (size_t list = 0; list < lists; list++) {
    auto items = stack[list].toListRef();
    if (items.size() != first.size()) return false;
    for (size_t i = 0; i < items.size(); i++) {
      const Tensor &tensor = items[i].toTensor(), &written = first[i].toTensor();
      if (!is_small_and_plain(tensor) || tensor.sizes() != written.sizes()) return false;
      if (list && tensor.is_alias_of(written)) return false;
    }
  }
  return !first.empty();
}

bool fits_float(const IValue& number) {
  if (number.isDouble()) return std::abs(number.toDouble()) <= std::numeric_limits<float>::max();
  return number.isInt();
}

// The last argument is one number for all the tensors, or a list with one for each.
bool numbers_suit(const c10::Stack& stack) {
  if (!stack.back().isList()) return fits_float(stack.back());
  auto numbers = stack.back().toListRef();
  return numbers.size() == stack[0].toListRef().size() &&
         std::all_of(numbers.begin(), numbers.end(), fits_float);
}

float* elements(const IValue& list, size_t i) { return list.toListRef()[i].toTensor().data_ptr<float>(); }

// Replaces each element `x` of the first list with `formula(x, y, z, number)`. Of the lists that give `y` and
// `z`, those that the operator lacks are the first again.
template <size_t lists, float (*formula)(float, float, float, float)>
bool in_place(const c10::OperatorHandle&, c10::Stack& stack) {
  if (!lists_suit(stack, lists) || !numbers_suit(stack)) return false;
  auto written = stack[0].toListRef();
  for (size_t i = 0; i < written.size(); i++) {
    const IValue& given = stack.back().isList() ? stack.back().toListRef()[i] : stack.back();
    const float number = given.isDouble() ? float(given.toDouble()) : float(given.toInt());
    float* x = elements(stack[0], i);
    const float *y = lists > 1 ? elements(stack[1], i) : x, *z = lists > 2 ? elements(stack[2], i) : x;
    for (int64_t at = 0, count = written[i].toTensor().numel(); at < count; at++)
      x[at] = formula(x[at], y[at], z[at], number);
  }
  stack.clear();
  return true;
}

inline float plus(float x, float, float, float number) { return x + number; }
inline float times(float x, float, float, float number) { return x * number; }
inline float over(float x, float, float, float number) { return x / number; }
inline float plus_multiple(float x, float y, float, float number) { return x + number * y; }
inline float plus_product(float x, float y, float z, float number) { return x + number * y * z; }
inline float plus_quotient(float x, float y, float z, float number) { return x + number * y / z; }
inline float towards(float x, float y, float, float weight) { return x + weight * (y - x); }

// From a half on, `lerp` counts back from its other end.
bool interpolate(const c10::OperatorHandle& op, c10::Stack& stack) {
  return stack.back().isDouble() && std::abs(stack.back().toDouble()) < 0.5 &&
         in_place<2, towards>(op, stack);
}

}  // namespace

Shortcut foreach_shortcut(const std::string& name) {
  static const std::pair<const char*, Shortcut> shortcuts[] = {
      {"aten::_foreach_add_.Scalar", in_place<1, plus>},
      {"aten::_foreach_add_.List", in_place<2, plus_multiple>},
      {"aten::_foreach_mul_.Scalar", in_place<1, times>},
      {"aten::_foreach_div_.Scalar", in_place<1, over>},
      {"aten::_foreach_div_.ScalarList", in_place<1, over>},
      {"aten::_foreach_addcmul_.Scalar", in_place<3, plus_product>},
      {"aten::_foreach_addcdiv_.Scalar", in_place<3, plus_quotient>},
      {"aten::_foreach_addcdiv_.ScalarList", in_place<3, plus_quotient>},
      {"aten::_foreach_lerp_.Scalar", interpolate},
  };
  for (auto [known, shortcut] : shortcuts)
    if (name == known) return shortcut;
  return nullptr;
}

}  // namespace samedevice
