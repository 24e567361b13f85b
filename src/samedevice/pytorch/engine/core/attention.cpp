// scaled_dot_product_attention picks its kernel through a stub, not through the dispatcher.
#include <ATen/native/DispatchStub.h>

#include "core.h"

#if __has_include(<ATen/native/transformers/attention.h>)
#include <ATen/native/transformers/attention.h>
#else
namespace at::native {
using fused_sdp_choice_fn = int64_t (*)(const Tensor&, const Tensor&, const Tensor&,
                                        const std::optional<Tensor>&,
#if TORCH_RELEASE >= 205
                                        double, bool, std::optional<double>, bool);
#else
                                        double, bool, std::optional<double>);
#endif
DECLARE_DISPATCH(fused_sdp_choice_fn, _fused_sdp_choice_stub);
}  // namespace at::native
#endif

namespace samedevice {
namespace {

template <class Signature>
struct AttentionChoice;

template <class... Parameters>
struct AttentionChoice<int64_t (*)(Parameters...)> {
  static int64_t choose(Parameters... parameters) {
    static auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::_fused_sdp_choice", "");
    c10::Stack stack{IValue(parameters)...};
    op.redispatchBoxed(DispatchKeySet(DispatchKey::CUDA), &stack);
    return stack[0].toInt();
  }
};

Bindings attention_bindings([](py::module_& module) {
  module.def("route_attention_choice", [] {
    at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(
        AttentionChoice<at::native::fused_sdp_choice_fn>::choose);
  });
});

}  // namespace
}  // namespace samedevice
