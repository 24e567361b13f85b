// The kernel in front of every CPU kernel: it decides whether a call is computed, or gets placeholders.
//
// It is registered for `BackendSelect`, the one key that every thread passes on its way to a backend.
#include <ATen/EmptyTensor.h>
#include <torch/library.h>

#include "quick.h"

namespace torch::autograd {
__attribute__((visibility("default"))) int get_current_graph_task_id();  // its header is slow to compile
}

namespace quick {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::Stack;

// What there is to know of an operator. `operators.py` describes each.
enum Trait : uint32_t {
  kProduct = 1,
  kPointwise = 2,
  kOverwrites = 4,
  kClears = 8,
  kActedOn = 16,
  kIndexes = 32,
  kReveals = 64,
  kAsserts = 128,
  kCopies = 256,
  kSizedByValues = 512,
  kDraws = 1024,
};

// Elements of large results that are still computed if all their inputs are real. Programs derive labels,
// splits and sizes from their data, and that mostly comes first.
std::atomic<int64_t> allowance = 1 << 25;

bool take_from_allowance(int64_t size) {
  if (size > allowance) return false;
  allowance -= size;
  return true;
}

std::atomic<uint64_t> calls_skipped, values_revealed, sizes_guessed;
thread_local uint64_t products_on_gpus = 0, calls_in_backward = 0;

// What the aliases of a GPU's call no longer show.
struct GpuCall {
  bool downloads = false, is_trained = false;
};
thread_local GpuCall gpu_call;
thread_local bool is_computing = false;  // what a CPU kernel or our own Python calls is left alone

template <class Value>
class Setting {
 public:
  Setting(Value& variable, Value value) : variable_(variable), before_(std::exchange(variable, value)) {}
  ~Setting() { variable_ = before_; }

 private:
  Value& variable_;
  Value before_;
};

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

// What decides a call's fate, of all its tensors together.
struct Survey {
  bool is_plain = true;  // dense CPU tensors only
  bool is_heavy = false, has_made_up_mask = false, is_trained = gpu_call.is_trained;
  Content read = Content::kReal;
  int64_t largest = 0, second_largest = 1;
  double largest_number = 1;

  void add(const Tensor& tensor, bool is_read) {
    is_plain &= tensor.is_cpu() && tensor.layout() == c10::kStrided && !tensor.is_nested() &&
                tensor.has_storage() && !tensor.is_quantized();
    if (!is_plain) return;
    Content content = is_read ? content_of(tensor) : Content::kReal;
    int64_t size = tensor.numel();
    is_heavy |= size > kLarge && (is_inexact(tensor.scalar_type()) || content == Content::kHollow);
    has_made_up_mask |= content != Content::kReal && tensor.scalar_type() == c10::kBool;
    is_trained |= tensor.requires_grad();
    read = std::max(read, content);
    second_largest = std::max(second_largest, std::min(size, largest));
    largest = std::max(largest, size);
  }

  void add_number(const IValue& value) {
    double number = value.isInt() ? value.toInt() : 1;
    if (value.isIntList())
      for (const IValue& item : value.toListRef()) number *= item.toInt();
    largest_number = std::max(largest_number, number);
  }

  // Small arguments can have a large result: by broadcasting, by a look-up, or as its size is given.
  bool may_be_large() const {
    double factor = std::max<double>(second_largest, largest_number);
    return is_heavy || largest > kLarge || largest * factor > 16 * kAffordable;
  }
};

class Call {
 public:
  Call(const OperatorHandle& op, uint32_t traits, uint64_t identity, DispatchKeySet below, Stack* stack)
      : op_(op),
        declared_(op.schema().arguments()),
        traits_(traits),
        identity_(identity),
        below_(below),
        stack_(stack) {
    for (size_t i = 0; i < declared_.size(); i++) {
      for_each_tensor(arguments()[i], [&](const Tensor& tensor) { survey_.add(tensor, is_read(i)); });
      survey_.add_number(arguments()[i]);
    }
  }

