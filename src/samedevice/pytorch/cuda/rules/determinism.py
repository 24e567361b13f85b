"""CUDA kernels that `torch.use_deterministic_algorithms(True)` forbids, although it allows the CPU's."""

import itertools
import os
import sys
import warnings
from collections.abc import Callable

import torch

from samedevice.pytorch import engine_errors, releases
from samedevice.pytorch.engine.dtype_groups import INTEGERS, MASKS
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused, family_of
from samedevice.pytorch.engine.stand_ins import within_cudnn
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import checks
from samedevice.runtime import stacks

_COMPLAINT = "does not have a deterministic implementation, but you set 'torch.use_deterministic_algorithms"
_ADVICE = (
    "file an issue at https://github.com/pytorch/pytorch/issues to help us prioritize adding "
    "deterministic support for this operation."
)
_WORKSPACES = (":4096:8", ":16:8")
_NEEDS_WORKSPACE = (
    "Deterministic behavior was enabled with either `torch.use_deterministic_algorithms(True)` or "
    "`at::Context::setDeterministicAlgorithms(true)`, but this operation is not deterministic because it "
    "uses CuBLAS and you have CUDA >= 10.2. To enable deterministic behavior in this case, you must set an "
    "environment variable before running your PyTorch application: CUBLAS_WORKSPACE_CONFIG=:4096:8 or "
    "CUBLAS_WORKSPACE_CONFIG=:16:8. For more information, go to "
    "https://docs.nvidia.com/cuda/cublas/index.html#results-reproducibility"
)
_NO_REDUCTION, _LARGEST_IN_BAG, _BILINEAR, _ZEROS = 0, 2, 0, 0  # as the schemas number these options

# Family: the name that CUDA's kernel gives itself.
_ALWAYS = {
    "_adaptive_avg_pool2d_backward": "adaptive_avg_pool2d_backward_cuda",
    "_adaptive_avg_pool3d_backward": "adaptive_avg_pool3d_backward_cuda",
    "adaptive_max_pool2d_backward": "adaptive_max_pool2d_backward_cuda",
    "avg_pool3d_backward": "avg_pool3d_backward_cuda",
    "fractional_max_pool2d_backward": "fractional_max_pool2d_backward_cuda",
    "fractional_max_pool3d_backward": "fractional_max_pool3d_backward_cuda",
    "grid_sampler_3d_backward": "grid_sampler_3d_backward_cuda",
    "max_pool3d_with_indices_backward": "max_pool3d_with_indices_backward_cuda",
    "reflection_pad1d_backward": "reflection_pad1d_backward_out_cuda",
    "reflection_pad3d_backward": "reflection_pad3d_backward_out_cuda",
    **{f"replication_pad{rank}d_backward": f"replication_pad{rank}d_backward_cuda" for rank in (1, 2, 3)},
    "upsample_linear1d_backward": "upsample_linear1d_backward_out_cuda",
    "upsample_bilinear2d_backward": "upsample_bilinear2d_backward_out_cuda",
    "upsample_bicubic2d_backward": "upsample_bicubic2d_backward_out_cuda",
    "upsample_trilinear3d_backward": "upsample_trilinear3d_backward_out_cuda",
    "_upsample_bilinear2d_aa_backward": "upsample_bilinear2d_aa_backward_out_cuda",
    "_upsample_bicubic2d_aa_backward": "upsample_bicubic2d_aa_backward_out_cuda",
    "_ctc_loss_backward": "ctc_loss_backward_gpu",
    "index_reduce": "index_reduce_cuda",
    **releases.FORMERLY_NONDETERMINISTIC,
}


def _grid_sampler(call: Invocation) -> str | None:
    is_cudnns = (
        torch.backends.cudnn.enabled
        and (call.interpolation_mode, call.padding_mode, call.align_corners) == (_BILINEAR, _ZEROS, True)
        and call.input.dtype != torch.bfloat16
        and call.input.size(1) <= 1024
    )
    if not is_cudnns:
        return "grid_sampler_2d_backward_cuda"
    return "cudnn_grid_sampler_backward" if releases.FORBIDS_CUDNN_GRID_SAMPLER else None


def _histogram(call: Invocation) -> str | None:
    if not releases.INTEGER_HISTOGRAM_IS_DETERMINISTIC:
        return "_histc_cuda"
    return "_histc_cuda with floating point input" if call.self.is_floating_point() else None


