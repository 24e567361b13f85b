"""The kernels that step an optimizer, with its state in 32 bits or in eight.

Their parameters are those of the native functions. Each *rule* brings its moments up to date in place, and
returns the direction against which the weights move.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.bitsandbytes import codes
from samedevice.pytorch.ecosystem.bitsandbytes.launches import Address, Launch

_BLOCK_SIZE = 256
_NORMS_KEPT = 100


class _Step(NamedTuple):
    number: int
    learning_rate: float
    betas: tuple[float, float, float]
    alpha: float
    epsilon: float
    weight_decay: float
    gradient_scale: float
    skips_zeros: bool


def _momentum(step: _Step, gradient: Tensor, velocity: Tensor) -> Tensor:
    return velocity.copy_(gradient) if step.number == 1 else velocity.mul_(step.betas[0]).add_(gradient)


def _rmsprop(step: _Step, gradient: Tensor, mean_square: Tensor) -> Tensor:
    return gradient / (mean_square.lerp_(gradient.square(), 1 - step.betas[0]).sqrt() + step.epsilon)


def _adagrad(step: _Step, gradient: Tensor, sum_of_squares: Tensor) -> Tensor:
    return gradient / (sum_of_squares.add_(gradient.square()).sqrt() + step.epsilon)


def _lion(step: _Step, gradient: Tensor, mean: Tensor) -> Tensor:
    direction = mean.lerp(gradient, 1 - step.betas[0]).sign()
    mean.lerp_(gradient, 1 - step.betas[1])
    return direction


def _adam(step: _Step, gradient: Tensor, mean: Tensor, mean_square: Tensor) -> Tensor:
    numerator = _unbiased_mean(step, mean, gradient, step.betas[0])
    return numerator / _adaptive_divisor(step, gradient, mean_square)


def _ademamix(step: _Step, gradient: Tensor, fast: Tensor, slow: Tensor, mean_square: Tensor) -> Tensor:
    slow.lerp_(gradient, 1 - step.betas[2])
    numerator = _unbiased_mean(step, fast, gradient, step.betas[0]) + step.alpha * slow
    return numerator / _adaptive_divisor(step, gradient, mean_square)


def _unbiased_mean(step: _Step, mean: Tensor, sample: Tensor, beta: float) -> Tensor:
    return mean.lerp_(sample, 1 - beta) / (1 - beta**step.number)


def _adaptive_divisor(step: _Step, gradient: Tensor, mean_square: Tensor) -> Tensor:
    return _unbiased_mean(step, mean_square, gradient.square(), step.betas[1]).sqrt() + step.epsilon


class _Rule(NamedTuple):
    direction: Callable[..., Tensor]
    moments: tuple[int, ...]  # how many each of its one or two states holds
    decays_weights_directly: bool  # and not through the gradient


RULES = {
    "momentum": _Rule(_momentum, (1,), False),
    "rmsprop": _Rule(_rmsprop, (1,), False),
    "adagrad": _Rule(_adagrad, (1,), False),
    "lion": _Rule(_lion, (1,), True),
    "adam": _Rule(_adam, (1, 1), True),
    "ademamix": _Rule(_ademamix, (2, 1), True),
}


def step_in_32_bits(
    launch: Launch,
    gradient_at: Address,
    weights_at: Address,
    state1_at: Address,
    state2_at: Address,
    update_norm_at: Address,
    largest_update_ratio: float,
    weight_norm: float,
    beta1: float,
    beta2: float,
    beta3: float,
    alpha: float,
    epsilon: float,
    weight_decay: float,
    number: int,
    learning_rate: float,
    gradient_scale: float,
    skips_zeros: bool,
    count: int,
    *,
    rule: str,
    dtype: torch.dtype,
) -> None:
    gradient, weights = launch.reads(gradient_at, count, dtype), launch.writes(weights_at, count, dtype)
    moments: list[Tensor] = []
    for state_at, held in zip((state1_at, state2_at), RULES[rule].moments, strict=False):
        moments += launch.writes(state_at, held * count).view(held, count).unbind()
    squared_update_norm = launch.writes(update_norm_at, 1) if largest_update_ratio > 0 else None
    if not launch.must_compute():
        return
    betas = (beta1, beta2, beta3)
    step = _Step(number, learning_rate, betas, alpha, epsilon, weight_decay, gradient_scale, skips_zeros)
    direction = _direction(RULES[rule], step, gradient, weights, moments)
    if squared_update_norm is not None:  # as LARS and LAMB ask
        norm = float(squared_update_norm.copy_(direction.square().sum()).sqrt())
        if norm > largest_update_ratio * weight_norm + epsilon:
            direction = direction * ((largest_update_ratio * weight_norm + epsilon) / norm)
    _move(RULES[rule], step, weights, direction)


class _QuantizedMoment(NamedTuple):
    indices: Tensor
    code: Tensor
    scales: Tensor


def step_in_8_bits(
    launch: Launch,
    weights_at: Address,
    gradient_at: Address,
    state1_at: Address,
    state2_at: Address,
    beta1: float,
    beta2: float,
    beta3: float,
    alpha: float,
    epsilon: float,
    number: int,
    learning_rate: float,
    code1_at: Address,
    code2_at: Address,
    scales1_at: Address,
    scales2_at: Address,
    weight_decay: float,
    gradient_scale: float,
    skips_zeros: bool,
    count: int,
    *,
    rule: str,
    dtype: torch.dtype,
) -> None:
    gradient, weights = launch.reads(gradient_at, count, dtype), launch.writes(weights_at, count, dtype)
    blocks = codes.block_count(count, _BLOCK_SIZE)
    states = ((state1_at, code1_at, scales1_at), (state2_at, code2_at, scales2_at))
    stored: list[_QuantizedMoment] = []
    for (state_at, code_at, scales_at), held in zip(states, RULES[rule].moments, strict=False):
        indices = launch.writes(state_at, held * count, torch.uint8).view(held, count)
        code, scales = launch.reads(code_at, 256), launch.writes(scales_at, held * blocks).view(held, blocks)
        stored += [_QuantizedMoment(indices[row], code, scales[row]) for row in range(held)]
    if not launch.must_compute():
        return
    betas = (beta1, beta2, beta3)
    step = _Step(number, learning_rate, betas, alpha, epsilon, weight_decay, gradient_scale, skips_zeros)
    moments = [codes.decode(*quantized, _BLOCK_SIZE) for quantized in stored]
    _move(RULES[rule], step, weights, _direction(RULES[rule], step, gradient, weights, moments))
    for quantized, moment in zip(stored, moments, strict=True):
        indices, scales = codes.encode(moment, quantized.code, _BLOCK_SIZE)
        quantized.indices.copy_(indices)
        quantized.scales.copy_(scales)


def _direction(rule: _Rule, step: _Step, given: Tensor, weights: Tensor, moments: list[Tensor]) -> Tensor:
    gradient = given.float() * step.gradient_scale
    if not rule.decays_weights_directly:
        gradient.add_(weights, alpha=step.weight_decay)
    if not step.skips_zeros:
        return rule.direction(step, gradient, *moments)
    is_skipped, before = given == 0, [moment.clone() for moment in moments]
    direction = rule.direction(step, gradient, *moments).masked_fill(is_skipped, 0)
    for moment, old in zip(moments, before, strict=True):
        moment.copy_(old.where(is_skipped, moment))
    return direction


def _move(rule: _Rule, step: _Step, weights: Tensor, direction: Tensor) -> None:
    kept = 1 - step.learning_rate * step.weight_decay if rule.decays_weights_directly else 1
    weights.copy_(weights.float() * kept - step.learning_rate * direction)


def note_gradient_norm(
    launch: Launch, gradient_at: Address, norms_at: Address, number: int, count: int, *, dtype: torch.dtype
) -> None:
    """Keep the squared norms of the last steps, for clipping at a percentile. The first step fills all."""
    gradient, norms = launch.reads(gradient_at, count, dtype), launch.writes(norms_at, _NORMS_KEPT)
    if launch.must_compute():
        (norms if number == 1 else norms[number % _NORMS_KEPT]).copy_(gradient.float().square().sum())
