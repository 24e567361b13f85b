"""CUDA kernels that `torch.use_deterministic_algorithms(True)` forbids, although it allows the CPU's."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch import engine_errors
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused
from samedevice.pytorch.engine.stand_ins.registry import as_operator, overload

_COMPLAINT = "does not have a deterministic implementation, but you set 'torch.use_deterministic_algorithms"
_ADVICE = (
    "file an issue at https://github.com/pytorch/pytorch/issues to help us prioritize adding "
    "deterministic support for this operation."
)

# Family: the name that CUDA's kernel gives itself.
_NONDETERMINISTIC = {
    "_adaptive_avg_pool2d_backward": "adaptive_avg_pool2d_backward_cuda",
    "_adaptive_avg_pool3d_backward": "adaptive_avg_pool3d_backward_cuda",
    "adaptive_max_pool2d_backward": "adaptive_max_pool2d_backward_cuda",
    "avg_pool3d_backward": "avg_pool3d_backward_cuda",
    "fractional_max_pool2d_backward": "fractional_max_pool2d_backward_cuda",
    "fractional_max_pool3d_backward": "fractional_max_pool3d_backward_cuda",
    "grid_sampler_2d_backward": "grid_sampler_2d_backward_cuda",
    "grid_sampler_3d_backward": "grid_sampler_3d_backward_cuda",
    "reflection_pad1d_backward": "reflection_pad1d_backward_out_cuda",
    "reflection_pad3d_backward": "reflection_pad3d_backward_out_cuda",
    "upsample_linear1d_backward": "upsample_linear1d_backward_out_cuda",
    "upsample_bicubic2d_backward": "upsample_bicubic2d_backward_out_cuda",
    "_upsample_bilinear2d_aa_backward": "upsample_bilinear2d_aa_backward_out_cuda",
    "_ctc_loss_backward": "ctc_loss_backward_gpu",
    "index_reduce": "index_reduce_cuda",
}


def _kernel(call: OperatorCall) -> str | None:
    if call.family in ("median", "nanmedian") and "keepdim" in call.options:
        return "median CUDA with indices output"
    if call.family == "put" and call.options.get("accumulate"):
        return "put_"
    if call.family == "scatter_reduce" and call.options.get("reduce") == "prod":
        return "scatter_reduce_cuda_prod_"
    if call.family == "bincount" and call.named("weights"):
        return "_bincount_cuda"
    return _NONDETERMINISTIC.get(call.family)


def check(call: OperatorCall) -> str | None:
    """Refuse, or warn of, a call that has no deterministic kernel, if the program has asked for those.

    If the refusal may be waived, this returns a stand-in that asks at each call.
    """
    kernel = _kernel(call)
    if not kernel or not torch.are_deterministic_algorithms_enabled():
        return None
    if torch.is_deterministic_algorithms_warn_only_enabled():
        warnings.warn(f"{kernel} {_COMPLAINT}(True, warn_only=True)'. You can {_ADVICE}", stacklevel=4)
        return None
    message = (
        f"{kernel} {_COMPLAINT}(True)'. You can turn off determinism just for this operation, "
        "or you can use the 'warn_only=True' option, if that's acceptable for your application. "
        f"You can also {_ADVICE}"
    )
    if not engine_errors.waivers:
        raise Refused(message)
    return as_operator(call.operator, _refusing(call.operator, message))


@functools.cache
def _refusing(operator: str, message: str) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        engine_errors.refuse_unless_waived(RuntimeError(message))
        return overload(operator)(*args, **kwargs)

    return stand_in
