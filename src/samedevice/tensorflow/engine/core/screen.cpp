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

class Screen : public AsyncOpKernel {
 public:
  Screen(OpKernelConstruction* site, std::unique_ptr<OpKernel> kernel, ScreenWhen when)
      : AsyncOpKernel(site), kernel_(std::move(kernel)), when_(when), node_(def().SerializeAsString()) {}

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    if (!must_ask(context)) return start(kernel_.get(), context, std::move(done));
    ask_python(context, std::move(done), {node_, inputs_of(context), absl::OkStatus(), kernel_.get()});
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

// A kernel's inputs, of which the last few are Python's.
struct ChangedInputs {
  std::deque<Tensor> tensors;
  std::vector<TensorValue> values;
};

}  // namespace

OpKernel* make_screen(OpKernelConstruction* site, std::unique_ptr<OpKernel> kernel, ScreenWhen when) {
  return new Screen(site, std::move(kernel), when);
}

// Ends a screening by running the kernel. Its last `count` inputs are replaced by these contiguous arrays.
EXPORTED void samedevice_proceed(KernelRequest* request, const ArrayView* last_inputs, int count) {
  std::unique_ptr<PendingRequest> pending(static_cast<PendingRequest*>(request));
  OpKernelContext* context = pending->context;
  OpKernel* kernel = pending->screened_kernel;
  const absl::Span<const TensorValue> original = context->params()->inputs;
  auto changed = std::make_shared<ChangedInputs>();
  changed->values.assign(original.begin(), original.end());
  for (int i = 0; i < count; ++i) {
    const int index = original.size() - count + i;
    Tensor& tensor = changed->tensors.emplace_back(context->input_dtype(index), shape_of(last_inputs[i]));
    fill(&tensor, last_inputs[i]);
    changed->values[index] = TensorValue(&tensor);
  }
  auto done = std::move(pending->done);
  pending.reset();
  context->params()->inputs = changed->values;
  start(kernel, context, [context, original, changed, done] {
    context->params()->inputs = original;
    done();
  });
}

}  // namespace samedevice
