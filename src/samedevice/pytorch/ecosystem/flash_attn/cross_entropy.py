"""flash-attn's cross entropy. It is fused, since programs choose it to do without float32 logits."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.fused import operators, refusing
from samedevice.pytorch.objections import Ground, Objection
from samedevice.runtime import limits

__all__ = ["CrossEntropyLoss", "cross_entropy_loss"]

_CALL_SCHEMA = "Tensor logits, Tensor labels, float smoothing, float scale, float z_scale, int ignored"


class _Call(NamedTuple):
    logits: Tensor
    labels: Tensor
    smoothing: float
    scale: float
    z_scale: float  # of the squared log-sum-exp, which is added to the loss
    ignored: int

    def scores(self) -> Tensor:
        return self.logits.float() * self.scale

    def targets(self) -> Tensor:
        """The wanted distribution. A label out of range adds nothing to it, as in the real kernel."""
        classes = self.logits.size(1)
        columns = self.labels.long().unsqueeze(1)
        share = ((columns >= 0) & (columns < classes)) * (1.0 - self.smoothing)
        even = torch.zeros_like(self.logits, dtype=torch.float32) + self.smoothing / classes
        return even.scatter_add_(1, columns.clamp(0, classes - 1), share)


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[Tensor, Tensor]:
    if process_group is not None and torch.distributed.get_world_size(process_group) > 1:
        raise limits.cannot_simulate("flash-attn's cross entropy over a vocabulary that is split among ranks")
    given = {"logits": logits, "labels": labels}
    refusing.refuse("cross_entropy_loss", given, _kernel_objections(given))
    home = refusing.home_of(logits, labels)
    numbers = float(label_smoothing), float(logit_scale), float(lse_square_scale), ignore_index
    return _CrossEntropy.apply(logits.to(home), labels.to(home), *numbers)


def _kernel_objections(given: refusing.Arguments) -> Iterator[Objection]:
    if given["logits"].dim() != 2 or given["labels"].shape != given["logits"].shape[:1]:
        gist = "it takes logits of two dimensions, and one label for each row"
        yield Objection(Ground.NONSENSE, ("labels", "logits"), "", AssertionError, gist)
    yield from refusing.beyond_triton(given, {"logits": 0, "labels": 4})


class CrossEntropyLoss(torch.nn.Module):
    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        logit_scale: float = 1.0,
        lse_square_scale: float = 0.0,
        inplace_backward: bool = False,
        process_group: Any = None,
        return_z_loss: bool = False,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "none", "sum"):
            raise NotImplementedError("Only support reduction = 'mean' or 'none' or 'sum'")
        self.ignore_index, self.reduction, self.label_smoothing = ignore_index, reduction, label_smoothing
        self.logit_scale, self.lse_square_scale = logit_scale, lse_square_scale
        self.inplace_backward, self.process_group = inplace_backward, process_group
        self.return_z_loss = return_z_loss

    def forward(self, input: Tensor, target: Tensor, precomputed_lse: Tensor | None = None) -> Any:
        given = {"input": input, "target": target}
        for name in given:
            found = refusing.off_gpu(given, name, "Only support CUDA tensors", AssertionError)
            refusing.refuse("CrossEntropyLoss", given, found)
        home = refusing.home_of(input, target)
        target = target.to(home)
        numbers = self.label_smoothing, self.logit_scale, self.lse_square_scale, self.ignore_index
        loss, z_loss = cross_entropy_loss(input.to(home), target, None, *numbers, False, self.process_group)
        if self.reduction != "none":
            count = (target != self.ignore_index).sum() if self.reduction == "mean" else 1
            loss, z_loss = loss.sum() / count, z_loss.sum() / count
        return (loss, z_loss) if self.return_z_loss else loss


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, *numbers: float) -> tuple[Tensor, Tensor]:
        losses, z_losses = _forward(logits, labels, *numbers)
        ctx.save_for_backward(logits, labels)
        ctx.numbers = numbers
        ctx.mark_non_differentiable(z_losses)
        return losses, z_losses

    @staticmethod
    def backward(ctx: Any, of_losses: Tensor, _of_z_losses: Tensor) -> tuple[Tensor | None, ...]:
        with torch.no_grad():
            return _backward(of_losses, *ctx.saved_tensors, *ctx.numbers), None, None, None, None, None


def _allocate_losses(logits: Tensor, *_rest: Any) -> tuple[Tensor, ...]:
    return tuple(logits.new_empty(logits.size(0), dtype=torch.float32) for _ in range(2))


def _compute_losses(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = _Call(*arguments)
    scores, targets = call.scores(), call.targets()
    logsumexp = scores.logsumexp(1)
    z_losses = call.z_scale * logsumexp.square()
    wanted = torch.where(targets > 0, scores * targets, 0).sum(1)
    losses = logsumexp * targets.sum(1) - wanted + z_losses
    is_ignored = call.labels == call.ignored
    return losses.masked_fill(is_ignored, 0), z_losses.masked_fill(is_ignored, 0)


def _compute_gradient(of_losses: Tensor, *arguments: Any) -> Tensor:
    call = _Call(*arguments)
    scores = call.scores()
    of_scores = (
        scores.softmax(1) * (1 + 2 * call.z_scale * scores.logsumexp(1, keepdim=True)) - call.targets()
    )
    factors = of_losses.masked_fill(call.labels == call.ignored, 0) * call.scale
    return (of_scores * factors.unsqueeze(1)).to(call.logits.dtype).contiguous()


_forward = operators.define(
    f"cross_entropy({_CALL_SCHEMA}) -> (Tensor, Tensor)", _compute_losses, _allocate_losses
)
_backward = operators.define(
    f"cross_entropy_backward(Tensor of_losses, {_CALL_SCHEMA}) -> Tensor",
    _compute_gradient,
    lambda _of_losses, logits, *_rest: logits.new_empty(logits.shape),
)
