// The one kernel of every GPU operator: judge the call, then run the CPU's kernel on the same bytes.
#include <torch/library.h>

#include "capture.h"
#include "listeners.h"

namespace samedevice {
namespace {

using c10::OperatorHandle;
using c10::Stack;

uint64_t uncounted = 0;
uint64_t* operator_count = &uncounted;

DispatchKey host_key(DispatchKey key) {
  if (key == backend.sparse) return DispatchKey::SparseCPU;
  if (key == backend.compressed) return DispatchKey::SparseCsrCPU;
  if (key == DispatchKey::NestedTensorCUDA) return DispatchKey::NestedTensorCPU;
  if (key == DispatchKey::QuantizedCUDA) return DispatchKey::QuantizedCPU;
  return DispatchKey::CPU;
}

DispatchKeySet keys_for_aliases(const OperatorHandle& op, DispatchKey key) {
  DispatchKeySet keys(host_key(key));
  bool is_selected =
      passes_backend_select && key == backend.dense && op.hasKernelForDispatchKey(DispatchKey::BackendSelect);
  return is_selected ? keys.add(DispatchKey::BackendSelect) : keys;
}

void call(const OperatorHandle& op, DispatchKeySet keys, const optional<OperatorHandle>& stand_in,
          Stack* stack) {
  if (!stand_in) return op.redispatchBoxed(keys, stack);
  Unobserved written_in_python;
  try {
    stand_in->redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
  } catch (...) {
    py::gil_scoped_acquire gil;  // torch may leave the error set in Python, where our next call would lose it
    if (PyErr_Occurred()) throw py::error_already_set();
    throw;
  }
}

bool is_generator(const c10::Argument& argument) {
  const auto& type = argument.type();
  return type->kind() == c10::TypeKind::OptionalType &&
         type->containedType(0)->kind() == c10::TypeKind::GeneratorType;
}

Stack host_arguments(const c10::FunctionSchema& schema, Arguments arguments, Aliases& aliases) {
  Stack host;
  host.reserve(std::max(arguments.size(), schema.returns().size()));
  for (size_t i = 0; i < arguments.size(); i++) {
    const IValue& value = arguments[i];
    const c10::Argument& declared = schema.arguments()[i];
    if (value.isDevice() && is_gpu(value.toDevice()))
      host.emplace_back(Device(c10::kCPU));
    else if (value.isGenerator() && is_gpu(value.toGenerator().device()))
      host.emplace_back(next_host_generator(value.toGenerator()));
    else if (value.isNone() && is_generator(declared))
      host.emplace_back(next_default_host_generator());
    else
      host.push_back(aliases.to_host(value, declared.alias_info() && declared.alias_info()->isWrite()));
  }
  return host;
}

Stack run_on_host(const OperatorHandle& op, DispatchKey key, const Verdict& verdict,
                  const optional<OperatorHandle>& stand_in, Arguments arguments) {
  Aliases aliases(current_device());
  Stack stack = host_arguments(op.schema(), arguments, aliases);
  try {
    bool may_take_shortcut = verdict.shortcut && stand_in == verdict.stand_in;  // not in a rescue
    if (!may_take_shortcut || !verdict.shortcut(op, stack))
      call(op, keys_for_aliases(op, key), stand_in, &stack);
  } catch (...) {
    aliases.write_back(false);  // the kernel may have resized an output before it threw
    throw;
  }
  aliases.write_back(verdict.bumps_versions);
  for (size_t i = 0; i < stack.size(); i++)
    if (!(verdict.host_results >> i & 1)) stack[i] = aliases.to_gpu(stack[i]);
  return stack;
}

void run(const OperatorHandle& op, DispatchKey key, uint64_t identity, Stack* stack) {
  size_t count = op.schema().arguments().size();
  Arguments arguments = torch::jit::last(*stack, count);
  const Verdict& verdict = judge(op, key, identity, arguments);
  OnDevice device(verdict.device);
  count_operator();
  if (verdict.waits)
    note_wait(current_device(), current_stream(current_device()), timeline_position(), false);
  if (!verdict.on_host) return call(op, DispatchKeySet(host_key(key)), verdict.stand_in, stack);
  const bool is_captured = current_capture();
  if (verdict.copies) {
    if (is_captured) check_copy_for_capture(arguments[0].toTensor(), arguments[1].toTensor());
    note_copy(arguments[0].toTensor(), arguments[1].toTensor(), arguments[2].toBool());
  }

  BelowAutograd below;
  Stack results = (is_captured ? capture : compute)(op, key, verdict, arguments);
  charge_scratch(op, arguments);
  torch::jit::drop(*stack, count);
  std::move(results.begin(), results.end(), std::back_inserter(*stack));
}

uint64_t identity_of(const std::string& name, DispatchKey key) {
  return std::hash<std::string>()(name) + uint64_t(key);
}

struct Kernel final : c10::OperatorKernel {
  DispatchKey key;
  uint64_t identity;  // zero for a fallback, which serves many operators
  Kernel(DispatchKey key, uint64_t identity) : key(key), identity(identity) {}
  void operator()(const OperatorHandle& op, DispatchKeySet, Stack* stack) {
    run(op, key, identity ? identity : identity_of(c10::toString(op.schema()), key), stack);
  }
};

void route_all(const std::string& name_space, const std::string& key_name,
               const std::vector<std::string>& names) {
  DispatchKey key = c10::parseDispatchKey(key_name);
  WithoutWarnings quiet;
  auto* library =
      new torch::Library(torch::Library::IMPL, name_space, key, "samedevice", 0);  // kept for good
  for (const auto& name : names) {
    auto kernel = std::make_unique<Kernel>(key, identity_of(name_space + name, key));
    library->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
  }
}

void route_the_rest(const std::string& key_name) {
  DispatchKey key = c10::parseDispatchKey(key_name);
  auto* library = new torch::Library(torch::Library::IMPL, "_", key, "samedevice", 0);
  library->fallback(torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(key, 0)));
}

// What the dispatcher says of a backend that has no kernel for the operator.
std::string missing_kernel_message(const std::string& name, const std::string& overload) {
  try {
    Stack unused;
    c10::Dispatcher::singleton()
        .findSchemaOrThrow(name.c_str(), overload.c_str())
        .redispatchBoxed(DispatchKeySet(DispatchKey::VE), &unused);
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  }
  return "";
}

Bindings kernel_bindings([](py::module_& module) {
  module.def("missing_kernel_message", missing_kernel_message);
  module.def("operators_run", [] { return *operator_count; });
  module.def("pass_backend_select", [] { passes_backend_select = true; });
  module.def("route", route_all);
  module.def("route_the_rest", route_the_rest);
  module.def("count_operators_at",
             [](uintptr_t address) { operator_count = reinterpret_cast<uint64_t*>(address); });
});

}  // namespace

Stack compute(const OperatorHandle& op, DispatchKey key, const Verdict& verdict, Arguments arguments) {
  try {
    return run_on_host(op, key, verdict, verdict.stand_in, arguments);
  } catch (const std::exception& error) {
    auto* ours = dynamic_cast<const c10::Error*>(&error);
    auto stand_in = rescue(op, key, arguments, ours ? ours->what_without_backtrace() : error.what());
    if (!stand_in) throw;
    return run_on_host(op, key, verdict, stand_in, arguments);
  }
}

void count_operator() { __atomic_add_fetch(operator_count, 1, __ATOMIC_RELAXED); }

}  // namespace samedevice
