"""Where each operator's tensors may be.

An operator first makes torchgen's generated check, if the installed torch gives it one. Then come its
steps below, or by default TensorIterator's check. Whatever is left must be on one device.
"""

from samedevice.pytorch.rules import checks
from samedevice.pytorch.rules.call import Call, Refusal
from samedevice.pytorch.rules.checks import (
    Step,
    beside,
    excused,
    iterator,
    outputs_beside,
    refused,
    scalar_anywhere,
    scalar_on_cpu,
)

# Elementwise operators that take one 0-dim CPU tensor as an input. The rest, such as `clamp`, do not.
_TAKE_A_CPU_SCALAR = """
    add sub rsub mul div floor_divide remainder fmod pow atan2 copysign hypot heaviside ldexp xlogy
    eq ne lt le gt ge maximum minimum fmax fmin logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift __lshift__ __rshift__
    special_xlog1py special_zeta special_hermite_polynomial_h special_hermite_polynomial_he
    special_laguerre_polynomial_l special_legendre_polynomial_p
    special_chebyshev_polynomial_t special_chebyshev_polynomial_u
    special_chebyshev_polynomial_v special_chebyshev_polynomial_w
    special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u
    special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w
    threshold_backward sigmoid_backward tanh_backward logit_backward
"""

_REDUCTIONS = "all any amax amin aminmax argmax argmin cumprod cumsum max min mean prod sum norm"

_INDICES = "indices should be either on cpu or on the same device as the indexed tensor ({anchor})"
_MASK = "expected self and mask to be on the same device, but got mask on {stray} and self on {anchor}"
_VALUES = "expected device {anchor} but got device {stray} for value tensor"
_ADDCMUL_SELF = "CPU Scalar support for self argument is not supported when calling addcmul on CUDA tensors."
_ADDCMUL_FIRST = (
    "CPU Scalar support for tensor1 argument is not supported when calling addcmul on CUDA tensors. "
    "However, CPU Scalar support for tensor2 is supported, please swap your tensor1 and tensor2 terms."
)


def _convolution(call: Call) -> Call:
    """cuDNN's order of checks: types, which tell CPU from GPU, then the kernel's own, then the bias."""
    (image,) = call.named("input")
    for tensor in call.named("weight", "bias"):
        if tensor.legacy_type != image.legacy_type:
            message = f"Input type ({image.legacy_type}) and {tensor.name} type ({tensor.legacy_type}) should be the same"
            if not image.on_gpu:
                message += f" or input should be a MKLDNN tensor and {tensor.name} is a dense tensor"
            raise Refusal(message)
    checks.generated("wrapper_CUDA__cudnn_convolution input weight")(call)
    return iterator()(call)


def _reduction(call: Call) -> Call:
    return outputs_beside("self")(call)


# By overload, or else by family.
_STEPS: dict[str, list[Step]] = {
    **{name: [iterator(cpu_scalar=True)] for name in _TAKE_A_CPU_SCALAR.split()},
    **{name: [_reduction] for name in _REDUCTIONS.split()},
    "addcmul": [
        lambda call: (iterator(cpu_scalar=True)(call), call)[1],
        refused("self", lambda t: t.cpu_scalar, _ADDCMUL_SELF),
        refused("tensor1", lambda t: t.cpu_scalar, _ADDCMUL_FIRST),
        scalar_on_cpu("tensor2"),
    ],
    "lerp": [scalar_on_cpu("weight"), iterator()],
    "where": [scalar_on_cpu("condition", "self", "other"), iterator()],
    "copy": [excused("src")],
    "fill": [scalar_anywhere("value")],
    "index_fill": [scalar_anywhere("value"), iterator()],
    "masked_fill": [
        refused("self", lambda t: not t.on_gpu, "masked_fill_: Expected inputs to be on same device"),
        scalar_anywhere("value"),
        beside("self", "mask", _MASK),
    ],
    "masked_fill_.Scalar": [beside("self", "mask", _MASK)],
    "index": [
        excused("indices", when=lambda t: not t.on_gpu),
        beside("self", "indices", _INDICES),
        _reduction,
    ],
    "_index_put_impl": [excused("indices"), scalar_anywhere("values"), beside("self", "values", _VALUES)],
    "bernoulli": [excused("p", when=lambda t: not t.on_gpu)],
    "bernoulli.out": [excused("self", when=lambda t: not t.on_gpu)],
    "_ctc_loss": [excused("input_lengths", "target_lengths")],
    "_ctc_loss_backward": [excused("input_lengths", "target_lengths")],
    "_use_cudnn_ctc_loss": [excused("targets", "input_lengths", "target_lengths")],
    "_use_miopen_ctc_loss": [excused("targets", "input_lengths", "target_lengths")],
    "convolution": [_convolution],
    "_convolution": [_convolution],
    "_fused_sdp_choice": [excused("attn_mask", "key", "value")],
    "_scaled_dot_product_efficient_attention_backward": [excused("philox_seed", "philox_offset")],
    **{
        name: [scalar_on_cpu("lr"), iterator()]
        for name in ("_fused_adam", "_fused_adamw", "_fused_sgd", "_fused_adagrad")
    },
}


def check(call: Call, generated_check: str) -> Call:
    """Refuse the call as CUDA would, or return it with only the tensors that decide where it runs."""
    if generated_check:
        checks.generated(generated_check)(call)
    steps = _STEPS.get(call.name, _STEPS.get(call.family))
    if steps is None:
        call = call.without([tensor for tensor in call.tensors if tensor.python_number])
        steps = [iterator()]
    for step in steps:
        call = step(call)
    return checks.unchecked(call)