  void run() {
    if (!survey_.is_plain) return op_.redispatchBoxed(below_, stack_);
    if (has(kAsserts) && is_derived()) return torch::jit::drop(*stack_, declared_.size());
    if (clears() && clear_untouched(arguments()[0].toTensor())) {
      mark(arguments()[0].toTensor(), Content::kReal);
      return torch::jit::drop(*stack_, declared_.size() - 1);
    }
    if (has(kSizedByValues)) sizes_guessed += has(kIndexes) ? survey_.has_made_up_mask : is_derived();
    if (survey_.may_be_large()) {
      auto plan = plan_for(op_, identity_, has(kPointwise), arguments());
      if (!is_worth_computing(*plan) && !has_bad_index()) return skip(*plan);
    }
    compute();
  }

 private:
  bool has(Trait trait) const { return traits_ & trait; }
  bool is_derived() const { return survey_.read != Content::kReal; }
  Arguments arguments() const { return torch::jit::last(*stack_, declared_.size()); }
  bool is_read(size_t i) const { return !(declared_[i].is_out() || (i == 0 && has(kOverwrites))); }

  bool clears() const {
    if (!has(kClears) || survey_.largest <= kLarge) return false;
    return declared_.size() == 1 || arguments()[1].toScalar().equal(0);
  }

  // A huge mask, that of a dropout, or quantized weights. Other integers are data, and are always computed.
  bool fills_many_bytes() const {
    if (declared_.empty() || !is_written(declared_[0]) || !arguments()[0].isTensor() || has(kCopies))
      return false;
    const Tensor& filled = arguments()[0].toTensor();
    return filled.itemsize() == 1 && filled.numel() > (has(kDraws) ? kLarge : 16 * kAffordable);
  }

  bool is_worth_computing(const Plan& plan) const {
    if (plan.is_possible && !is_derived() && fills_many_bytes()) return take_from_allowance(survey_.largest);
    if (!plan.is_possible || !(survey_.is_heavy || plan.largest > kLarge)) return true;
    if (plan.is_exact && !is_derived()) return true;
    int64_t size = std::max(survey_.largest, plan.largest);
    // The bytes of a whole storage are copied as integers, as for a checkpoint.
    bool copies_bytes = has(kCopies) && !is_inexact(arguments()[1].toTensor().scalar_type());
    bool is_acted_on = plan.is_exact || gpu_call.downloads || (has(kActedOn) && !survey_.is_trained);
    if (is_acted_on && size <= kAffordable && !copies_bytes) return true;
    return !(is_derived() || survey_.is_trained || has(kProduct)) && take_from_allowance(size);
  }

  bool has_bad_index() const {
    if (!has(kIndexes)) return false;
    Planner planner;
    return planner.ask("has_bad_index", op_, arguments()).cast<bool>();
  }

  void compute() {
    if (has(kReveals) || gpu_call.downloads) values_revealed += is_derived();
    if (!is_derived() && !op_.schema().is_mutable()) return op_.redispatchBoxed(below_, stack_);
    Stack given(arguments().begin(), arguments().end());
    size_t height = stack_->size() - given.size();
    Oddities kept = is_derived() ? prepare_inputs(given) : Oddities{};
    try {
      op_.redispatchBoxed(below_, stack_);
    } catch (const c10::Error& error) {
      stack_->resize(height);
      stack_->insert(stack_->end(), given.begin(), given.end());
      if (!is_derived() || !is_due_to_placeholders(error)) throw;
      auto plan = plan_for(op_, identity_, has(kPointwise), arguments());
      if (!plan->is_possible) throw;
      return skip(*plan);
    }
    auto conclude = [&](const Tensor& result) {
      if (!result.has_storage() || result.is_nested()) return;
      if (is_derived() && result.numel() <= kAffordable) replace_oddities(result, kept);
      mark(result, is_derived() ? Content::kDerived : Content::kReal);
    };
    for (size_t i = 0; i < given.size(); i++)
      if (is_written(declared_[i])) for_each_tensor(given[i], conclude);
    for (size_t i = height; i < stack_->size(); i++)
      if (!op_.schema().returns()[i - height].alias_info()) for_each_tensor((*stack_)[i], conclude);
  }

