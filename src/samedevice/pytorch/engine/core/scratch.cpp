// Memory that CUDA's kernel takes for its own work, where that can set a training step's peak.
#include <c10/util/llvmMathExtras.h>

#include "listeners.h"

namespace samedevice {
namespace {

int64_t card_threads = 0;  // how many the card can run at once

Bindings scratch_bindings([](py::module_& module) {
  module.def("set_card_threads", [](int64_t threads) { card_threads = threads; });
});

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A long sum down the columns, such as a bias's gradient, is split among thread blocks, each with its own
// staging area. This follows the launch that CUDA would choose on the card.
int64_t column_sum_staging(int64_t rows, int64_t columns, int64_t accumulator_size) {
  constexpr int64_t kBlockThreads = 512, kWarp = 32, kLeastRows = 16, kMostRows = 256;
  auto fit = [](int64_t wanted, int64_t room) {
    return std::min<int64_t>(c10::llvm::PowerOf2Floor(wanted), room);
  };
  int64_t vector = columns % 4 == 0 ? 4 : columns % 2 == 0 ? 2 : 1, threads = kBlockThreads / vector;
  int64_t height = fit(rows, threads / fit(columns / vector, kWarp)),
          width = fit(columns / vector, threads / height);
  int64_t rows_each = divide_up(rows, height), blocks = divide_up(columns / vector, width);
  int64_t room = card_threads / (width * height);
  if (rows_each < kMostRows || blocks > room) return 0;
  int64_t splits = std::max(std::min(divide_up(room, blocks), divide_up(rows_each, kLeastRows)),
                            divide_up(rows_each, kMostRows));
  return splits > 1 ? accumulator_size * columns * splits * width * vector : 0;
}

}  // namespace

void charge_scratch(const c10::OperatorHandle& op, c10::ArrayRef<IValue> arguments) {
  static const auto sum = c10::Dispatcher::singleton().findSchemaOrThrow("aten::sum", "dim_IntList");
  if (op != sum || !arguments[1].isIntList()) return;
  const Tensor& input = arguments[0].toTensor();
  if (input.layout() != c10::kStrided || input.is_nested() || !input.is_floating_point() ||
      !input.is_contiguous())
    return;
  auto dims = arguments[1].toDimVector();
  int64_t rows = 1;
  for (int64_t i = 0; i < int64_t(dims.size()); i++) {
    if (dims[i] != i || i >= input.dim()) return;
    rows *= input.size(i);
  }
  if (input.numel() <= rows || rows == 0) return;
  release(reserve(current_device(),
                  column_sum_staging(rows, input.numel() / rows, std::max<int64_t>(input.itemsize(), 4))));
}

}  // namespace samedevice
