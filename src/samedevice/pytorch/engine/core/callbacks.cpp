// Calling the Python module that holds the rules.
#include <ATen/PythonTorchFunctionTLS.h>

#include "core.h"

namespace samedevice {
namespace {

// Never released: they are needed until the process ends.
py::handle callbacks_module, set_frame_evaluator;

Bindings callback_bindings([](py::module_& module) {
  module.def("set_callbacks", [](py::object callbacks, py::object set_eval_frame) {
    callbacks_module = callbacks.release();
    set_frame_evaluator = set_eval_frame.release();
  });
});

}  // namespace

using TorchFunction = at::impl::PythonTorchFunctionTLS;

Unobserved::Unobserved() : torch_function_state_(TorchFunction::get_disabled_state()) {
  py::gil_scoped_acquire gil;
  frame_evaluator_ = set_frame_evaluator(py::none()).release().ptr();
  TorchFunction::set_disabled_state(at::impl::ALL_DISABLED);
}

Unobserved::~Unobserved() {
  TorchFunction::set_disabled_state(at::impl::TorchFunctionDisabledState(torch_function_state_));
  py::gil_scoped_acquire gil;
  py::error_scope keep_pending_error;
  set_frame_evaluator(py::reinterpret_steal<py::object>(frame_evaluator_));
}

py::object Callbacks::function(const char* name) { return callbacks_module.attr(name); }

py::object Callbacks::unless_exception(py::object answer) {
  if (!PyExceptionInstance_Check(answer.ptr())) return answer;
  // Thrown as CUDA's code would throw them, for the C++ that catches them: TorchScript, autograd.
  PyObject* type = PyExceptionInstance_Class(answer.ptr());
  if (py::len(answer.attr("__dict__")) == 0) {
    std::string message = py::str(answer);
    if (type == PyExc_RuntimeError) C10_THROW_ERROR(Error, message);
    if (type == PyExc_NotImplementedError) C10_THROW_ERROR(NotImplementedError, message);
  }
  PyErr_SetObject(type, answer.ptr());
  throw py::error_already_set();
}

}  // namespace samedevice
