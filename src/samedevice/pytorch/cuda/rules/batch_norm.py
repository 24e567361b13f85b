"""Which of CUDA's two kernels takes a batch norm, and what each insists on."""

import torch
from torch import Tensor

from samedevice.pytorch.engine.dtype_groups import HALF_PRECISION_DTYPES, cpp_name
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import checks

_CUDNN_ARGUMENTS = ("input", "weight", "bias", "running_mean", "running_var")


def suits_cudnn(image: Tensor, weight: Tensor | None) -> bool:
    """As far as a backward pass can tell. The forward pass also wants a bias."""
    return (
        torch.backends.cudnn.enabled
        and weight is not None
        and image.dim() > 2
        and torch.bfloat16 not in (image.dtype, weight.dtype)
        and (image.dtype != torch.half or weight.dtype == torch.float)
    )


def uses_cudnn(call: Invocation) -> bool:
    """`F.batch_norm` and `F.instance_norm` come here by `native_batch_norm`, in place of cuDNN's operator."""
    return "legit" not in call.operator and call.bias is not None and suits_cudnn(call.input, call.weight)


@checks("native_batch_norm", when=lambda call: not call.tensors[0].plain)
def _check_dims(call: Invocation) -> None:
    if call.input.dim() > 5 and uses_cudnn(call):
        raise Refused(
            f"Expected 2 to 5 dimensions, but got {call.input.dim()}-dimensional tensor for argument #1 "
            "'input' (while checking arguments for cudnn_batch_norm)"
        )


def _is_mixed(call: OperatorCall) -> bool:
    return len({tensor.dtype for tensor in call.named(*_CUDNN_ARGUMENTS)}) > 1


@checks("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update", when=_is_mixed)
def _check_dtypes(call: Invocation) -> None:
    if uses_cudnn(call):
        if call.input.dtype != torch.half:
            _require_same_dtype(call, "input", "weight")
        for name in _CUDNN_ARGUMENTS[2:]:
            _require_same_dtype(call, "weight", name)
        return
    image, parameters = call.input, [each for each in (call.weight, call.bias) if each is not None]
    # For a tensor in any other layout, an elementwise kernel converts them.
    is_channels_last = image.dim() == 4 and image.is_contiguous(memory_format=torch.channels_last)
    if not (parameters and image.is_floating_point() and (image.is_contiguous() or is_channels_last)):
        return
    is_widened = image.dtype in HALF_PRECISION_DTYPES and parameters[0].dtype != image.dtype
    wanted = torch.float if is_widened else image.dtype
    for name in ("weight", "bias"):
        if (parameter := call.arguments[name]) is not None and parameter.dtype != wanted:
            raise Refused(
                f"Expected {name} to have type {cpp_name(wanted)} but got {cpp_name(parameter.dtype)}"
            )


def _require_same_dtype(call: Invocation, *names: str) -> None:
    first, second = (call.arguments[name] for name in names)
    if second is not None and first.dtype != second.dtype:
        one, other = (f"tensor for argument #{_CUDNN_ARGUMENTS.index(name) + 1} '{name}'" for name in names)
        types = " does not equal ".join(
            f"torch.cuda.{cpp_name(each.dtype)}Tensor" for each in (first, second)
        )
        raise Refused(
            f"Expected {one} to have the same type as {other}; but type {types} "
            "(while checking arguments for cudnn_batch_norm)"
        )
