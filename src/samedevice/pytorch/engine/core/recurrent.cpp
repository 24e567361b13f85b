// oneDNN's kernel for an LSTM layer stands in for cuDNN's. Its workspace is far more than a GPU has to keep.
// So the workspace stays on the host, tied to a smaller reserve, which is what the GPU is charged for.
#include <ATen/ops/empty.h>

#include "shortcuts.h"

namespace samedevice {
namespace {

// Numbers that the backward pass needs: four gates and the cell's state.
constexpr int64_t kKeptPerOutput = 5;

struct Reserve {
  Tensor bytes, workspace;
  static void destroy(void* reserve) { delete static_cast<Reserve*>(reserve); }
};

Tensor reserve_with(Tensor workspace, int64_t size) {
  auto* reserve = new Reserve{at::empty({size}, c10::TensorOptions(c10::kByte).device(c10::kCPU)), workspace};
  c10::DataPtr data(reserve->bytes.data_ptr(), reserve, Reserve::destroy, Device(c10::kCPU));
  Tensor tensor =
      at::detail::make_tensor<c10::TensorImpl>(Storage(Storage::use_byte_size_t(), size, std::move(data)),
                                               DispatchKeySet(DispatchKey::CPU), reserve->bytes.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({size});
  return tensor;
}

bool forward(const c10::OperatorHandle& op, c10::Stack& stack) {
  op.callBoxed(stack);
  const Tensor &output = stack[0].toTensor(), &workspace = stack[3].toTensor();
  stack[3] =
      c10::GradMode::is_enabled() ? reserve_with(workspace, kKeptPerOutput * output.nbytes()) : Tensor();
  return true;
}

// From the arguments of the backward pass, which has those of the forward pass in another order.
Tensor workspace_computed_again(const c10::Stack& backward) {
  static auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::mkldnn_rnn_layer", "");
  c10::Stack stack;
  for (size_t position : {0, 1, 2, 3, 4, 5, 6, 13, 20, 14, 15, 16, 17, 19, 21, 18})
    stack.push_back(backward[position]);
  c10::AutoGradMode keeps_workspace(true);
  op.callBoxed(stack);
  return stack[3].toTensor();
}

bool backward(const c10::OperatorHandle& op, c10::Stack& stack) {
  auto* reserve = stack.back().toTensor().storage().data_ptr().cast_context<Reserve>(Reserve::destroy);
  // A copy of the reserve, as after `save_on_cpu`, has no workspace.
  stack.back() = reserve ? reserve->workspace : workspace_computed_again(stack);
  op.callBoxed(stack);
  return true;
}

}  // namespace

Shortcut recurrent_shortcut(const std::string& name) {
  return name == "aten::mkldnn_rnn_layer"            ? forward
         : name == "aten::mkldnn_rnn_layer_backward" ? backward
                                                     : nullptr;
}

}  // namespace samedevice
