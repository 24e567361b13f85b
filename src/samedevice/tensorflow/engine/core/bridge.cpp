// Handing an operator to Python, where the CPU's kernel cannot do what a GPU's does.
#include <cstring>
#include <deque>

#include "core.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

namespace samedevice {
namespace {

// Owns everything that its KernelRequest points to.
struct PendingRequest : KernelRequest {
  OpKernelContext* context;
  AsyncOpKernel::DoneCallback done;
  std::string step_text, message_text;
  std::vector<Tensor> tensors;
  std::deque<absl::InlinedVector<int64_t, 4>> shapes;
  std::vector<ArrayView> arrays;
  std::vector<int> dtypes;
};

// A variable stands for its value.
Tensor value_of(OpKernelContext* context, const Tensor& input) {
  core::RefCountPtr<Var> variable;
  if (input.dtype() != DT_RESOURCE ||
      !LookupResource(context, input.flat<ResourceHandle>()(0), &variable).ok()) {
    return input;
  }
  tf_shared_lock lock(*variable->mu());
  return *variable->tensor();
}

// Asynchronous, so that no thread of TensorFlow's waits while Python uses the others.
class Bridge : public AsyncOpKernel {
 public:
  Bridge(OpKernelConstruction* site, std::unique_ptr<OpKernel> cpu, absl::Status refusal)
      : AsyncOpKernel(site), cpu_(std::move(cpu)), refusal_(refusal), node_(def().SerializeAsString()) {}

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    // These references also keep a kernel that fails half-way from having overwritten its inputs.
    std::vector<Tensor> inputs;
    for (int i = 0; i < num_inputs(); ++i) {
      inputs.push_back(context->input_is_ref(i) ? context->mutable_input(i, false) : context->input(i));
    }
    if (cpu_) {
      run_cpu_kernel(context);
      if (context->status().ok()) return done();
      for (int i = 0; i < num_outputs(); ++i) {
        if (TensorValue output = context->release_output(i); !output.is_ref()) delete output.tensor;
      }
    }
    submit(context, std::move(done), inputs, cpu_ ? take_status(context) : refusal_);
  }

 private:
  // The context must name a synchronous kernel meanwhile, or a refusal aborts the process.
  void run_cpu_kernel(OpKernelContext* context) {
    context->params()->op_kernel = cpu_.get();
    log_is_muted = true;
    cpu_->Compute(context);
    log_is_muted = false;
    context->params()->op_kernel = this;
  }

  void submit(OpKernelContext* context, DoneCallback done, const std::vector<Tensor>& inputs,
              absl::Status failure) {
    auto* pending = new PendingRequest{{}, context, std::move(done)};
    pending->step_text = absl::StrCat(context->step_id(), " ", context->frame_iter().frame_id, " ",
                                      context->frame_iter().iter_id);
    pending->message_text = failure.message();
    pending->dtypes.assign(output_types().begin(), output_types().end());
    for (const Tensor& input : inputs) pending->tensors.push_back(value_of(context, input));
    for (const Tensor& tensor : pending->tensors) {
      const int64_t* shape = pending->shapes.emplace_back(tensor.shape().dim_sizes()).data();
      pending->arrays.push_back({tensor.dtype(), tensor.dims(), shape, tensor.data()});
    }
    pending->node = node_.data();
    pending->node_size = node_.size();
    pending->step = pending->step_text.c_str();
    pending->cpu_code = failure.raw_code();
    pending->cpu_message = pending->message_text.c_str();
    pending->inputs = pending->arrays.data();
    pending->input_count = num_inputs();
    pending->output_dtypes = pending->dtypes.data();
    pending->output_count = num_outputs();
    hooks.submit(pending);
  }

  std::unique_ptr<OpKernel> cpu_;
  const absl::Status refusal_;
  const std::string node_;
};

absl::Status set_output(OpKernelContext* context, int index, const ArrayView& array) {
  Tensor* output;
  TensorShape shape(absl::MakeConstSpan(array.shape, array.rank));
  TF_RETURN_IF_ERROR(context->allocate_output(index, shape, &output));
  if (output->TotalBytes()) std::memcpy(output->data(), array.data, output->TotalBytes());
  return absl::OkStatus();
}

}  // namespace

OpKernel* make_bridge(OpKernelConstruction* site, std::unique_ptr<OpKernel> cpu, absl::Status refusal) {
  return new Bridge(site, std::move(cpu), refusal);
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

}  // namespace samedevice
