// Swapping the code behind the GPU kernels for the CPU's.
//
// Their definitions (dtypes, host-memory arguments, priorities) stay as they are, so TensorFlow's own
// placer decides exactly as it would with CUDA.
#include <mutex>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "absl/strings/str_split.h"
#include "core.h"
#include "tensorflow/core/framework/kernel_def.pb.h"

extern "C" int Py_IsInitialized();
extern "C" void* PyGILState_GetThisThreadState();

namespace tensorflow {
void* GlobalKernelRegistry();
}

namespace samedevice {
namespace {

using Factory = kernel_factory::OpKernelFactory;

// The layout of TensorFlow's private kernel table, which table_is_as_expected checks.
struct Row {
  KernelDef definition;
  std::string class_name;
  std::unique_ptr<Factory> factory;
};
struct Table {
  mutex lock;
  std::unordered_multimap<std::string, Row> rows;
};

// Never freed: kernels may still be built while the process exits.
struct State {
  std::set<std::string> retried, replaced, device_independent, checked_when_built;  // see OperatorLists
  std::unordered_map<std::string, ScreenWhen> screened;
  std::mutex mutex;
  std::unordered_set<const Row*> seen;
  std::unordered_map<const KernelDef*, Factory*> host_factories;
}& state = *new State;

Factory* host_factory(const NodeDef& node) {
  const KernelDef* definition = nullptr;
  if (!FindKernelDef(DeviceType("CPU"), node, &definition, nullptr).ok()) return nullptr;
  std::lock_guard lock(state.mutex);
  auto found = state.host_factories.find(definition);
  return found == state.host_factories.end() ? nullptr : found->second;
}

bool is_replaced(const NodeDef& node) {
  std::string layout;
  TryGetNodeAttr(node, "data_format", &layout);
  return state.replaced.count(node.op()) || state.replaced.count(node.op() + ":" + layout);
}

class GpuKernelFactory : public Factory {
 public:
  explicit GpuKernelFactory(Row& row)
      : original_(std::move(row.factory)),
        original_is_host_code_(row.class_name.find("CPUDevice") != std::string::npos ||
                               state.device_independent.count(row.definition.op())) {}

  OpKernel* Create(OpKernelConstruction* site) override {
    __atomic_fetch_add(hooks.kernels_built, 1, __ATOMIC_RELAXED);
    if (original_is_host_code_) return create_substitute(site);
    if (state.checked_when_built.count(site->def().op())) {
      std::unique_ptr<OpKernel> real(original_->Create(site));  // only for its constructor's checks
      if (!site->status().ok()) return real.release();
    }
    std::unique_ptr<OpKernel> kernel(create_substitute(site));
    auto screened = state.screened.find(site->def().op());
    if (screened == state.screened.end() || !site->status().ok()) return kernel.release();
    return make_screen(site, std::move(kernel), screened->second);
  }

 private:
  // The CPU's kernel, a bridge to Python, or a bridge around the CPU's kernel.
  OpKernel* create_substitute(OpKernelConstruction* site) {
    if (is_replaced(site->def())) return make_bridge(site, nullptr, absl::OkStatus());
    Factory* host = host_factory(site->def());
    if (!host && original_is_host_code_) return original_->Create(site);
    if (!host) return make_bridge(site, nullptr, absl::OkStatus());
    if (original_is_host_code_ || !state.retried.count(site->def().op())) return host->Create(site);
    log_is_muted = true;
    std::unique_ptr<OpKernel> kernel(host->Create(site));
    log_is_muted = false;
    absl::Status refusal = take_status(site);
    return make_bridge(site, refusal.ok() ? std::move(kernel) : nullptr, refusal);
  }

  std::unique_ptr<Factory> original_;
  bool original_is_host_code_;
};

// Tells Python of the operators that run on the CPU and could not have run on a GPU.
class CpuKernelFactory : public Factory {
 public:
  explicit CpuKernelFactory(Row& row) : original_(std::move(row.factory)) {}

  OpKernel* Create(OpKernelConstruction* site) override {
    // Only on Python's own threads: tf.data joins its threads while the GIL is held.
    if (Py_IsInitialized() && PyGILState_GetThisThreadState() &&
        !KernelDefAvailable(DeviceType("GPU"), site->def())) {
      hooks.built_on_cpu(site->def().op().c_str(), site->def().name().c_str(),
                         DataTypeSliceString(site->input_types()).c_str(),
                         DataTypeSliceString(site->output_types()).c_str());
    }
    return original_->Create(site);
  }

 private:
  std::unique_ptr<Factory> original_;
};

Table& table() { return *static_cast<Table*>(GlobalKernelRegistry()); }

// Reads only. The size is compared first, so that no pointer is followed in a table of another kind.
bool table_is_as_expected(const KernelList& kernels) {
  if (table().rows.size() != static_cast<size_t>(kernels.kernel_size())) return false;
  int index = 0;
  for (const auto& [key, row] : table().rows) {
    const KernelDef& expected = kernels.kernel(index++);
    if (key != absl::StrCat(expected.op(), ":", expected.device_type(), ":", expected.label())) return false;
    if (row.definition.op() != expected.op() || row.class_name.empty() || !row.factory) return false;
  }
  return true;
}

void add_screened(const char* operators, ScreenWhen when) {
  for (absl::string_view name : absl::StrSplit(operators, ' ')) state.screened.emplace(name, when);
}

}  // namespace

// Swaps the kernels that were registered since the last swap. False if the table is not the known one.
EXPORTED bool samedevice_swap_kernels() {
  if (!table_is_as_expected(GetAllRegisteredKernels())) return false;
  mutex_lock table_lock(table().lock);
  std::lock_guard lock(state.mutex);
  for (auto& [key, row] : table().rows) {
    if (!state.seen.insert(&row).second) continue;
    const std::string& device = row.definition.device_type();
    if (device == "CPU" || device == "DEFAULT") state.host_factories[&row.definition] = row.factory.get();
    if (device == "CPU") row.factory = std::make_unique<CpuKernelFactory>(row);
    if (device == "GPU") row.factory = std::make_unique<GpuKernelFactory>(row);
  }
  return true;
}

EXPORTED bool samedevice_install(const CoreHooks* python, const OperatorLists* operators) {
  hooks = *python;
  state.retried = absl::StrSplit(operators->retried, ' ');
  state.replaced = absl::StrSplit(operators->replaced, ' ');
  state.device_independent = absl::StrSplit(operators->device_independent, ' ');
  state.checked_when_built = absl::StrSplit(operators->checked_when_built, ' ');
  add_screened(operators->always_screened, ScreenWhen::kAlways);
  add_screened(operators->screened_if_deterministic, ScreenWhen::kDeterministic);
  add_screened(operators->screened_if_outside_variable, ScreenWhen::kOutsideVariable);
  if (!samedevice_swap_kernels()) return false;
  register_gpu_factory();
  filter_log();
  return true;
}

}  // namespace samedevice
