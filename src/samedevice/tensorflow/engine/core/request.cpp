// Handing one run of an operator to Python, and taking its answer.
#include "request.h"

#include <cstring>

#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

namespace samedevice {
namespace {

// Copies an array of Python's into a tensor of the same shape.
void fill(Tensor* tensor, const ArrayView& array) {
  if (tensor->TotalBytes()) std::memcpy(tensor->data(), array.data, tensor->TotalBytes());
}

TensorShape shape_of(const ArrayView& array) {
  return TensorShape(absl::MakeConstSpan(array.shape, array.rank));
}

absl::Status set_output(OpKernelContext* context, int index, const ArrayView& array) {
  Tensor* output;
  TF_RETURN_IF_ERROR(context->allocate_output(index, shape_of(array), &output));
  fill(output, array);
  return absl::OkStatus();
}

}  // namespace

Tensor input_of(OpKernelContext* context, int index) {
  return context->input_is_ref(index) ? context->mutable_input(index, false) : context->input(index);
}

std::vector<Tensor> inputs_of(OpKernelContext* context) {
  std::vector<Tensor> inputs;
  for (int i = 0; i < context->num_inputs(); ++i) inputs.push_back(input_of(context, i));
  return inputs;
}

Tensor value_of(OpKernelContext* context, const Tensor& input) {
  core::RefCountPtr<Var> variable;
  if (input.dtype() != DT_RESOURCE ||
      !LookupResource(context, input.flat<ResourceHandle>()(0), &variable).ok()) {
    return input;
  }
  tf_shared_lock lock(*variable->mu());
  return *variable->tensor();
}

void ask_python(OpKernelContext* context, AsyncOpKernel::DoneCallback done, Question question) {
  auto* pending = new PendingRequest{{}, context, std::move(done), question.new_inputs};
  pending->step_text = absl::StrCat(context->step_id(), " ", context->frame_iter().frame_id, " ",
                                    context->frame_iter().iter_id);
  pending->message_text = question.cpu_failure.message();
  const DataTypeVector& output_types = context->op_kernel().output_types();
  pending->dtypes.assign(output_types.begin(), output_types.end());
  for (const Tensor& input : question.inputs) pending->tensors.push_back(value_of(context, input));
  for (const Tensor& tensor : pending->tensors) {
    const int64_t* shape = pending->shapes.emplace_back(tensor.shape().dim_sizes()).data();
    pending->arrays.push_back({tensor.dtype(), tensor.dims(), shape, tensor.data()});
  }
  pending->node = question.node.data();
  pending->node_size = question.node.size();
  pending->step = pending->step_text.c_str();
  pending->is_screening = question.new_inputs != nullptr;
  pending->cpu_code = question.cpu_failure.raw_code();
  pending->cpu_message = pending->message_text.c_str();
  pending->inputs = pending->arrays.data();
  pending->input_count = pending->arrays.size();
  pending->output_dtypes = pending->dtypes.data();
  pending->output_count = pending->dtypes.size();
  hooks.submit(pending);
}

// The context must name a synchronous kernel meanwhile, or a refusal aborts the process.
void run_wrapped(OpKernel* kernel, OpKernelContext* context) {
  OpKernel* wrapper = std::exchange(context->params()->op_kernel, kernel);
  kernel->Compute(context);
  context->params()->op_kernel = wrapper;
}

// Ends a request with an error, or, if `code` is 0, with one contiguous array for each of its outputs.
EXPORTED void samedevice_finish(KernelRequest* request, int code, const char* message,
                                const ArrayView* outputs) {
  std::unique_ptr<PendingRequest> pending(static_cast<PendingRequest*>(request));
  absl::Status status(static_cast<absl::StatusCode>(code), message);
  for (int i = 0; i < pending->output_count && status.ok(); ++i) {
    status = set_output(pending->context, i, outputs[i]);
  }
  if (!status.ok()) pending->context->SetStatus(status);
  auto done = std::move(pending->done);
  pending.reset();
  done();
}

// Ends a screening without an error. These contiguous arrays replace the operator's last `count` inputs.
EXPORTED void samedevice_proceed(KernelRequest* request, const ArrayView* last_inputs, int count) {
  std::unique_ptr<PendingRequest> pending(static_cast<PendingRequest*>(request));
  for (int i = 0; i < count; ++i) {
    const DataType dtype = pending->context->input_dtype(pending->input_count - count + i);
    fill(&pending->new_inputs->emplace_back(dtype, shape_of(last_inputs[i])), last_inputs[i]);
  }
}

}  // namespace samedevice
