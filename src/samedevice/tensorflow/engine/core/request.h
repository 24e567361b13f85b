// One run of an operator, from when it is handed to Python until Python answers.
#pragma once

#include <deque>

#include "core.h"

namespace samedevice {

// Owns everything that its KernelRequest points to.
struct PendingRequest : KernelRequest {
  OpKernelContext* context;
  AsyncOpKernel::DoneCallback done;
  std::vector<Tensor>* new_inputs;  // see Question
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
  // Only for a screening: where Python may put tensors that replace the operator's last inputs.
  std::vector<Tensor>* new_inputs = nullptr;
};

Tensor input_of(OpKernelContext* context, int index);
std::vector<Tensor> inputs_of(OpKernelContext* context);

// A variable stands for its value.
Tensor value_of(OpKernelContext* context, const Tensor& input);

// `done` is called when Python has answered. For a screening, that is before this returns.
void ask_python(OpKernelContext* context, AsyncOpKernel::DoneCallback done, Question question);

// Runs a synchronous kernel in the context of the one that wraps it.
void run_wrapped(OpKernel* kernel, OpKernelContext* context);

}  // namespace samedevice
