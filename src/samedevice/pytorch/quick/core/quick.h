// Placeholders: tensors of the right shape, dtype and layout, whose values have not been computed.
//
// All of this works on CPU tensors. The virtual GPU applies its rules, and then sends its calls here as calls
// on CPU aliases, so refusals and the books of memory are those of a full run.
#pragma once
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

// Optimising pybind11 takes long, and none of it is on a hot path.
#pragma GCC push_options
#pragma GCC optimize("O0")
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#pragma GCC pop_options

namespace quick {

namespace py = pybind11;
using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;
using Arguments = c10::ArrayRef<IValue>;

// Numbers of elements.
constexpr int64_t kLarge = 1 << 16;       // above this, a floating-point result is not computed
constexpr int64_t kAffordable = 1 << 20;  // up to this, a result that the program may act on still is

template <class Action>
void for_each_tensor(const IValue& value, const Action& action) {
  if (value.isTensor() && value.toTensor().defined()) action(value.toTensor());
  if (value.isList())
    for (const IValue& item : value.toListRef()) for_each_tensor(item, action);
}

inline bool is_inexact(c10::ScalarType dtype) {
  return c10::isFloatingType(dtype) || c10::isComplexType(dtype);
}

// memory.cpp

// What a storage holds. A later member knows less than an earlier one.
enum class Content : uint8_t {
  kReal,     // the values of a full run
  kDerived,  // values, but made up, or computed from some that were
  kHollow,   // no values yet
};

Content content_of(const Tensor&);
void mark(const Tensor&, Content);  // the rest of its storage keeps what it has, if that is less known
bool spans_storage(const Tensor&);
bool clear_untouched(const Tensor&);  // sets all of its storage to zero at no cost, if that can be done
void install_allocator();

// values.cpp

struct Oddities {
  bool nan = false, infinite = false;
};

void set_typical_value(double);
void make_up(const Tensor&);    // every value
void fill_gaps(const Tensor&);  // the values that were never written
void find_oddities(const Tensor&, Oddities&);
void replace_oddities(const Tensor&, Oddities kept);

// plans.cpp

struct Shape {
  std::vector<int64_t> sizes, strides;
  c10::ScalarType dtype;
};

// One tensor among a call's results.
struct Output {
  enum Kind { kUndefined, kNew, kArgument } kind;
  int argument;
  Shape shape;
};

// How to give a call its results without computing them. `plans.py` describes the fields.
struct Plan {
  bool is_possible = false, is_lasting = true;
  std::vector<std::vector<Output>> returns;
  int64_t largest = 0;   // of its inexact results
  bool is_exact = true;  // it has no such result, and writes to no such argument
};

// The GIL and the right to call the Python module that makes plans, unseen by torch.compile.
class Planner {
 public:
  Planner();
  ~Planner();
  static void connect(py::object module, py::object set_eval_frame);
  py::object ask(const char* function, const OperatorHandle&, Arguments, py::tuple more = py::tuple());

 private:
  py::gil_scoped_acquire gil_;
  py::object frame_evaluator_;
};

std::shared_ptr<const Plan> plan_for(const OperatorHandle&, uint64_t identity, bool is_pointwise, Arguments);

}  // namespace quick
