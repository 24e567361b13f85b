// The history of each tensor's memory. Views share it, and `.data =` and `set_` bring it along.
#include "tracking.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/TensorImpl.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <array>
#include <unordered_map>

namespace tracking {
namespace {

bool is_under_autocast() {
#if TORCH_RELEASE >= 205
  if (!c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastMPS)) return true;
#endif
  return !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA);
}

// One call that made a tensor. `time` tells it from the site's other calls, and wraps round.
struct Step {
  Id site, time;
};

struct Site {
  Id stack, function;
  int device, source_device;  // of the result, and of the first tensor that went in
  Id moved_by;                // the latest site that copied a tensor made here to another device
  Id descendant_moved_by;     // the same, for a tensor computed from one made here
  bool lifted;
  bool narrows;   // it made a tensor of half precision from none
  bool autocast;  // it did so while CUDA's autocast was on
};

// Of fixed size and with no pointers, so that no history outlives its tensor or grows with a loop.
struct Origin {
  std::array<Step, 5> steps;        // oldest first, one for each line; the first is the root
  std::array<Step, 3> other_roots;  // those of its other ingredients
  Step handoff;                     // the latest step taken inside a handoff
  Step move;                        // the latest copy of it, or of an ancestor, to another device
  Step idle_move;                   // the latest move that found it on the CPU, and left it there
  Step narrowed;                    // where its half precision began, on whichever device

  size_t length() const {
    return std::count_if(steps.begin(), steps.end(), [](Step step) { return step.site; });
  }
};

// The weak reference frees the memory but reserves the address, so an entry is never another storage's.
struct Entry {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  Origin origin;
};

// A tensor or generator.
struct Value {
  const void* key = nullptr;
  c10::StorageImpl* storage = nullptr;
  int device = kNoDevice;
  bool scalar = false, half_precision = false;
};

constexpr size_t kSweepInterval = 64, kMaxLoose = 1 << 14, kForwardNodes = 1 << 16;

auto& sites = immortal<std::vector<Site>>(1);
auto& site_ids = immortal<Interned>();
auto& entries = immortal<std::unordered_map<const void*, Entry>>();
// Generators and tensors without a storage, by address. Making one replaces what its address had.
auto& loose = immortal<std::unordered_map<const void*, Origin>>();
size_t next_sweep = kSweepInterval;
Id now = 0;
bool in_lifted_call = false;

struct ForwardNode {
  uint64_t sequence_number;
  Id stack;
};
ForwardNode forward_nodes[kForwardNodes];

Value value_of(PyObject* object) {
  auto* impl = plain_tensor(object);
  if (!impl) return {};
  auto* storage = impl->unsafe_storage().unsafeGetStorageImpl();
  return {storage ? (const void*)storage : impl, storage, is_on_gpu(impl) ? impl->device().index() : kCpu,
          impl->dim() == 0, impl->dtype() == c10::kHalf || impl->dtype() == c10::kBFloat16};
}

template <class Values>
void collect(PyObject* object, Values& values) {
  bool sequence = PyTuple_Check(object) || PyList_Check(object);
  PyObject** items = sequence ? PySequence_Fast_ITEMS(object) : &object;
  for (Py_ssize_t i = 0, count = sequence ? Py_SIZE(object) : 1; i < count; i++) {
    if (PyLong_CheckExact(items[i]) || PyFloat_CheckExact(items[i])) {
      if (PyList_Check(object)) return;  // data, which may be long
    } else if (Value value = value_of(items[i]); value.key) {
      values.push_back(value);
    }
  }
}

using Values = c10::SmallVector<Value, 8>;

Values inputs_of(const Call& call) {
  Values inputs;
  if (call.self) collect(call.self, inputs);
  Py_ssize_t count = call.positional + (call.keyword_names ? PyTuple_GET_SIZE(call.keyword_names) : 0);
  for (Py_ssize_t i = 0; i < count; i++) collect(call.values[i], inputs);
  PyObject* value;
  for (Py_ssize_t at = 0; call.keywords && PyDict_Next(call.keywords, &at, nullptr, &value);)
    collect(value, inputs);
  return inputs;
}

Origin* origin_of(const Value& value) {
  if (value.storage) {
    auto found = entries.find(value.key);
    return found == entries.end() ? nullptr : &found->second.origin;
  }
  auto found = loose.find(value.key);
  return found == loose.end() ? nullptr : &found->second;
}

