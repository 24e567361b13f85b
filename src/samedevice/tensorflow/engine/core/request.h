// One run of an operator, from when it is handed to Python until Python answers.
#pragma once

#include <deque>

#include "core.h"

namespace samedevice {

// Owns everything that its KernelRequest points to.
struct PendingRequest : KernelRequest {
  OpKernelContext* context;
  AsyncOpKernel::DoneCallback done;
  OpKernel* screened_kernel;  // what runs if Python lets the call proceed, or null if Python must compute it
  std::string step_text, message_text;
  std::vector<Tensor> tensors;
  std::deque<absl::InlinedVector<int64_t, 4>> shapes;
  std::vector<ArrayView> arrays;
  std::vector<int> dtypes;
};

// What is handed to Python beside the operator's context.
struct Question {
  const std::string& node;  // a serialized NodeDef, which outlives the request
  std::vector<Tensor> inputs;
  absl::Status cpu_failure;
  OpKernel* screened_kernel = nullptr;
};

Tensor input_of(OpKernelContext* context, int index);
std::vector<Tensor> inputs_of(OpKernelContext* context);

// A variable stands for its value.
Tensor value_of(OpKernelContext* context, const Tensor& input);

// Returns at once. `done` is called when Python has answered.
void ask_python(OpKernelContext* context, AsyncOpKernel::DoneCallback done, Question question);

// Runs a synchronous kernel in the context of the one that wraps it.
void run_wrapped(OpKernel* kernel, OpKernelContext* context);

// Copies an array of Python's into a tensor of the same shape.
void fill(Tensor* tensor, const ArrayView& array);
TensorShape shape_of(const ArrayView& array);

}  // namespace samedevice