def _scatter(call: Invocation) -> str | None:
    if "src" not in call.arguments or not call.index.numel():
        return None
    is_exact = not (call.self.is_floating_point() or call.self.is_complex())
    reduce = call.arguments.get("reduce")
    is_refused = reduce == "multiply" or (
        reduce == "add" and is_exact and releases.FORBIDS_SCATTER_OF_INTEGER_SUMS
    )
    return "scatter_reduce_cuda_kernel" if is_refused else None


# Family: the same, for a kernel that is deterministic for some arguments.
_DEPENDING: dict[str, Callable[[Invocation], str | bool | None]] = {
    "grid_sampler_2d_backward": _grid_sampler,
    "histc": _histogram,
    "scatter": _scatter,
    **dict.fromkeys(
        ("median", "nanmedian"),
        lambda call: "keepdim" in call.arguments and "median CUDA with indices output",
    ),
    "put": lambda call: call.accumulate and "put_",
    "scatter_reduce": lambda call: call.reduce == "prod" and "scatter_reduce_cuda_prod_",
    "bincount": lambda call: call.weights is not None and "_bincount_cuda",
    "nll_loss2d_forward": lambda call: (
        call.reduction != _NO_REDUCTION and "nll_loss2d_forward_out_cuda_template"
    ),
    **dict.fromkeys(
        ("_embedding_bag_backward", "_embedding_bag_dense_backward"),
        lambda call: call.mode == _LARGEST_IN_BAG and "embedding_bag_backward_cuda_max",
    ),
}


def _is_demanded(call: OperatorCall) -> bool:
    return torch.are_deterministic_algorithms_enabled() and not call.tensors[0].empty


def check(call: OperatorCall) -> None:
    """The deterministic forms of these kernels index their tensor, and so need it to have a dimension."""
    sorts = call.family in ("scatter_add", "index_add", "index_copy") or (
        call.family in ("scatter", "scatter_reduce")
        and call.options.get("reduce", "sum") in ("add", "sum", "mean")
    )
    if sorts and _is_demanded(call) and call.tensors[0].zero_dim and call.named("src", "source"):
        raise Refused("too many indices for tensor of dimension 0 (got 1)", IndexError)


def _is_exact_sum(call: OperatorCall) -> bool:
    return call.family == "cumsum" and call.tensors[0].dtype in INTEGERS | MASKS


@checks(*_ALWAYS, *_DEPENDING, when=lambda call: _is_demanded(call) and not _is_exact_sum(call))
def _check_kernel(call: Invocation) -> None:
    family = family_of(call.operator)
    kernel = _ALWAYS.get(family) or _DEPENDING[family](call)
    if kernel:
        _object(
            f"{kernel} {_COMPLAINT}(True)'. You can turn off determinism just for this operation, "
            "or you can use the 'warn_only=True' option, if that's acceptable for your application. "
            f"You can also {_ADVICE}",
            warning=f"{kernel} {_COMPLAINT}(True, warn_only=True)'. You can {_ADVICE}",
        )


def _object(error: str, warning: str) -> None:
    if torch.is_deterministic_algorithms_warn_only_enabled():
        our_frames = itertools.takewhile(stacks.is_ours, stacks.outwards(sys._getframe()))
        warnings.warn(warning, stacklevel=len(list(our_frames)) + 1)
    else:
        engine_errors.refuse_unless_waived(RuntimeError(error))


def _may_need_workspace(call: OperatorCall) -> bool:
    return releases.CUBLAS_NEEDS_WORKSPACE_CONFIG and _is_demanded(call)


@checks("mm", "addmm", "bmm", "baddbmm", "addbmm", "addmv", when=_may_need_workspace)
def _check_cublas(call: Invocation) -> None:
    # A product with a bias vector goes to cuBLASLt, which needs no setting.
    if family_of(call.operator) == "addmm" and call.self.dim() == 1 and min(call.mat2.shape) > 1:
        return
    if os.environ.get("CUBLAS_WORKSPACE_CONFIG") not in _WORKSPACES and not within_cudnn.is_running():
        _object(_NEEDS_WORKSPACE, warning=_NEEDS_WORKSPACE)
