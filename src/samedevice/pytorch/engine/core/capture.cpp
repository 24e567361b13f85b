// CUDA graphs: recording a thread's calls, and making them again on the same bytes.
//
// A GPU runs nothing during a capture. Here each call runs, since only that gives its results their shapes,
// and what it wrote to older tensors is undone at the end.
#include "capture.h"

#include <ATen/MemoryOverlap.h>

#include <unordered_set>

namespace samedevice {
namespace {

using c10::OperatorHandle;
using c10::Stack;
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

template <class Action>
void for_each_tensor(const IValue& value, const Action& action) {
  if (value.isTensor() && value.toTensor().defined()) action(value.toTensor());
  if (value.isList())
    for (const IValue& item : value.toListRef()) for_each_tensor(item, action);
}

std::vector<Tensor> tensors_in(const Stack& values) {
  std::vector<Tensor> tensors;
  for (const IValue& value : values)
    for_each_tensor(value, [&](const Tensor& each) { tensors.push_back(each); });
  return tensors;
}

bool is_dense(const Tensor& tensor) { return tensor.has_storage() && !tensor.is_nested(); }

// Batch norm's schema does not say that it writes its running statistics.
bool is_written(const c10::Argument& argument) {
  return (argument.alias_info() && argument.alias_info()->isWrite()) ||
         argument.name().rfind("running_", 0) == 0;
}

// A call on CPU aliases, which keep the bytes but not their place in the books of GPU memory.
struct OperatorStep {
  OperatorHandle op;
  DispatchKey key;
  Verdict verdict;
  Stack arguments, results;

  void operator()() const {
    OnDevice device(verdict.device);
    count_operator();
    auto kept = tensors_in(results), fresh = tensors_in(compute(op, key, verdict, arguments));
    for (size_t i = 0; i < std::min(kept.size(), fresh.size()); i++) {
      bool can_take =
          !is_dense(kept[i]) || (!kept[i].is_alias_of(fresh[i]) && kept[i].sizes() == fresh[i].sizes() &&
                                 at::has_internal_overlap(kept[i]) != at::MemOverlap::Yes);
      if (can_take) kept[i].copy_(fresh[i]);
    }
  }
};

class Recording {
 public:
  int64_t number() const { return number_; }
  size_t size() const { return steps_.size(); }
  void add(std::function<void()> step) { steps_.push_back(std::move(step)); }

  void replay() const {
    BelowAutograd below;
    for (const auto& step : steps_) step();
  }

  void note_input(const Storage& gpu) {
    auto storage = c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(gpu.unsafeGetStorageImpl());
    inputs_.try_emplace(uintptr_t(storage.get()), storage);
  }

  // By a storage's address, whether it has been freed.
  std::map<uintptr_t, bool> inputs() const {
    std::map<uintptr_t, bool> is_freed;
    for (const auto& [address, storage] : inputs_) is_freed[address] = storage.expired();
    return is_freed;
  }

  // Keeps the present values of a tensor's whole storage, unless this capture made it.
  void save(const Tensor& tensor) {
    if (!is_dense(tensor) || (tensor.is_cuda() && capture_that_made(tensor.storage()) == number_)) return;
    Tensor whole = Aliases(current_device()).to_host(tensor, false);
    if (!saved_storages_.insert(whole.storage().unsafeGetStorageImpl()).second) return;
    whole = whole.as_strided({int64_t(whole.storage().nbytes() / whole.itemsize())}, {1}, 0);
    saved_.emplace_back(whole, whole.clone());
  }

  void restore() {
    BelowAutograd below;
    for (auto& [whole, values] : std::exchange(saved_, {})) whole.copy_(values);
    saved_storages_.clear();
  }

 private:
  static inline std::atomic<int64_t> last_number_{0};
  int64_t number_ = ++last_number_;
  std::vector<std::function<void()>> steps_;
  std::map<uintptr_t, WeakStorage> inputs_;
  std::vector<std::pair<Tensor, Tensor>> saved_;
  std::unordered_set<const c10::StorageImpl*> saved_storages_;
};

thread_local Recording* recording = nullptr;  // Python keeps it alive

// A kernel is given a CPU scalar by value, so a replay sees no later change to it.
IValue as_captured(const IValue& value, Aliases& aliases, bool copies) {
  bool is_scalar = value.isTensor() && value.toTensor().defined() && value.toTensor().is_cpu() &&
                   value.toTensor().dim() == 0 &&
                   !value.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
  return is_scalar && !copies ? value.toTensor().clone() : aliases.to_host(value, false);
}

// Inputs may hold anything during a capture. These values are valid as indices and as probabilities.
Stack with_harmless_values(Arguments arguments, const c10::FunctionSchema& schema) {
  Aliases aliases(current_device());
  Stack harmless;
  for (size_t i = 0; i < arguments.size(); i++) {
    harmless.push_back(
        is_written(schema.arguments()[i])
            ? arguments[i]
            : map_tensors(arguments[i], [&](const Tensor& tensor) {
                if (!tensor.defined() || !tensor.is_cuda() || !is_dense(tensor)) return tensor;
                return aliases.to_gpu(
                    aliases.to_host(tensor, false).clone().fill_(tensor.is_floating_point() ? 1 : 0));
              }));
  }
  return harmless;
}

Stack compute_whatever_the_values(const OperatorHandle& op, DispatchKey key, const Verdict& verdict,
                                  Arguments arguments) {
  try {
    return compute(op, key, verdict, arguments);
  } catch (const std::exception&) {
    return compute(op, key, verdict, with_harmless_values(arguments, op.schema()));
  }
}

Bindings capture_bindings([](py::module_& module) {
  py::class_<Recording>(module, "Recording", py::module_local())
      .def(py::init<>())
      .def("__len__", &Recording::size)
      .def("begin", [](Recording& self) { recording = &self; })
      .def("end",
           [](Recording& self) {
             if (recording == &self) recording = nullptr;
             self.restore();
           })
      .def("inputs", &Recording::inputs)
      .def("replay", &Recording::replay);
  module.def("is_capturing", [] { return recording != nullptr; });
  module.def("add_to_capture", [](py::function step) {
    TORCH_CHECK(recording, "this thread is not capturing");
    recording->add([step] { step(); });
  });
});

}  // namespace

int64_t current_capture() { return recording ? recording->number() : 0; }

void note_input_of_capture(const Storage& gpu) { recording->note_input(gpu); }

void check_copy_for_capture(const Tensor& to, const Tensor& from) {
  const Tensor& host = to.is_cuda() ? from : to;
  if (host.is_cpu() && host.numel() && is_dense(host) && !is_pinned(host.storage().data()))
    Callbacks().ask("pageable_copy_in_capture");
}

Stack capture(const OperatorHandle& op, DispatchKey key, const Verdict& verdict, Arguments arguments) {
  for (size_t i = 0; i < arguments.size(); i++)
    if (is_written(op.schema().arguments()[i]))
      for_each_tensor(arguments[i], [](const Tensor& tensor) { recording->save(tensor); });
  Stack results = compute_whatever_the_values(op, key, verdict, arguments);

  OperatorStep step{op, key, verdict};
  step.verdict.device = current_device();
  step.verdict.host_results = UINT32_MAX;
  step.verdict.bumps_versions = false;
  Aliases aliases(current_device());
  for (const IValue& value : arguments) step.arguments.push_back(as_captured(value, aliases, verdict.copies));
  for (const IValue& value : results) step.results.push_back(aliases.to_host(value, false));
  recording->add(std::move(step));
  return results;
}

}  // namespace samedevice
