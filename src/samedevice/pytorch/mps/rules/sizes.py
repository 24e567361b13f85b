"""Sizes and options that MPS's kernels lack."""

from collections.abc import Sequence

from samedevice.pytorch import releases
from samedevice.pytorch.engine.dtype_groups import HALF_PRECISION
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import checks

_MPS = ("MPS",)
_BICUBIC, _BORDER = 2, 1  # as `grid_sample` numbers its modes and its paddings
_NOT_DIVISIBLE = (
    " Non-divisible input sizes are not implemented on MPS device yet. For now, you can manually transfer "
    "tensor to cpu in this case. Please refer to [this issue](https://github.com/pytorch/pytorch/issues/96056)"
)


@checks("_adaptive_avg_pool2d", "adaptive_avg_pool2d", keys=_MPS)
def _check_adaptive_pooling(call: Invocation) -> None:
    """It is made of plain pooling, whose windows are all alike."""
    given, wanted = call.self.shape[-2:], call.output_size
    if len(given) != 2 or len(wanted) != 2 or 0 in (*given, *wanted):
        return
    shrinks = [size >= goal for size, goal in zip(given, wanted, strict=True)]
    grows = [size <= goal for size, goal in zip(given, wanted, strict=True)]
    if not (all(shrinks) or all(grows)):
        raise Refused(
            "Adaptive pool MPS: Input height and width must both be greater than, or equal to, or lesser "
            "than output height and width"
        )
    if all(shrinks) and not _divides(wanted, given):
        raise Refused("Adaptive pool MPS: input sizes must be divisible by output sizes." + _NOT_DIVISIBLE)
    if not all(shrinks) and not _divides(given, wanted):
        raise Refused("Adaptive pool MPS: output sizes must be divisible by input sizes." + _NOT_DIVISIBLE)


def _divides(parts: Sequence[int], wholes: Sequence[int]) -> bool:
    return all(whole % part == 0 for part, whole in zip(parts, wholes, strict=True))


@checks("grid_sampler_2d", "grid_sampler_3d", keys=_MPS)
def _check_sampling(call: Invocation) -> None:
    is_volume = "3d" in call.operator
    if call.interpolation_mode == _BICUBIC and (is_volume or not releases.MPS_SAMPLES_IN_ANY_MODE):
        raise Refused("MPS: Unsupported Bicubic interpolation")
    if call.padding_mode == _BORDER and not (is_volume or releases.MPS_SAMPLES_IN_ANY_MODE):
        raise Refused("MPS: Unsupported Border padding mode")


def _is_lacked_in_three_dimensions(call: OperatorCall) -> bool:
    has_dtype = releases.MPS_TRANSPOSES_VOLUMES and call.tensors[0].dtype not in HALF_PRECISION
    return bool(call.options.get("transposed")) and not has_dtype


@checks("_convolution", keys=_MPS, when=_is_lacked_in_three_dimensions)
def _check_transposed_convolution(call: Invocation) -> None:
    if call.input.dim() == 5:
        dtypes = " with BF16 or FP16 types" if releases.MPS_TRANSPOSES_VOLUMES else ""
        raise Refused(f"ConvTranspose 3D{dtypes} is not supported on MPS")
