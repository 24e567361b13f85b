"""Fused attention as an operator with a gradient. It checks nothing: each library makes its own checks."""

from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.fused import attention_kernel, operators, refusing
from samedevice.pytorch.ecosystem.fused.attention_kernel import Operands, Options
from samedevice.pytorch.engine.stand_ins.random import next_seed

OPTIONS_SCHEMA = "float scale, float dropout, int before, int after, bool ends_meet, float softcap"
_CALL_SCHEMA = (
    "Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor? slopes, Tensor? query_starts, "
    f"Tensor? key_starts, Tensor? key_lengths, Tensor? pages, {OPTIONS_SCHEMA}"
)
_OPERANDS = len(Operands._fields)


def attend(operands: Operands, options: Options, weights_shape: tuple[int, ...] = (0,)) -> tuple[Tensor, ...]:
    """The result, the log-sum-exp by batch, head and query, the weights, and the state of the dropout."""
    # Dynamo does not trace an autograd function that is given one tensor twice.
    distinct = [None if tensor is None else tensor.view_as(tensor) for tensor in gathered(operands)]
    return _Attention.apply(list(weights_shape), *distinct, *options)


def gathered(operands: Operands) -> Operands:
    home = refusing.home_of(operands.query, operands.key, operands.value)
    return Operands(*[refusing.moved(tensor, home) for tensor in operands])


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights_shape: list[int], *call: Any) -> tuple[Tensor, ...]:
        output, logsumexp, weights, state = forward(weights_shape, *call)
        ctx.save_for_backward(output, logsumexp, state, *call[:_OPERANDS])
        ctx.options = call[_OPERANDS:]
        ctx.trains_bias = call[3] is not None and call[3].requires_grad
        ctx.mark_non_differentiable(logsumexp, weights, state)
        return output, logsumexp, weights, state

    @staticmethod
    def backward(ctx: Any, of_output: Tensor, *_unused: Tensor) -> tuple[Tensor | None, ...]:
        with torch.no_grad():
            of_query, of_key, of_value, of_bias = backward(
                ctx.trains_bias, of_output, *ctx.saved_tensors, *ctx.options
            )
        others = [None] * (_OPERANDS - 4 + len(ctx.options))
        return None, of_query, of_key, of_value, of_bias if ctx.trains_bias else None, *others


def _allocate_results(
    weights_shape: list[int], query: Tensor, _key: Tensor, value: Tensor, *_rest: Any
) -> Any:
    batch, length, heads, _ = query.shape
    return (
        query.new_empty((batch, length, heads, value.size(-1))),
        query.new_empty((batch, heads, length), dtype=torch.float32),
        query.new_empty(weights_shape),
        query.new_zeros(2, dtype=torch.int64),
    )


def _compute_results(weights_shape: list[int], *call: Any) -> tuple[Tensor, ...]:
    operands, options = Operands(*call[:_OPERANDS]), Options(*call[_OPERANDS:])
    output, logsumexp, weights, state = _allocate_results(weights_shape, *call)
    state[0] = seed = next_seed() if options.dropout else 0
    attention_kernel.forward(operands, options, seed, (output, logsumexp, weights))
    return output, logsumexp, weights, state


def _allocate_gradients(
    trains_bias: bool, _of_output: Tensor, _output: Tensor, _logsumexp: Tensor, _state: Tensor, *call: Any
) -> tuple[Tensor, ...]:
    query, key, value, bias = call[:4]
    of_bias = bias.new_empty(bias.shape) if trains_bias else query.new_empty(0)
    return query.new_empty(query.shape), key.new_empty(key.shape), value.new_empty(value.shape), of_bias


def _compute_gradients(
    trains_bias: bool, of_output: Tensor, output: Tensor, logsumexp: Tensor, state: Tensor, *call: Any
) -> tuple[Tensor, ...]:
    operands, options = Operands(*call[:_OPERANDS]), Options(*call[_OPERANDS:])
    gradients = _allocate_gradients(trains_bias, of_output, output, logsumexp, state, *call)
    attention_kernel.backward(operands, options, int(state[0]), (of_output, output, logsumexp), gradients)
    return gradients


forward = operators.define(
    f"attention(SymInt[] weights_shape, {_CALL_SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)",
    _compute_results,
    _allocate_results,
)
backward = operators.define(
    "attention_backward(bool trains_bias, Tensor of_output, Tensor output, Tensor logsumexp, Tensor state, "
    f"{_CALL_SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)",
    _compute_gradients,
    _allocate_gradients,
)
