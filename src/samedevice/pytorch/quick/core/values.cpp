// The values that a placeholder gets when something reads it.
//
// They lie between 0 and 1, so that logarithms, roots, quotients and probabilities are all in order, and they
// vary, so that a threshold splits them. They depend on the position alone: every rank has the same.
#include <cmath>
#include <cstring>

#include "quick.h"

namespace quick {
namespace {

std::atomic<float> typical_value = 0.5;

// From a half to one and a half times the typical value, which is that of the first position.
float made_up(int64_t position) {
  uint8_t scattered = uint32_t(position) * 2654435761u >> 24;
  return typical_value * (0.5f + uint8_t(scattered + 128) / 256.0f);
}

// An infinity or a NaN has every bit of its exponent set. Looking at those is far faster than converting.
template <class Bits>
bool has_all(const void* element, Bits exponent) {
  Bits bits;
  std::memcpy(&bits, element, sizeof bits);
  return (bits & exponent) == exponent;
}
bool is_odd(const double& element) { return has_all<uint64_t>(&element, 0x7FF0000000000000); }
bool is_odd(const float& element) { return has_all<uint32_t>(&element, 0x7F800000); }
bool is_odd(const c10::BFloat16& element) { return has_all<uint16_t>(&element, 0x7F80); }
bool is_odd(const c10::Half& element) { return has_all<uint16_t>(&element, 0x7C00); }

template <class Element, class Action>
void walk(Element* start, int64_t position, c10::IntArrayRef sizes, c10::IntArrayRef strides,
          Action& action) {
  int64_t stride = strides[0], count = stride ? sizes[0] : 1;
  if (sizes.size() == 1) {
    for (int64_t i = 0; i < count; i++, position += stride) action(start[position], position);
  } else {
    for (int64_t i = 0; i < count; i++, position += stride)
      walk(start, position, sizes.slice(1), strides.slice(1), action);
  }
}

// Gives `action` each element, and its position in the storage. Other dtypes than these keep their zeros.
template <class Action>
void for_each_element(const Tensor& tensor, Action action) {
  void* start = tensor.numel() ? const_cast<void*>(tensor.storage().data()) : nullptr;
  if (!start) return;
  auto as = [&](auto* elements) {
    if (tensor.is_non_overlapping_and_dense())
      walk(elements, tensor.storage_offset(), {tensor.numel()}, {1}, action);
    else
      walk(elements, tensor.storage_offset(), tensor.sizes(), tensor.strides(), action);
  };
  if (tensor.scalar_type() == c10::kFloat) as(static_cast<float*>(start));
  if (tensor.scalar_type() == c10::kDouble) as(static_cast<double*>(start));
  if (tensor.scalar_type() == c10::kHalf) as(static_cast<c10::Half*>(start));
  if (tensor.scalar_type() == c10::kBFloat16) as(static_cast<c10::BFloat16*>(start));
}

}  // namespace

void set_typical_value(double value) { typical_value = value; }

void make_up(const Tensor& tensor) {
  for_each_element(tensor, [](auto& element, int64_t position) { element = made_up(position); });
}

void fill_gaps(const Tensor& tensor) {
  for_each_element(tensor, [](auto& element, int64_t position) {
    if (is_odd(element) || double(element) == 0) element = made_up(position);
  });
}

void find_oddities(const Tensor& tensor, Oddities& found) {
  for_each_element(tensor, [&](auto& element, int64_t) {
    if (is_odd(element)) (std::isnan(double(element)) ? found.nan : found.infinite) = true;
  });
}

void replace_oddities(const Tensor& tensor, Oddities kept) {
  for_each_element(tensor, [&](auto& element, int64_t position) {
    if (is_odd(element) && !(std::isnan(double(element)) ? kept.nan : kept.infinite))
      element = made_up(position);
  });
}

}  // namespace quick
