// Handing an operator to Python, where the CPU's kernel cannot do what a GPU's does.
#include "request.h"

namespace samedevice {
namespace {

// Asynchronous, so that no thread of TensorFlow's waits while Python uses the others.
class Bridge : public AsyncOpKernel {
 public:
  Bridge(OpKernelConstruction* site, std::unique_ptr<OpKernel> cpu, absl::Status refusal)
      : AsyncOpKernel(site), cpu_(std::move(cpu)), refusal_(refusal), node_(def().SerializeAsString()) {}

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    // These references also keep a kernel that fails half-way from having overwritten its inputs.
    std::vector<Tensor> inputs = inputs_of(context);
    if (cpu_) {
      log_is_muted = true;
      run_wrapped(cpu_.get(), context);
      log_is_muted = false;
      if (context->status().ok()) return done();
      for (int i = 0; i < num_outputs(); ++i) {
        if (TensorValue output = context->release_output(i); !output.is_ref()) delete output.tensor;
      }
    }
    ask_python(context, std::move(done), {node_, std::move(inputs), cpu_ ? take_status(context) : refusal_});
  }

 private:
  std::unique_ptr<OpKernel> cpu_;
  const absl::Status refusal_;
  const std::string node_;
};

}  // namespace

OpKernel* make_bridge(OpKernelConstruction* site, std::unique_ptr<OpKernel> cpu, absl::Status refusal) {
  return new Bridge(site, std::move(cpu), refusal);
}

}  // namespace samedevice
