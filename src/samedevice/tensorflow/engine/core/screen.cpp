// Asking Python before a kernel runs, where a GPU's kernel may refuse the call or skip a part of it.
#include "absl/strings/match.h"
#include "request.h"
#include "xla/tsl/util/determinism.h"

namespace samedevice {
namespace {

// Each group of `depth` numbers in `indices` is one position in the first `depth` axes of `shape`.
template <typename Index>
bool any_outside(const Tensor& indices, int64_t depth, const TensorShape& shape) {
  const auto numbers = indices.flat<Index>();
  for (int64_t i = 0; i < numbers.size(); ++i) {
    if (numbers(i) < 0 || numbers(i) >= shape.dim_size(i % depth)) return true;
  }
  return false;
}

// False for a malformed call too, which the CPU's kernel refuses as a GPU's does.
bool scatters_outside_variable(OpKernelContext* context) {
  const Tensor variable = value_of(context, input_of(context, 0));
  const Tensor indices = input_of(context, 1);
  const bool has_coordinates =
      absl::StrContains(context->op_kernel().type_string(), "ScatterNd") && indices.dims() > 1;
  const int64_t depth = has_coordinates ? indices.dim_size(indices.dims() - 1) : 1;
  if (!variable.IsInitialized() || depth > variable.dims()) return false;
  return indices.dtype() == DT_INT32 ? any_outside<int32_t>(indices, depth, variable.shape())
                                     : any_outside<int64_t>(indices, depth, variable.shape());
}

void start(OpKernel* kernel, OpKernelContext* context, AsyncOpKernel::DoneCallback done) {
  if (AsyncOpKernel* asynchronous = kernel->AsAsync()) {
    return asynchronous->ComputeAsync(context, std::move(done));
  }
  run_wrapped(kernel, context);
  done();
}

// Starts the kernel with `tensors` in place of its last inputs. The context gets its own back at the end.
void start_with(std::vector<Tensor> tensors, OpKernel* kernel, OpKernelContext* context,
                AsyncOpKernel::DoneCallback done) {
  const absl::Span<const TensorValue> original = context->params()->inputs;
  auto kept_tensors = std::make_shared<std::vector<Tensor>>(std::move(tensors));
  auto inputs =
      std::make_shared<std::vector<TensorValue>>(original.begin(), original.end() - kept_tensors->size());
  for (Tensor& tensor : *kept_tensors) inputs->emplace_back(&tensor);
  context->params()->inputs = *inputs;
  start(kernel, context, [context, original, kept_tensors, inputs, done] {
    context->params()->inputs = original;
    done();
  });
}

class Screen : public AsyncOpKernel {
 public:
  Screen(OpKernelConstruction* site, std::unique_ptr<OpKernel> kernel, ScreenWhen when)
      : AsyncOpKernel(site), kernel_(std::move(kernel)), when_(when), node_(def().SerializeAsString()) {}

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    if (!must_ask(context)) return start(kernel_.get(), context, std::move(done));
    std::vector<Tensor> new_inputs;
    ask_python(context, [] {}, {node_, inputs_of(context), absl::OkStatus(), &new_inputs});
    if (!context->status().ok()) return done();
    start_with(std::move(new_inputs), kernel_.get(), context, std::move(done));
  }

 private:
  bool must_ask(OpKernelContext* context) const {
    if (when_ == ScreenWhen::kDeterministic) return tsl::OpDeterminismRequired();
    if (when_ == ScreenWhen::kOutsideVariable) return scatters_outside_variable(context);
    return true;
  }

  std::unique_ptr<OpKernel> kernel_;
  const ScreenWhen when_;
  const std::string node_;
};

}  // namespace

OpKernel* make_screen(OpKernelConstruction* site, std::unique_ptr<OpKernel> kernel, ScreenWhen when) {
  return new Screen(site, std::move(kernel), when);
}

}  // namespace samedevice