void remember(const Value& value, const Origin& origin) {
  if (value.storage) {
    auto strong = c10::intrusive_ptr<c10::StorageImpl>::reclaim(value.storage);
    entries.try_emplace(value.key, Entry{c10::weak_intrusive_ptr<c10::StorageImpl>(strong), origin});
    strong.release();
  } else {
    if (loose.size() >= kMaxLoose) loose.clear();
    loose[value.key] = origin;
  }
}

void sweep() {
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> dead;  // released last, since that may run Python
  for (auto entry = entries.begin(); entry != entries.end();) {
    if (!entry->second.storage.expired()) {
      ++entry;
    } else {
      dead.push_back(std::move(entry->second.storage));
      entry = entries.erase(entry);
    }
  }
  next_sweep = entries.size() + entries.size() / 2 + kSweepInterval;
}

Id intern_site(Site site) {
  uint64_t devices = uint32_t(uint16_t(site.device)) << 16 | uint16_t(site.source_device);
  site.lifted = in_lifted_call;
  site.autocast = site.narrows && is_under_autocast();
  uint64_t flags = site.lifted << 2 | site.narrows << 1 | site.autocast;
  Key key{flags << 32 | site.stack, devices << 32 | site.function};
  auto [found, added] = site_ids.emplace(key, sites.size());
  if (added) sites.push_back(site);
  return found->second;
}

Id line_of(Step step) { return stack_node(sites[step.site].stack).user_line; }

void append(Origin& origin, Step step) {
  size_t length = origin.length();
  if (length > 1 && line_of(origin.steps[length - 1]) == line_of(step)) {
    length--;
  } else if (length == origin.steps.size()) {  // the two oldest and the newest say the most
    std::copy(origin.steps.begin() + 3, origin.steps.end(), origin.steps.begin() + 2);
    length--;
  }
  origin.steps[length] = step;
  if (stack_node(sites[step.site].stack).handoff) origin.handoff = step;
}

void add_root(Origin& origin, Step root) {
  if (!root.site || root.site == origin.steps[0].site) return;
  for (Step& slot : origin.other_roots) {
    if (!slot.site) slot = root;
    if (slot.site == root.site) return;
  }
}

// The history of the first input on `device`, with the roots of the others.
Origin inherit(const Values& inputs, int device) {
  Origin origin{};
  for (bool scalars : {false, true}) {  // a scalar may be anywhere, so it is the last to be blamed
    for (const Value& input : inputs) {
      const Origin* parent = input.device == device && input.scalar == scalars ? origin_of(input) : nullptr;
      if (!parent) continue;
      if (!origin.steps[0].site) origin = *parent;
      add_root(origin, parent->steps[0]);
      for (Step root : parent->other_roots) add_root(origin, root);
      if (origin.other_roots.back().site) return origin;
    }
    if (origin.steps[0].site) break;
  }
  return origin;
}

// Where the half precision of the inputs began. Its site is 0 if none of them has a known one.
Step first_narrowing(const Values& inputs) {
  for (const Value& input : inputs) {
    const Origin* origin = input.half_precision ? origin_of(input) : nullptr;
    if (origin && origin->narrowed.site) return origin->narrowed;
  }
  return {};
}

void record_move(Origin& source, Step move) {
  source.move = move;
  size_t last = source.length() - 1;
  sites[source.steps[last].site].moved_by = move.site;
  for (size_t i = 0; i < last; i++) sites[source.steps[i].site].descendant_moved_by = move.site;
}

// Notes the stack of the autograd nodes made since the last call. Returns it if it was needed.
Id record_forward_nodes() {
  static thread_local uint64_t recorded = 0;
  uint64_t next = at::sequence_number::peek();
  if (recorded >= next) return 0;
  Id stack = current_stack();
  for (uint64_t number = std::max(recorded, next - std::min<uint64_t>(next, kForwardNodes)); number < next;
       number++) {
    forward_nodes[number % kForwardNodes] = {number, stack};
  }
  recorded = next;
  return stack;
}

PyObject* describe_steps(const Step* steps, size_t count) {
  PyObject* list = PyList_New(0);
  for (size_t i = 0; list && i < count && steps[i].site; i++) {
    PyObject* step = Py_BuildValue("II", steps[i].site, steps[i].time);
    if (!step || PyList_Append(list, step)) Py_CLEAR(list);
    Py_XDECREF(step);
  }
  return list;
}

}  // namespace

