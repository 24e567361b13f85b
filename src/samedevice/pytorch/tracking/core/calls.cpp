// Interposing on PyTorch's built-in functions, methods and constructors.
//
// Only the pointers that CPython calls them through are changed. The objects stay the same, with the same
// hash and no extra frame, so TorchScript, Dynamo, pickle and tracebacks cannot tell.
#include "tracking.h"

namespace tracking {
namespace {

// A flag that means nothing once a type is built, but stops CPython's specialiser from skipping the pointer.
constexpr int kUnspecialised = METH_COEXIST;

struct Watched {
  Id function;
  Role role;
  vectorcallfunc original;
};

auto& watched_objects = immortal<ska::flat_hash_map<PyObject*, Watched>>();
auto& watched_definitions = immortal<ska::flat_hash_map<PyMethodDef*, Watched>>();

PyObject* positional_of(const Call& call) {
  Py_ssize_t first = call.self != nullptr;
  PyObject* values = PyTuple_New(first + call.positional);
  if (!values) return nullptr;
  if (first) PyTuple_SET_ITEM(values, 0, Py_NewRef(call.self));
  for (Py_ssize_t i = 0; i < call.positional; i++)
    PyTuple_SET_ITEM(values, first + i, Py_NewRef(call.values[i]));
  return values;
}

PyObject* keywords_of(const Call& call) {
  if (call.keywords) return PyDict_Copy(call.keywords);
  PyObject* keywords = PyDict_New();
  for (Py_ssize_t i = 0; keywords && call.keyword_names && i < PyTuple_GET_SIZE(call.keyword_names); i++) {
    PyObject* name = PyTuple_GET_ITEM(call.keyword_names, i);
    if (PyDict_SetItem(keywords, name, call.values[call.positional + i])) Py_CLEAR(keywords);
  }
  return keywords;
}

// Calls `listener(outcome, function, args, kwargs)`. Gives its answer, or null with no error set.
PyObject* ask_about_call(PyObject* listener, PyObject* outcome, const Call& call) {
  PyObject *function = PyLong_FromUnsignedLong(call.function), *positional = positional_of(call);
  PyObject *keywords = keywords_of(call), *answer = nullptr;
  if (function && positional && keywords)
    answer = ask_python(listener, {outcome, function, positional, keywords});
  if (!answer) drop_own_error();
  for (PyObject* object : {function, positional, keywords}) Py_XDECREF(object);
  return answer;
}

// Shows Python the error. It answers None to let it be raised, or a 1-tuple to give the call a result.
PyObject* handle_failure(const Call& call) {
  PyObject *type, *error, *trace;
  PyErr_Fetch(&type, &error, &trace);
  if (!type) return nullptr;
  PyErr_NormalizeException(&type, &error, &trace);
  if (trace) PyException_SetTraceback(error, trace);
  PyObject *answer = ask_about_call(configuration.on_failure, error, call), *result = nullptr;
  if (answer && PyTuple_Check(answer)) result = Py_NewRef(PyTuple_GET_ITEM(answer, 0));
  Py_XDECREF(answer);
  if (!result) return PyErr_Restore(type, error, trace), nullptr;
  for (PyObject* object : {type, error, trace}) Py_XDECREF(object);
  return result;
}

// Shows Python a call that has computed an infinity or a NaN.
void report_values(const Call& call, PyObject* result) {
  static thread_local bool is_reporting = false;
  PyObject* listener = listener_for(result);
  if (!listener || is_reporting) return;
  is_reporting = true;
  Py_XDECREF(ask_about_call(listener, result, call));
  is_reporting = false;
}

PyObject* conclude(const Call& call, Role role, PyObject* result) {
  if (!result) return handle_failure(call);
  try {
    bool is_new = record_result(call, role, result) && role != Allocates;
    if (is_new || role == WritesInPlace || PyFloat_CheckExact(result)) report_values(call, result);
  } catch (const std::exception& error) {  // an exotic tensor goes without an origin
    PyErr_SetString(PyExc_RuntimeError, error.what());
    drop_own_error();
  }
  return result;
}

int conclude_assignment(const Call& call, int status) {
  PyObject* result = status ? handle_failure(call) : nullptr;
  Py_XDECREF(result);
  return result ? 0 : status;
}

Call call_with_tuple(Id function, PyObject* self, PyObject* positional, PyObject* keywords) {
  return {function, self, PySequence_Fast_ITEMS(positional), PyTuple_GET_SIZE(positional), nullptr, keywords};
}

// Unbound methods, and functions of the fast calling conventions.
PyObject* vector_call(PyObject* callable, PyObject* const* values, size_t count, PyObject* names) {
  Watched watched = watched_objects.at(callable);
  Call call{watched.function, nullptr, values, PyVectorcall_NARGS(count), names, nullptr};
  return conclude(call, watched.role, watched.original(callable, values, count, names));
}

// Functions that take a tuple have no pointer of their own, and a bound method is made anew at each use.
ternaryfunc original_builtin_call;
PyObject* builtin_call(PyObject* callable, PyObject* positional, PyObject* keywords) {
  auto* builtin = reinterpret_cast<PyCFunctionObject*>(callable);
  auto found = watched_definitions.find(builtin->m_ml);
  if (found == watched_definitions.end()) return original_builtin_call(callable, positional, keywords);
  Watched watched = found->second;
  Call call =
      call_with_tuple(watched.function, watched.original ? builtin->m_self : nullptr, positional, keywords);
  return conclude(call, watched.role, original_builtin_call(callable, positional, keywords));
}

// What calling a tensor type does when it has no `tp_vectorcall`.
PyObject* construct(PyObject* type, PyObject* const* values, size_t count, PyObject* names) {
  Call call{0, nullptr, values, PyVectorcall_NARGS(count), names, nullptr};
  PyObject *positional = positional_of(call), *keywords = keywords_of(call);
  PyObject* result = positional && keywords ? Py_TYPE(type)->tp_call(type, positional, keywords) : nullptr;
  Py_XDECREF(positional);
  Py_XDECREF(keywords);
  return result;
}

template <class Function>
struct Slot {
  Id function;
  Function original;
};

Slot<newfunc> generator_slot;
PyObject* new_generator(PyTypeObject* type, PyObject* positional, PyObject* keywords) {
  Call call = call_with_tuple(generator_slot.function, nullptr, positional, keywords);
  return conclude(call, MakesGenerator, generator_slot.original(type, positional, keywords));
}

Slot<binaryfunc> get_item_slot;
PyObject* get_item(PyObject* self, PyObject* index) {
  return conclude({get_item_slot.function, self, &index, 1}, Computes, get_item_slot.original(self, index));
}

Slot<objobjargproc> set_item_slot;
int set_item(PyObject* self, PyObject* index, PyObject* value) {
  PyObject* values[] = {index, value};
  int status = set_item_slot.original(self, index, value);
  return value ? conclude_assignment({set_item_slot.function, self, values, 2}, status) : status;
}

Slot<setter> grad_slot;
int set_grad(PyObject* self, PyObject* value, void* closure) {
  int status = grad_slot.original(self, value, closure);
  return value ? conclude_assignment({grad_slot.function, self, &value, 1}, status) : status;
}

// Each subclass has its own copy of a slot. Those defined later take theirs from the descriptor.
template <class Function>
void replace_in_subclasses(PyTypeObject* type, Function PyMappingMethods::* member, Function from,
                           Function to) {
  if (type->tp_as_mapping && type->tp_as_mapping->*member == from) type->tp_as_mapping->*member = to;
  PyObject* subclasses = PyObject_CallMethod((PyObject*)&PyType_Type, "__subclasses__", "O", type);
  for (Py_ssize_t i = 0; subclasses && i < PyList_GET_SIZE(subclasses); i++) {
    replace_in_subclasses((PyTypeObject*)PyList_GET_ITEM(subclasses, i), member, from, to);
  }
  Py_XDECREF(subclasses);
}

template <class Function>
void watch_slot(PyObject* target, Id function, Slot<Function>& slot, Function PyMappingMethods::* member,
                Function ours) {
  auto* wrapper = reinterpret_cast<PyWrapperDescrObject*>(target);
  slot = {function, reinterpret_cast<Function>(wrapper->d_wrapped)};
  wrapper->d_wrapped = reinterpret_cast<void*>(ours);
  replace_in_subclasses(PyDescr_TYPE(target), member, slot.original, ours);
}

void watch_pointer(PyObject* target, vectorcallfunc& pointer, Watched watched) {
  if (watched_objects.emplace(Py_NewRef(target), watched).second) pointer = vector_call;
}

bool is_named(PyObject* descriptor, const char* name) {
  return !PyUnicode_CompareWithASCIIString(PyDescr_NAME(descriptor), name);
}

}  // namespace

// watch(target, function, role). A target of another kind than these is left alone.
PyObject* watch(PyObject*, PyObject* arguments) {
  PyObject* target;
  Id function;
  int role_number;
  if (!PyArg_ParseTuple(arguments, "OIi", &target, &function, &role_number)) return nullptr;
  auto role = Role(role_number);
  if (!original_builtin_call) original_builtin_call = std::exchange(PyCFunction_Type.tp_call, builtin_call);

  if (PyCFunction_CheckExact(target)) {
    auto* builtin = reinterpret_cast<PyCFunctionObject*>(target);
    if (!builtin->vectorcall) {
      watched_definitions.emplace(builtin->m_ml, Watched{function, role, nullptr});
    } else {
      builtin->m_ml->ml_flags |= kUnspecialised;
      watch_pointer(target, builtin->vectorcall, {function, role, builtin->vectorcall});
    }
  } else if (Py_IS_TYPE(target, &PyMethodDescr_Type)) {
    auto* method = reinterpret_cast<PyMethodDescrObject*>(target);
    method->d_method->ml_flags |= kUnspecialised;
    watched_definitions.emplace(method->d_method, Watched{function, role, method->vectorcall});
    watch_pointer(target, method->vectorcall, {function, role, method->vectorcall});
  } else if (Py_IS_TYPE(target, &PyWrapperDescr_Type) && is_named(target, "__getitem__")) {
    watch_slot(target, function, get_item_slot, &PyMappingMethods::mp_subscript, get_item);
  } else if (Py_IS_TYPE(target, &PyWrapperDescr_Type) && is_named(target, "__setitem__")) {
    watch_slot(target, function, set_item_slot, &PyMappingMethods::mp_ass_subscript, set_item);
  } else if (Py_IS_TYPE(target, &PyGetSetDescr_Type) && is_named(target, "grad")) {
    auto*& definition = reinterpret_cast<PyGetSetDescrObject*>(target)->d_getset;
    definition = new PyGetSetDef(*definition);
    grad_slot = {function, std::exchange(definition->set, set_grad)};
  } else if (target == (PyObject*)configuration.generator_type) {
    generator_slot = {function, std::exchange(configuration.generator_type->tp_new, new_generator)};
  } else if (PyType_Check(target) && !((PyTypeObject*)target)->tp_vectorcall) {
    watch_pointer(target, ((PyTypeObject*)target)->tp_vectorcall, {function, role, construct});
  }
  return PyErr_Occurred() ? nullptr : Py_NewRef(Py_None);
}

}  // namespace tracking
