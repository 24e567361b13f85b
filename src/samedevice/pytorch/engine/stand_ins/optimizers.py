"""Fused optimizers, for the releases in which only CUDA has them."""

import functools
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.registry import stands_in_for


def _cpu_lacks_it(call: OperatorCall) -> bool:
    return not torch._C._dispatch_has_kernel_for_dispatch_key(call.operator, "CPU")


def _gradients(
    grads: list[Tensor], maximize: bool, grad_scale: Tensor | None = None, found_inf: Any = None
) -> list[Tensor]:
    """None at all if the step is to be skipped."""
    if found_inf is not None and found_inf.item():
        return []
    if grad_scale is not None:
        torch._foreach_div_(grads, grad_scale.item())
    return [-grad if maximize else grad for grad in grads]


def _adam(
    decoupled: bool,
    weights: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    largest_squares: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    **scaling: Any,
) -> None:
    for i, grad in enumerate(_gradients(grads, **scaling)):
        if decoupled:
            weights[i].mul_(1 - lr * weight_decay)
        else:
            grad = grad + weight_decay * weights[i]
        means[i].lerp_(grad, 1 - beta1)
        square = squares[i].lerp_(grad.square(), 1 - beta2)
        if amsgrad:
            square = largest_squares[i].clamp_min_(square)
        step = steps[i].item()
        weights[i].addcdiv_(
            means[i], (square / (1 - beta2**step)).sqrt() + eps, value=-float(lr) / (1 - beta1**step)
        )


@stands_in_for("_fused_sgd_", "_fused_sgd_.tensor_lr", when=_cpu_lacks_it)
def _sgd(
    weights: list[Tensor],
    grads: list[Tensor],
    velocities: list[Tensor],
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    **scaling: Any,
) -> None:
    for i, grad in enumerate(_gradients(grads, **scaling)):
        grad = grad + weight_decay * weights[i]
        if momentum:
            velocities[i].copy_(grad if is_first_step else momentum * velocities[i] + (1 - dampening) * grad)
            grad = grad + momentum * velocities[i] if nesterov else velocities[i]
        weights[i].sub_(grad, alpha=float(lr))


for _name, _decoupled in (("_fused_adam_", False), ("_fused_adamw_", True)):
    stands_in_for(_name, f"{_name}.tensor_lr", when=_cpu_lacks_it)(functools.partial(_adam, _decoupled))
