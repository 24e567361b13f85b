// Asking the rules about a call, once for each distinct placement of its arguments.
#include "verdicts.h"

#include <ATen/Context.h>

namespace samedevice {
namespace {

// All that a verdict may depend on, for one tensor, device or generator among the arguments.
struct Operand {
  enum Kind : uint8_t { kTensor, kDevice, kGenerator };
  uint8_t argument;
  Kind kind;
  int8_t device_type;
  DeviceIndex device_index;
  int8_t dtype = -1;
  enum Rank : uint8_t { kZeroDim, kUsual, kManyDims } rank = kUsual;
  enum Content : uint8_t { kElements, kEmpty, kPythonNumber } content = kElements;
  bool plain = true;

  uint64_t bits() const {
    static_assert(sizeof *this == sizeof(uint64_t));
    uint64_t all;
    std::memcpy(&all, this, sizeof all);
    return all;
  }
};

using Operands = c10::SmallVector<Operand, 8>;

constexpr int64_t kMostDims = 25;      // that CUDA's kernels can index
constexpr int64_t kMostPlainDims = 5;  // that cuDNN takes

// Whether a tensor lies in memory as a new one does. Only a dense tensor can do otherwise.
bool is_plain(const c10::TensorImpl& tensor) {
  if (!tensor.has_storage() || tensor.is_nested() || tensor.is_python_dispatch() ||
      tensor.has_symbolic_sizes_strides())
    return true;
  return tensor.is_contiguous() && !tensor.is_strides_like_channels_last() &&
         !tensor.is_strides_like_channels_last_3d();
}

// Equal items of a list are noted once, which bounds the number of distinct calls.
void collect(const IValue& value, uint8_t argument, Operands& operands) {
  auto placed = [&](Operand::Kind kind, Device device) {
    return Operand{argument, kind, int8_t(device.type()), device.index()};
  };
  if (value.isTensor()) {
    const Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return;
    Operand operand = placed(Operand::kTensor, tensor.device());
    operand.dtype = int8_t(tensor.scalar_type());
    int64_t dims = tensor.dim();
    if (dims == 0) operand.rank = Operand::kZeroDim;
    if (dims > kMostDims) operand.rank = Operand::kManyDims;
    if (tensor.sym_numel().maybe_as_int() == 0) operand.content = Operand::kEmpty;
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) operand.content = Operand::kPythonNumber;
    operand.plain = dims <= kMostPlainDims && is_plain(*tensor.unsafeGetTensorImpl());
    for (auto earlier = operands.rbegin(); earlier != operands.rend() && earlier->argument == argument;
         ++earlier)
      if (earlier->bits() == operand.bits()) return;
    operands.push_back(operand);
  } else if (value.isList()) {
    for (const IValue& item : value.toListRef()) collect(item, argument, operands);
  } else if (value.isDevice()) {
    operands.push_back(placed(Operand::kDevice, value.toDevice()));
  } else if (value.isGenerator()) {
    operands.push_back(placed(Operand::kGenerator, value.toGenerator().device()));
  }
}

Operands operands_of(Arguments arguments) {
  Operands operands;
  for (size_t i = 0; i < arguments.size(); i++) collect(arguments[i], i, operands);
  return operands;
}

// Flags, and words such as "mean", may matter to a verdict too. Longer strings are data.
bool is_option(const IValue& value) {
  return value.isBool() || (value.isString() && value.toStringRef().size() <= 16);
}

py::tuple describe(const c10::OperatorHandle& op, DispatchKey key, Arguments arguments) {
  py::dict options;
  for (size_t i = 0; i < arguments.size(); i++) {
    const IValue& value = arguments[i];
    if (is_option(value))
      options[py::str(op.schema().arguments()[i].name())] =
          value.isBool() ? py::cast(value.toBool()) : py::cast(value.toStringRef());
  }
  py::list rows;
  for (const Operand& operand : operands_of(arguments)) {
    const c10::Argument& argument = op.schema().arguments()[operand.argument];
    rows.append(py::make_tuple(argument.name(), int(operand.kind),
                               Device(c10::DeviceType(operand.device_type), operand.device_index).str(),
                               operand.dtype < 0 ? "" : c10::toString(c10::ScalarType(operand.dtype)),
                               operand.rank == Operand::kZeroDim, operand.rank == Operand::kManyDims,
                               operand.content == Operand::kEmpty, operand.content == Operand::kPythonNumber,
                               operand.plain, argument.alias_info() && argument.alias_info()->isWrite()));
  }
  return py::make_tuple(c10::toString(op.operator_name()), c10::toString(key), rows, options);
}

optional<c10::OperatorHandle> operator_named(py::handle name) {
  if (name.is_none()) return {};
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.cast<std::string>().c_str(), "");
}