c10::TensorImpl* plain_tensor(PyObject* object) {
  if (!PyObject_TypeCheck(object, configuration.tensor_type)) return nullptr;
  auto* impl =
      *reinterpret_cast<c10::TensorImpl**>(reinterpret_cast<char*>(object) + configuration.impl_offset);
  if (impl->is_python_dispatch()) return nullptr;  // asking it anything would run Python
  return is_on_gpu(impl) || impl->is_cpu() ? impl : nullptr;
}

bool record_result(const Call& call, Role role, PyObject* result) {
  Values results;
  if (role == MakesGenerator) results.push_back({result});
  collect(result, results);
  if (results.empty()) return false;
  if (configuration.device_ops && results[0].device >= 0) ++*configuration.device_ops;
  Id stack = record_forward_nodes();
  auto known = [](const Value& value) { return value.storage && entries.count(value.key); };
  bool nothing_new = std::all_of(results.begin(), results.end(), known);
  if (nothing_new && (role != Moves || results[0].device != kCpu)) return false;
  if (!stack) stack = current_stack();
  if (nothing_new) {
    if (Origin* origin = origin_of(results[0]))
      origin->idle_move = {intern_site({stack, call.function, kCpu, kCpu}), ++now};
    return false;
  }

  Values inputs = inputs_of(call);
  Step narrowed = first_narrowing(inputs);
  if (role == AdoptsStorage) inputs.clear();
  if (role == Moves && inputs.size() > 1) inputs.resize(1);  // the others only say where to
  int source_device = inputs.empty() ? kNoDevice : inputs[0].device;
  for (const Value& made : results) {
    auto is_made = [&](const Value& input) { return input.key == made.key; };
    if (known(made) || std::any_of(inputs.begin(), inputs.end(), is_made)) continue;
    Site site{stack, call.function, made.device, source_device};
    site.narrows = made.half_precision && !narrowed.site;
    Step step{intern_site(site), ++now};
    Origin origin = inherit(inputs, made.device);
    append(origin, step);
    origin.narrowed = site.narrows ? step : made.half_precision ? narrowed : Step{};
    if (role == Moves && !inputs.empty() && source_device != made.device) {
      if (Origin* source = origin_of(inputs[0])) record_move(*source, step);
    }
    remember(made, origin);
  }
  if (entries.size() >= next_sweep) sweep();
  return true;
}

// For a tensor, a generator or a storage's address: a list of steps for each field of its origin, or None.
PyObject* describe_origin(PyObject*, PyObject* object) {
  Value value = value_of(object);
  if (PyObject_TypeCheck(object, configuration.generator_type)) value.key = object;
  if (PyLong_Check(object))
    value.key = value.storage = static_cast<c10::StorageImpl*>(PyLong_AsVoidPtr(object));
  const Origin* found = value.key ? origin_of(value) : nullptr;
  if (!found) Py_RETURN_NONE;
  Origin origin = *found;
  return Py_BuildValue("NNNNNN", describe_steps(origin.steps.data(), origin.steps.size()),
                       describe_steps(origin.other_roots.data(), origin.other_roots.size()),
                       describe_steps(&origin.handoff, 1), describe_steps(&origin.move, 1),
                       describe_steps(&origin.idle_move, 1), describe_steps(&origin.narrowed, 1));
}

PyObject* describe_site(PyObject*, PyObject* number) {
  size_t index = PyLong_AsSize_t(number);
  if (!index || index >= sites.size()) return PyErr_Format(PyExc_IndexError, "no such site");
  Site site = sites[index];
  return Py_BuildValue("IIiiIIiii", site.stack, site.function, site.device, site.source_device, site.moved_by,
                       site.descendant_moved_by, int(site.lifted), int(site.narrows), int(site.autocast));
}

PyObject* set_lifted(PyObject*, PyObject* lifted) {
  in_lifted_call = lifted == Py_True;
  Py_RETURN_NONE;
}

PyObject* forward_stack(PyObject*, PyObject* sequence_number) {
  uint64_t number = PyLong_AsUnsignedLongLongMask(sequence_number);
  ForwardNode node = forward_nodes[number % kForwardNodes];
  return PyLong_FromUnsignedLong(node.sequence_number == number ? node.stack : 0);
}

}  // namespace tracking