  // Gives hollow inputs values. An infinity or a NaN among the inputs, as in a mask, is meant to be passed
  // on.
  Oddities prepare_inputs(const Stack& given) const {
    Oddities kept;
    for (size_t i = 0; i < given.size(); i++) {
      if (given[i].isDouble()) {
        kept.nan |= std::isnan(given[i].toDouble());
        kept.infinite |= std::isinf(given[i].toDouble());
      }
      for_each_tensor(given[i], [&](const Tensor& tensor) {
        if (!is_read(i) || tensor.numel() > 4 * kAffordable) return;
        if (content_of(tensor) != Content::kHollow) return find_oddities(tensor, kept);
        fill_gaps(tensor);
        mark(tensor, Content::kDerived);
      });
    }
    return kept;
  }

  bool is_due_to_placeholders(const c10::Error& error) const {
    Planner planner;
    auto message = py::make_tuple(error.what_without_backtrace());
    return planner.ask("is_due_to_placeholders", op_, arguments(), message).cast<bool>();
  }

  void skip(const Plan& plan) {
    calls_skipped++;
    Stack results;
    for (size_t i = 0; i < plan.returns.size(); i++) {
      c10::List<Tensor> tensors;
      for (const Output& output : plan.returns[i]) tensors.push_back(make(output));
      bool is_list = op_.schema().returns()[i].type()->kind() == c10::TypeKind::ListType;
      results.push_back(is_list ? IValue(tensors) : IValue(tensors.get(0)));
    }
    for (size_t i = 0; i < declared_.size(); i++)
      if (is_written(declared_[i]))
        for_each_tensor(arguments()[i], [&](const Tensor& tensor) { leave_uncomputed(tensor, !is_read(i)); });
    if (has(kPointwise) && plan.is_exact && !op_.schema().is_mutable() && results.size() == 1)
      answer_as_for_one_element(results[0].toTensor());
    torch::jit::drop(*stack_, declared_.size());
    stack_->insert(stack_->end(), results.begin(), results.end());
  }

  Tensor make(const Output& output) const {
    if (output.kind == Output::kUndefined) return Tensor();
    const Shape& shape = output.shape;
    if (output.kind == Output::kNew) {
      Tensor made = at::detail::empty_strided_cpu(shape.sizes, shape.strides, shape.dtype);
      leave_uncomputed(made, true);
      return made;
    }
    const Tensor& argument = arguments()[output.argument].toTensor();
    if (declared_[output.argument].is_out() && argument.sizes() != c10::IntArrayRef(shape.sizes))
      argument.resize_(shape.sizes).as_strided_(shape.sizes, shape.strides);
    return argument;
  }

  // A small tensor gets its values now, unless it has some from before. Zero is an index that is in range.
  static void leave_uncomputed(const Tensor& tensor, bool is_blank) {
    bool is_small = tensor.numel() <= kLarge;
    if (is_blank && (is_small || (!is_inexact(tensor.scalar_type()) && tensor.numel() <= kAffordable))) {
      tensor.zero_();
      make_up(tensor);
    }
    mark(tensor, is_small ? Content::kDerived : Content::kHollow);
  }

  // A test of every element, such as `x == x` in `isfinite`, must give the answer that harmless values give.
  void answer_as_for_one_element(const Tensor& result) const {
    if (result.scalar_type() != c10::kBool || !result.numel()) return;
    Stack one(arguments().begin(), arguments().end());
    for (IValue& value : one) {
      if (!value.isTensor() || !value.toTensor().defined() || !value.toTensor().dim()) continue;
      Tensor first = value.toTensor().as_strided({1}, {1});
      if (content_of(first) == Content::kHollow) fill_gaps(first);
      value = first;
    }
    op_.redispatchBoxed(below_, &one);
    if (!one[0].toTensor().item<bool>()) return;
    result.fill_(true);
    mark(result, Content::kDerived);
  }

  const OperatorHandle& op_;
  const std::vector<c10::Argument>& declared_;
  uint32_t traits_;
  uint64_t identity_;
  DispatchKeySet below_;
  Stack* stack_;
  Survey survey_;
};

Tensor host_alias(const Tensor& tensor) {
  static auto op = c10::Dispatcher::singleton().findSchemaOrThrow("samedevice::host_alias", "");
  Stack stack{tensor};
  op.callBoxed(&stack);
  return stack[0].toTensor();
}

struct Kernel final : c10::OperatorKernel {
  uint32_t traits;
  uint64_t identity;
  Kernel(uint32_t traits, uint64_t identity) : traits(traits), identity(identity) {}

