// The Python module, and calling back into Python.
#include "tracking.h"

namespace tracking {

PyObject* ask_python(PyObject* function, std::initializer_list<PyObject*> arguments) {
  // Inside torch.compile, Dynamo would otherwise trace our code.
  PyObject* dynamo = PyObject_CallOneArg(configuration.set_eval_frame, Py_None);
  if (!dynamo) return nullptr;
  PyObject *answer = PyObject_Vectorcall(function, arguments.begin(), arguments.size(), nullptr), *type,
           *error, *trace;
  PyErr_Fetch(&type, &error, &trace);
  Py_XDECREF(PyObject_CallOneArg(configuration.set_eval_frame, dynamo));
  Py_DECREF(dynamo);
  PyErr_Restore(type, error, trace);
  return answer;
}

// A failure of ours must not reach the program, but its Ctrl-C must.
void drop_own_error() {
  PyObject *type, *error, *trace;
  PyErr_Fetch(&type, &error, &trace);
  if (!type) return;
  PyErr_NormalizeException(&type, &error, &trace);
  if (trace) PyException_SetTraceback(error, trace);
  bool interrupted = PyErr_GivenExceptionMatches(type, PyExc_KeyboardInterrupt);
  if (!interrupted) Py_XDECREF(ask_python(configuration.on_own_error, {error}));
  if (interrupted || PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
  PyErr_Clear();
  for (PyObject* object : {type, error, trace}) Py_XDECREF(object);
}

namespace {

PyObject* configure(PyObject*, PyObject* arguments) {
  unsigned long long counter;
  if (!PyArg_ParseTuple(arguments, "OOOOOOnK", &configuration.classify_file, &configuration.on_failure,
                        &configuration.on_own_error, &configuration.set_eval_frame,
                        &configuration.tensor_type, &configuration.generator_type, &configuration.impl_offset,
                        &counter)) {
    return nullptr;
  }
  configuration.device_ops = reinterpret_cast<uint64_t*>(counter);
  Py_INCREF(arguments);  // the configuration borrows from them for good
  Py_RETURN_NONE;
}

PyObject* current_stack_number(PyObject*, PyObject*) { return PyLong_FromUnsignedLong(current_stack()); }

PyMethodDef functions[] = {
    {"configure", configure, METH_VARARGS},
    {"watch", watch, METH_VARARGS},
    {"current_stack", current_stack_number, METH_NOARGS},
    {"stack", describe_stack, METH_O},
    {"site", describe_site, METH_O},
    {"origin", describe_origin, METH_O},
    {"set_lifted", set_lifted, METH_O},
    {"forward_stack", forward_stack, METH_O},
    {"watch_values", watch_values, METH_VARARGS},
    {"read_every_dtype", read_every_dtype, METH_NOARGS},
    {"holds_non_finite", holds_non_finite, METH_O},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "samedevice_tracking", nullptr, -1, functions};

}  // namespace
}  // namespace tracking

PyMODINIT_FUNC PyInit_samedevice_tracking() {
  using namespace tracking;
  const std::pair<const char*, int> constants[] = {
      {"COMPUTES", Computes},
      {"MOVES", Moves},
      {"ADOPTS_STORAGE", AdoptsStorage},
      {"ALLOCATES", Allocates},
      {"WRITES_IN_PLACE", WritesInPlace},
      {"LIBRARY_FILE", Library},
      {"USERS_FILE", User},
      {"HANDOFF_FILE", Handoff},
      {"CPU", kCpu},
      {"NO_DEVICE", kNoDevice},
  };
  PyObject* module = PyModule_Create(&definition);
  for (auto [name, value] : constants) {
    if (module && PyModule_AddIntConstant(module, name, value)) Py_CLEAR(module);
  }
  return module;
}
