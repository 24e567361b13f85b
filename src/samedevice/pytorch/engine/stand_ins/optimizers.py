"""Fused optimizers, for the releases and the dtypes in which only CUDA has them."""

import functools
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import stands_in_for, wraps

STATES = ("exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs", "state_sums", "momentum_buffer_list")


def has_narrow_state(call: Invocation) -> bool:
    """Whether this is Adam with float32 parameters and bfloat16 state, the one mixture that CUDA takes."""
    states = [tensor for name in STATES for tensor in call.arguments.get(name, ())]
    return (
        "exp_avgs" in call.arguments
        and all(tensor.dtype == torch.float for tensor in (*call.self, *call.grads))
        and all(tensor.dtype == torch.bfloat16 for tensor in states)
    )


def _mixes_dtypes(call: OperatorCall) -> bool:
    return len({tensor.dtype for tensor in call.named("self", *STATES)}) > 1


@wraps("_fused_adam", "_fused_adamw", when=_mixes_dtypes)
def _with_wide_state(call: Invocation) -> Any:
    wide = {
        name: [tensor.float() for tensor in call.arguments[name]] for name in STATES if name in call.arguments
    }
    result = call.run(**wide)
    for name, tensors in wide.items():
        for narrow, updated in zip(call.arguments[name], tensors, strict=True):
            narrow.copy_(updated)
    return result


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
