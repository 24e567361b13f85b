"""CUDA's fused RMS norm, and the pieces of SyncBatchNorm."""

import torch
from torch import Tensor

from samedevice.pytorch.engine.stand_ins.registry import stands_in_for


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float))


@stands_in_for("_fused_rms_norm")
def _rms_norm(
    tensor: Tensor, shape: list[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    wide = _wide(tensor)
    mean_square = wide.square().mean(list(range(-len(shape), 0)), keepdim=True)
    scale = mean_square.add_(torch.finfo(wide.dtype).eps if eps is None else eps).rsqrt_()
    result = wide * scale if weight is None else wide * scale * weight
    return result.to(tensor.dtype).contiguous(), scale


@stands_in_for("_fused_rms_norm_backward")
def _rms_norm_backward(
    grad: Tensor, tensor: Tensor, shape: list[int], scale: Tensor, weight: Tensor | None, wanted: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    normalized = _wide(tensor) * scale
    weighted = _wide(grad) if weight is None else _wide(grad) * weight
    along = (weighted * normalized).mean(list(range(-len(shape), 0)), keepdim=True)
    grad_input = ((weighted - normalized * along) * scale).to(tensor.dtype) if wanted[0] else None
    if weight is None or not wanted[1]:
        return grad_input, None
    return grad_input, (grad * normalized).sum_to_size(weight.shape).to(weight.dtype)


def _other_dims(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.dim() - 2))


@stands_in_for("batch_norm_stats")
def _statistics(tensor: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(tensor), _other_dims(tensor), correction=0)
    return mean, (variance + eps).rsqrt()


@stands_in_for("batch_norm_gather_stats", "batch_norm_gather_stats_with_counts")
def _gather_statistics(
    _tensor: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    sizes = torch.as_tensor(counts, dtype=means.dtype, device="cpu").expand(len(means)).unsqueeze(1)
    total = sizes.sum()
    mean = (means * sizes).sum(0) / total
    variances = torch.where(sizes > 0, inverse_deviations.pow(-2) - eps, 0)
    variance = ((variances + (means - mean).square()) * sizes).sum(0) / total
    for running, latest in ((running_mean, mean), (running_variance, variance * total / (total - 1))):
        if running is not None:
            running.lerp_(latest.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


@stands_in_for("batch_norm_elemt", "batch_norm_elemt.out")
def _normalize(
    tensor: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse_deviation: Tensor,
    _eps: float,
    out: Tensor | None = None,
) -> Tensor:
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    result = (tensor - _per_channel(mean, tensor)) * _per_channel(scale, tensor)
    if bias is not None:
        result += _per_channel(bias, tensor)
    return result.to(tensor.dtype) if out is None else out.resize_(result.shape).copy_(result)


@stands_in_for("batch_norm_backward_reduce")
def _backward_sums(
    grad: Tensor,
    tensor: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    *wanted: bool,
) -> tuple[Tensor | None, ...]:
    plain = _wide(grad).sum(_other_dims(tensor))
    centred = (grad * (tensor - _per_channel(mean, tensor))).sum(_other_dims(tensor))
    dtype = mean.dtype if weight is None else weight.dtype
    return (
        plain if wanted[0] else None,
        centred if wanted[0] else None,
        (centred * inverse_deviation).to(dtype) if wanted[1] else None,
        plain.to(dtype, copy=True) if wanted[2] else None,
    )


@stands_in_for("batch_norm_backward_elemt")
def _backward_input(
    grad: Tensor,
    tensor: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    plain_sum: Tensor,
    centred_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    slope = _per_channel(inverse_deviation.square() * centred_sum / total, tensor)
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    centred_grad = (
        grad - _per_channel(plain_sum / total, tensor) - (tensor - _per_channel(mean, tensor)) * slope
    )
    return (centred_grad * _per_channel(scale, tensor)).to(tensor.dtype)
