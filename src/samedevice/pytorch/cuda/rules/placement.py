"""Where each operator's tensors may be.

An operator first makes torchgen's generated check, if the installed torch gives it one. Then come its
steps below, or by default TensorIterator's check. Whatever is left must be on one device.
"""

from samedevice.pytorch import releases
from samedevice.pytorch.engine import combinators
from samedevice.pytorch.engine.combinators import (
    PlacementStep,
    beside,
    excused,
    iterator,
    on_cpu,
    only_checking,
    outputs_beside,
    refused,
    scalar_anywhere,
    scalar_on_cpu,
)
from samedevice.pytorch.engine.dtype_groups import COMPLEX
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused

# Elementwise operators that take one 0-dim CPU tensor as an input. The rest, such as `clamp`, do not.
_TAKE_A_CPU_SCALAR = """
    add sub rsub mul div floor_divide remainder fmod pow atan2 copysign hypot heaviside ldexp xlogy
    eq ne lt le gt ge maximum minimum fmax fmin
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift __lshift__ __rshift__
    special_xlog1py special_zeta special_hermite_polynomial_h special_hermite_polynomial_he
    special_laguerre_polynomial_l special_legendre_polynomial_p
    special_chebyshev_polynomial_t special_chebyshev_polynomial_u
    special_chebyshev_polynomial_v special_chebyshev_polynomial_w
    special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u
    special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w
    threshold_backward sigmoid_backward tanh_backward logit_backward
"""

# Their outputs are made beside `self`, and no iterator sees the two together.
_PLACED_BY_SELF = "all any amax amin aminmax argmax argmin cumprod cumsum max min mean prod sum norm renorm"

_INDICES = "indices should be either on cpu or on the same device as the indexed tensor ({anchor})"
_MASK = "expected self and mask to be on the same device, but got mask on {stray} and self on {anchor}"
_ADAM = "params, grads, exp_avgs, and exp_avg_sqs must have same dtype, device, and layout"
_SORTER = (
    "torch.searchsorted(): sorter and boundary tensors should have same device type, but got sorter tensor "
    "device type {stray} and input value tensor device type {anchor}"
)
_JITERATOR = (
    "iter.device(arg).is_cuda() INTERNAL ASSERT FAILED, please report a bug to PyTorch. "
    "argument 2: expected a CUDA device but found cpu"
)
_ADDCMUL_SELF = "CPU Scalar support for self argument is not supported when calling addcmul on CUDA tensors."
_ADDCMUL_FIRST = (
    "CPU Scalar support for tensor1 argument is not supported when calling addcmul on CUDA tensors. "
    "However, CPU Scalar support for tensor2 is supported, please swap your tensor1 and tensor2 terms."
)


def _convolution(call: OperatorCall) -> OperatorCall:
    """cuDNN's order of checks: types, which tell CPU from GPU, then the kernel's own, then the bias."""
    (image,) = call.named("input")
    for tensor in call.named("weight", "bias"):
        if tensor.legacy_type != image.legacy_type:
            types = f"Input type ({image.legacy_type}) and {tensor.name} type ({tensor.legacy_type})"
            raise Refused(f"{types} should be the same")
    kernel = "cudnn_convolution_transpose" if call.options.get("transposed") else "cudnn_convolution"
    return iterator()(combinators.generated(f"wrapper_CUDA__{kernel} input weight")(call))


def _other_follows(call: OperatorCall) -> OperatorCall:
    """A scalar `other` is copied to the GPU of the tensors before it."""
    return (
        scalar_anywhere("other")(call)
        if any(tensor.on_gpu for tensor in call.named("condition", "self"))
        else call
    )


def _logical(call: OperatorCall) -> OperatorCall:
    """For complex numbers the kernel is compiled at run time, and takes a CPU scalar only on the left."""
    if any(tensor.dtype in COMPLEX for tensor in call.tensors):
        refused("other", lambda tensor: tensor.cpu_scalar, _JITERATOR)(call)
    return iterator(cpu_scalar=True)(call)


def _assigned_values(call: OperatorCall) -> OperatorCall:
    if call.options.get("accumulate") and call.tensors[0].on_gpu:
        beside("self", "values", "expected device {anchor} but got device {stray} for value tensor")(call)
    return iterator()(call)