  void operator()(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
    DispatchKeySet below = keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
    DispatchKey backend = is_computing ? DispatchKey::Undefined : below.highestPriorityTypeId();
    if (backend == DispatchKey::CUDA || backend == DispatchKey::MPS) return pass_to_gpu(op, below, stack);
    if (backend != DispatchKey::CPU) return op.redispatchBoxed(below, stack);
    if (torch::autograd::get_current_graph_task_id() != -1) calls_in_backward++;
    Setting computing(is_computing, true);
    Call(op, traits, identity, below, stack).run();
  }

  // The virtual GPU comes back here with CPU aliases.
  void pass_to_gpu(const OperatorHandle& op, DispatchKeySet below, Stack* stack) const {
    Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
    // A composite reads its argument itself, so its CPU alias never comes by.
    if ((traits & kAsserts) && content_of(host_alias(arguments[0].toTensor())) != Content::kReal)
      return torch::jit::drop(*stack, arguments.size());
    GpuCall call{(traits & kCopies) && arguments[0].toTensor().is_cpu()};
    for (const IValue& value : arguments)
      for_each_tensor(value, [&](const Tensor& tensor) { call.is_trained |= tensor.requires_grad(); });
    if (traits & kProduct) products_on_gpus++;
    Setting noted(gpu_call, call);
    op.redispatchBoxed(below, stack);
  }
};

void intercept(const std::map<std::string, uint32_t>& traits_by_name) {
  auto* library =
      new torch::Library(torch::Library::IMPL, "aten", DispatchKey::BackendSelect, "samedevice", 0);
  for (const auto& [name, traits] : traits_by_name) {
    auto kernel = std::make_unique<Kernel>(traits, std::hash<std::string>()(name));
    library->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
  }
}

Tensor tensor_at(uintptr_t address) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return Tensor(Pointer::reclaim_copy(reinterpret_cast<c10::TensorImpl*>(address)));
}

}  // namespace
}  // namespace quick

PYBIND11_MODULE(samedevice_quick, module) {
  using namespace quick;
  module.attr("LARGE") = kLarge;
  std::pair<const char*, Trait> traits[] = {{"PRODUCT", kProduct},
                                            {"POINTWISE", kPointwise},
                                            {"OVERWRITES", kOverwrites},
                                            {"CLEARS", kClears},
                                            {"ACTED_ON", kActedOn},
                                            {"INDEXES", kIndexes},
                                            {"REVEALS", kReveals},
                                            {"ASSERTS", kAsserts},
                                            {"COPIES", kCopies},
                                            {"SIZED_BY_VALUES", kSizedByValues},
                                            {"DRAWS", kDraws}};
  for (auto [name, trait] : traits) module.attr(name) = uint32_t(trait);
  module.def("install", [](py::object planning, py::object set_eval_frame,
                           const std::map<std::string, uint32_t>& traits_by_name) {
    Planner::connect(planning, set_eval_frame);
    install_allocator();
    intercept(traits_by_name);
  });
  module.def("is_real", [](uintptr_t tensor) { return content_of(tensor_at(tensor)) == Content::kReal; });
  module.def("mark_hollow", [](uintptr_t tensor) { mark(tensor_at(tensor), Content::kHollow); });
  module.def("mark_derived", [](uintptr_t address) {
    Tensor tensor = tensor_at(address);
    mark(tensor, std::max(Content::kDerived, content_of(tensor)));
  });
  module.def("dtype_number", [](uintptr_t tensor) { return int(tensor_at(tensor).scalar_type()); });
  module.def("set_typical_value", set_typical_value);
  module.def("calls_skipped", [] { return uint64_t(calls_skipped); });
  module.def("sizes_guessed", [] { return uint64_t(sizes_guessed); });
  module.def("values_revealed", [] { return uint64_t(values_revealed); });
  module.def("products_on_gpus", [] { return uint64_t(products_on_gpus); });
  module.def("calls_in_backward", [] { return uint64_t(calls_in_backward); });
}
