// Tells Python, after each operator that Python called, whether it took or gave a GPU tensor.

#include <Python.h>

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <algorithm>

namespace {

// Ordered: a call counts as the greatest of its values.
enum class Handled { no_tensor, cpu_tensor, gpu_tensor };

struct Call : at::ObserverContext {
  Handled inputs = Handled::no_tensor;
};

PyObject* listener = nullptr;  // never released: operators may run until the process ends
thread_local int depth = 0;

template <class Values>
Handled handled_in(const Values& values) {
  auto most = Handled::no_tensor;
  for (const c10::IValue& value : values) {
    if (value.isList()) {
      most = std::max(most, handled_in(value.toListRef()));
    } else if (value.isTensor() && value.toTensor().defined()) {
      most = std::max(most, value.toTensor().is_cuda() || value.toTensor().is_mps() ? Handled::gpu_tensor
                                                                                    : Handled::cpu_tensor);
    }
  }
  return most;
}

std::unique_ptr<at::ObserverContext> before(const at::RecordFunction& operation) {
  if (depth++ > 0) return nullptr;
  auto call = std::make_unique<Call>();
  call->inputs = handled_in(operation.inputs());
  return call;
}

void after(const at::RecordFunction& operation, at::ObserverContext* context) {
  depth = std::max(depth - 1, 0);  // an asynchronous operator ends in another thread
  // A thread that Python does not know has no line of the user's to credit.
  if (!context || !Py_IsInitialized() || !PyGILState_GetThisThreadState()) return;
  const auto most = std::max(static_cast<Call*>(context)->inputs, handled_in(operation.outputs()));
  if (most == Handled::no_tensor) return;

  const auto lock = PyGILState_Ensure();
  PyObject *kind, *error, *trace;  // the operator may be failing with a Python error
  PyErr_Fetch(&kind, &error, &trace);
  PyObject* result = PyObject_CallOneArg(listener, most == Handled::gpu_tensor ? Py_True : Py_False);
  // Ctrl-C can land in the listener, and belongs to the program.
  if (!result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
  Py_XDECREF(result);  // the listener reports its own errors
  PyErr_Restore(kind, error, trace);
  PyGILState_Release(lock);
}

PyObject* observe(PyObject*, PyObject* function) {
  listener = Py_NewRef(function);
  at::addGlobalCallback(at::RecordFunctionCallback(before, after)
                            .needsInputs(true)
                            .needsOutputs(true)
                            .scopes({at::RecordScope::FUNCTION}));
  Py_RETURN_NONE;
}

PyMethodDef functions[] = {{"observe", observe, METH_O, nullptr}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "samedevice_coverage", nullptr, -1, functions};

}  // namespace

PyMODINIT_FUNC PyInit_samedevice_coverage() { return PyModule_Create(&definition); }