# By overload, or else by family.
_STEPS: dict[str, list[PlacementStep]] = {
    **{name: [iterator(cpu_scalar=True)] for name in _TAKE_A_CPU_SCALAR.split()},
    **{name: [outputs_beside("self")] for name in _PLACED_BY_SELF.split()},
    **{
        name: [beside("self", "out", combinators.expected("self.device() == out.device()"))]
        for name in ("max.unary_out", "min.unary_out")
    },
    **{name: [_logical] for name in ("logical_and", "logical_or", "logical_xor")},
    "rsub.Tensor": [iterator("other", "self", cpu_scalar=True)],
    "pow.Tensor_Scalar": [iterator()],
    "pow.Tensor_Scalar_out": [iterator()],
    "addcmul": [
        only_checking(iterator(cpu_scalar=True)),
        refused("self", lambda tensor: tensor.cpu_scalar, _ADDCMUL_SELF),
        refused("tensor1", lambda tensor: tensor.cpu_scalar, _ADDCMUL_FIRST),
        scalar_on_cpu("tensor2"),
    ]
    if releases.ADDCMUL_TAKES_CPU_SCALAR
    else [iterator()],
    "lerp": [scalar_on_cpu("weight"), iterator()] if releases.LERP_TAKES_CPU_SCALAR else [iterator()],
    # The kernel runs on `self`'s GPU, even when a scalar `self` has been copied to another.
    "where": [scalar_on_cpu("condition", "self", "other"), _other_follows, iterator()],
    "copy": [excused("src")],
    "copy_sparse_to_sparse": [excused("src")],
    "fill": [scalar_anywhere("value")],
    "index_fill": [scalar_anywhere("value"), iterator()],
    "masked_fill": [
        refused(
            "self", lambda tensor: not tensor.on_gpu, "masked_fill_: Expected inputs to be on same device"
        ),
        scalar_anywhere("value"),
        beside("self", "mask", _MASK),
    ],
    "masked_fill_.Scalar": [beside("self", "mask", _MASK)],
    "index": [on_cpu("indices"), beside("self", "indices", _INDICES), outputs_beside("self")],
    "_index_put_impl": [excused("indices"), scalar_anywhere("values"), _assigned_values],
    "searchsorted": [beside("sorted_sequence", "sorter", _SORTER)],
    "segment_reduce": [
        beside("data", name, combinators.expected(f"data.get_device() == {name}_value.get_device()"))
        for name in ("lengths", "offsets")
    ],
    "bernoulli": [on_cpu("p")],
    "bernoulli.out": [
        lambda call: call if all(tensor.on_gpu for tensor in call.tensors) else excused("self")(call)
    ],
    **{name: [excused("input_lengths", "target_lengths")] for name in ("_ctc_loss", "_ctc_loss_backward")},
    "_cudnn_ctc_loss": [excused("targets", "input_lengths", "target_lengths")],
    "_nested_from_padded": [on_cpu("cpu_nested_shape_example")],
    "_convolution": [_convolution],
    "_scaled_dot_product_efficient_attention_backward": [excused("philox_seed", "philox_offset")],
    **{
        name: [scalar_on_cpu("lr"), beside("self", "grads exp_avgs exp_avg_sqs", _ADAM)]
        for name in ("_fused_adam", "_fused_adamw")
    },
    **{name: [scalar_on_cpu("lr"), iterator()] for name in ("_fused_sgd", "_fused_adagrad")},
}


def check(call: OperatorCall, generated_check: str) -> OperatorCall:
    """Refuse the call as CUDA would, or return it with only the tensors that decide where it runs."""
    if generated_check:
        combinators.generated(generated_check)(call)
    if not call.operator.startswith(("aten::", "torchvision::")):
        return iterator()(combinators.without_numbers_from_cpu(call))
    steps = _STEPS.get(call.name, _STEPS.get(call.family))
    if steps is None:
        call = call.without([tensor for tensor in call.tensors if tensor.python_number])
        steps = [iterator()]
    for step in steps:
        call = step(call)
    return combinators.unchecked(call)
