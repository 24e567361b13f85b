// The Python module, and calling back into Python.
#include "tracking.h"

namespace tracking {

PyObject* ask_python(PyObject* function, std::initializer_list<PyObject*> arguments) {
  // Inside torch.compile, Dynamo would otherwise trace our code.
  PyObject* dynamo = PyObject_CallOneArg(policy.set_eval_frame, Py_None);
  if (!dynamo) return nullptr;
  PyObject *answer = PyObject_Vectorcall(function, arguments.begin(), arguments.size(), nullptr), *type, *error, *trace;
  PyErr_Fetch(&type, &error, &trace);
  Py_XDECREF(PyObject_CallOneArg(policy.set_eval_frame, dynamo));
  Py_DECREF(dynamo);
  PyErr_Restore(type, error, trace);
  return answer;
}

// A failure of ours must not reach the program, but its Ctrl-C must.
void drop_own_error() {
  if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
  PyErr_Clear();
}

namespace {

PyObject* configure(PyObject*, PyObject* arguments) {
  unsigned long long counter;
  if (!PyArg_ParseTuple(
          arguments, "OOOOOnK", &policy.classify_file, &policy.on_failure, &policy.set_eval_frame, &policy.tensor_type,
          &policy.generator_type, &policy.impl_offset, &counter)) {
    return nullptr;
  }
  policy.device_ops = reinterpret_cast<uint64_t*>(counter);
  Py_INCREF(arguments);  // the policy borrows from them for good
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
    {"forward_stack", forward_stack, METH_O},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "samedevice_tracking", nullptr, -1, functions};

}  // namespace
}  // namespace tracking

PyMODINIT_FUNC PyInit_samedevice_tracking() { return PyModule_Create(&tracking::definition); }
