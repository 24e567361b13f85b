// Asking Python for the shapes of a call's results, once for each distinct shape of its arguments.
#include <c10/util/hash.h>
#include <pthread.h>

#include <unordered_map>

#include "quick.h"

namespace torch::jit {
__attribute__((visibility("default"))) pybind11::object toPyObject(
    c10::IValue);  // its header is slow to compile
}

namespace quick {
namespace {

constexpr size_t kMostPlans = 100000;

py::handle planning_module, set_frame_evaluator;  // never released
auto& plans = *new std::unordered_map<uint64_t, std::shared_ptr<const Plan>>;
std::mutex& plans_lock = *new std::mutex;

void mix(uint64_t& hash, uint64_t value) { hash = c10::twang_mix64(hash ^ value) + 1; }

// The numbers that a pointwise operator is given, such as a learning rate, have no bearing on shapes.
void mix_argument(uint64_t& hash, const IValue& value, bool is_pointwise) {
  if (value.isTensor() && value.toTensor().defined()) {
    const Tensor& tensor = value.toTensor();
    mix(hash, tensor.dim() << 16 | int(tensor.scalar_type()) << 1 |
                  tensor.unsafeGetTensorImpl()->is_wrapped_number());
    for (int64_t dim = 0; dim < tensor.dim(); dim++)
      mix(hash, tensor.size(dim)), mix(hash, tensor.stride(dim));
  } else if (value.isList()) {
    mix(hash, value.toListRef().size());
    for (const IValue& item : value.toListRef()) mix_argument(hash, item, is_pointwise);
  } else if (value.isInt() || value.isBool()) {
    mix(hash, value.isInt() ? 2 * value.toInt() : 2 * value.toBool() + 1);
  } else if (value.isDouble()) {
    mix(hash, is_pointwise ? 0 : std::hash<double>()(value.toDouble()));
  } else if (value.isString()) {
    mix(hash, std::hash<std::string>()(value.toStringRef()));
  } else {
    mix(hash, UINT64_MAX - value.isNone());
  }
}

Output read_output(py::handle answer) {
  if (answer.is_none()) return {Output::kUndefined};
  auto argument = answer.attr("argument").cast<int>();
  Shape shape{answer.attr("sizes").cast<std::vector<int64_t>>(),
              answer.attr("strides").cast<std::vector<int64_t>>(),
              c10::ScalarType(answer.attr("dtype_number").cast<int>())};
  return {argument < 0 ? Output::kNew : Output::kArgument, argument, std::move(shape)};
}

Plan read_plan(py::handle answer) {
  Plan plan;
  plan.is_lasting = answer.attr("is_lasting").cast<bool>();
  plan.is_possible = !answer.attr("returns").is_none();
  if (!plan.is_possible) return plan;
  plan.largest = answer.attr("largest").cast<int64_t>();
  plan.is_exact = answer.attr("is_exact").cast<bool>();
  for (py::handle outputs : answer.attr("returns")) {
    plan.returns.emplace_back();
    for (py::handle output : outputs) plan.returns.back().push_back(read_output(output));
  }
  return plan;
}

}  // namespace

Planner::Planner() : frame_evaluator_(set_frame_evaluator(py::none())) {}

Planner::~Planner() {
  py::error_scope keep_pending_error;
  set_frame_evaluator(frame_evaluator_);
}

void Planner::connect(py::object module, py::object set_eval_frame) {
  planning_module = module.release();
  set_frame_evaluator = set_eval_frame.release();
  auto unlock = [] { plans_lock.unlock(); };
  pthread_atfork([] { plans_lock.lock(); }, unlock, unlock);
}

py::object Planner::ask(const char* function, const OperatorHandle& op, Arguments arguments, py::tuple more) {
  py::list values;
  for (const IValue& value : arguments)
    values.append(value.isGenerator() ? py::none() : torch::jit::toPyObject(value));
  return planning_module.attr(function)(c10::toString(op.operator_name()), values, *more);
}

std::shared_ptr<const Plan> plan_for(const OperatorHandle& op, uint64_t identity, bool is_pointwise,
                                     Arguments arguments) {
  uint64_t call = identity;
  mix(call, int(c10::get_default_dtype_as_scalartype()));
  for (const IValue& value : arguments) mix_argument(call, value, is_pointwise);
  {
    std::lock_guard<std::mutex> hold(plans_lock);
    if (auto found = plans.find(call); found != plans.end()) return found->second;
  }
  std::shared_ptr<const Plan> plan;
  {
    Planner planner;
    plan = std::make_shared<const Plan>(read_plan(planner.ask("plan", op, arguments)));
  }
  std::lock_guard<std::mutex> hold(plans_lock);
  if (plans.size() >= kMostPlans) plans.clear();
  if (plan->is_lasting) plans.emplace(call, plan);
  return plan;
}

}  // namespace quick