Shortcut shortcut_for(const c10::OperatorHandle& op, DispatchKey key, bool has_stand_in) {
  if (key != backend.dense) return nullptr;
  std::string name = c10::toString(op.operator_name());
  // A quick run's kernel must see what the others would compute. The LSTM's hands its call on.
  if (passes_backend_select) return has_stand_in ? nullptr : recurrent_shortcut(name);
  // All but attention's give way to Python, whose checks and wrappers they know nothing of.
  if (has_stand_in) return attention_shortcut(name);
  for (auto find : {foreach_shortcut, half_product_shortcut, recurrent_shortcut})
    if (Shortcut shortcut = find(name)) return shortcut;
  return nullptr;
}

// Entries are only ever added, so reading needs no lock, and a fork cannot find one held.
struct Remembered {
  uint64_t call;
  Verdict verdict;
  Remembered* next;
};
std::atomic<Remembered*> remembered[4096];
std::atomic<uint64_t> rules_edition{0};

uint64_t mix(uint64_t hash, uint64_t value) { return c10::twang_mix64(hash ^ value) + 1; }

Bindings verdict_bindings([](py::module_& module) {
  module.attr("TENSOR_OPERAND") = int(Operand::kTensor);
  module.attr("DEVICE_OPERAND") = int(Operand::kDevice);
  module.attr("GENERATOR_OPERAND") = int(Operand::kGenerator);
  module.def("forget_verdicts", [] { rules_edition++; });
});

}  // namespace

const Verdict& judge(const c10::OperatorHandle& op, DispatchKey key, uint64_t identity, Arguments arguments) {
  const auto& context = at::globalContext();
  uint64_t call =
      mix(identity, rules_edition << 3 | context.deterministicAlgorithms() << 2 |
                        context.deterministicAlgorithmsWarnOnly() << 1 | context.userEnabledCuDNN());
  for (const Operand& operand : operands_of(arguments)) call = mix(call, operand.bits());
  for (const IValue& value : arguments)
    if (is_option(value))
      call = mix(call, value.isBool() ? value.toBool() : std::hash<std::string>()(value.toStringRef()));
  auto& bucket = remembered[call % std::size(remembered)];
  for (Remembered* entry = bucket; entry; entry = entry->next)
    if (entry->call == call) return entry->verdict;

  Callbacks callbacks;
  py::object answer = callbacks.ask("judge", *describe(op, key, arguments));
  auto flag = [&](const char* name) { return answer.attr(name).cast<bool>(); };
  auto stand_in = operator_named(answer.attr("stand_in"));
  Verdict verdict{DeviceIndex(answer.attr("device").cast<int>()),
                  flag("on_host"),
                  flag("bumps_versions"),
                  flag("waits"),
                  flag("copies"),
                  answer.attr("host_results").cast<uint32_t>(),
                  stand_in,
                  shortcut_for(op, key, stand_in.has_value())};
  auto* entry = new Remembered{call, verdict, bucket};
  while (!bucket.compare_exchange_weak(entry->next, entry)) {
  }
  return entry->verdict;
}

optional<c10::OperatorHandle> rescue(const c10::OperatorHandle& op, DispatchKey key, Arguments arguments,
                                     const char* message) {
  Callbacks callbacks;
  return operator_named(callbacks.ask("rescue", message, *describe(op, key, arguments)));
}

}  // namespace samedevice
