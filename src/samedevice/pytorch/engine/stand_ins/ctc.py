"""cuDNN's CTC loss. Unlike PyTorch's own kernel it is deterministic, but it takes few calls."""

from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch import releases
from samedevice.pytorch.engine.stand_ins.registry import stands_in_for

_LONGEST_TARGET = 255


def _suits_cudnn(scores: Tensor, targets: Tensor, blank: int) -> bool:
    return (
        torch.backends.cudnn.enabled
        and blank == 0
        and (scores.is_cuda, scores.dim(), scores.dtype) == (True, 3, torch.float)
        and (targets.dim(), targets.dtype) == (1, torch.int)
        and targets.is_contiguous()
    )


def _fit(steps: list[int], lengths: list[int]) -> bool:
    return all(length <= min(count, _LONGEST_TARGET) for count, length in zip(steps, lengths, strict=False))


@stands_in_for("_use_cudnn_ctc_loss")
def _takes_lists(scores: Tensor, targets: Tensor, steps: list[int], lengths: list[int], blank: int) -> bool:
    return (
        _suits_cudnn(scores, targets, blank)
        and targets.is_cpu
        and all(count == scores.size(0) for count in steps)
        and _fit(steps, lengths)
    )


@stands_in_for("_use_cudnn_ctc_loss.Tensor")
def _takes_tensors(scores: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor, blank: int) -> bool:
    if not releases.CUDNN_CTC_TAKES_TENSORS or any(
        type(each) is not Tensor for each in (scores, steps, lengths)
    ):
        return False
    return (
        _suits_cudnn(scores, targets, blank)
        and steps.dtype == lengths.dtype == torch.int
        and _fit(_as_list(steps), _as_list(lengths))
    )


def _as_list(lengths: Tensor | list[int]) -> list[int]:
    return lengths.flatten().tolist() if isinstance(lengths, Tensor) else lengths


@stands_in_for("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor")
def _is_on_amd(*_: Any) -> bool:
    return False


@stands_in_for("_cudnn_ctc_loss", "_cudnn_ctc_loss.Tensor")
def _loss(scores: Tensor, targets: Tensor, steps: Any, lengths: Any, blank: int, *_options: bool) -> Any:
    """The losses, and their gradient. A target that cannot be reached has a loss of zero."""
    arguments = scores, targets, _as_list(steps), _as_list(lengths)
    losses, alphas = torch._ctc_loss(*arguments, blank, True)
    gradient = torch.ops.aten._ctc_loss_backward(
        torch.ones_like(losses), *arguments, losses, alphas, blank, True
    )
    return losses.masked_fill(losses.isinf(), 0), gradient
