"""cuDNN's recurrent operators, in NumPy.

`params` holds the matrices of every layer and direction, each input matrix before its recurrent one, and
then all the biases in the same order.
"""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from samedevice.tensorflow.engine.stand_ins.cells import CELLS, Cell
from samedevice.tensorflow.engine.stand_ins.kernel_call import Array, KernelCall, NoStandIn

_Backward = Callable[..., list[Array]]
_KEPT_PASSES = 8

# The latest training passes by their ticket, which `reserve_space` carries. Older ones are run again.
_passes: OrderedDict[int, _Backward] = OrderedDict()
_tickets = itertools.count(1)


def _shapes(call: KernelCall, layers: int, units: int, width: int) -> list[tuple[int, ...]]:
    """The shapes of the matrices and then of the biases, with the gates as their first dimension."""
    if call.attribute("num_proj") or call.attribute("input_mode") != "linear_input":
        raise NoStandIn("a cuDNN RNN with a projection, or without an input matrix")
    gates, ways = CELLS[call.attribute("rnn_mode")].gates, _ways(call)
    matrices: list[tuple[int, ...]] = []
    for layer in range(layers):
        input_width = units * ways if layer else width
        matrices += [(gates, units, input_width), (gates, units, units)] * ways
    return matrices + [(gates, units)] * len(matrices)


def _ways(call: KernelCall) -> int:
    """In how many directions each layer runs."""
    return 2 if call.attribute("direction") == "bidirectional" else 1


def _split(params: Array, shapes: list[tuple[int, ...]]) -> list[Array]:
    """Cut the flat parameters into arrays of these shapes."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    if params.size != ends[-1]:
        message = f"Mismatching RNN parameter size: {params.size} values, where the model has {ends[-1]}"
        raise tf.errors.InvalidArgumentError(None, None, message)
    return [part.reshape(shape) for part, shape in zip(np.split(params, ends[:-1]), shapes, strict=True)]


def _sweep(cell: Cell, x: Array, h: Array, c: Array, weights: list[Array], live: Array) -> tuple[Any, ...]:
    """Run one layer in one direction. Returns its outputs, its last `h` and `c`, and its backward pass.

    A sequence keeps its states, and outputs zeros, at the steps where it is not `live`.
    """
    matrix, recurrent_matrix, bias, recurrent_bias = weights
    (steps, batch, width), (gates, units) = x.shape, bias.shape
    rows = x.reshape(-1, width)
    fed = (rows @ matrix.transpose(0, 2, 1) + bias[:, None]).reshape(gates, steps, batch, units)
    transposed, recurrent_bias = recurrent_matrix.transpose(0, 2, 1).copy(), recurrent_bias[:, None]
    padded = (~live.all(axis=(1, 2))).tolist()
    states, backwards = np.empty((steps + 1, batch, units), x.dtype), []
    states[0] = h
    for t in range(steps):
        new_h, new_c, back = cell(fed[:, t], h @ transposed + recurrent_bias, h, c)
        h, c = (np.where(live[t], new_h, h), np.where(live[t], new_c, c)) if padded[t] else (new_h, new_c)
        states[t + 1] = h
        backwards.append(back)

    def backward(dy: Array, dh: Array, dc: Array) -> tuple[Any, ...]:
        d_fed, d_recurrent = np.empty_like(fed), np.empty_like(fed)
        for t in reversed(range(steps)):
            taken = ((dh + dy[t]) * live[t], dc * live[t]) if padded[t] else (dh + dy[t], dc)
            d_fed[:, t], d_recurrent[:, t], direct, last_dc = backwards[t](*taken)
            last_dh = (d_recurrent[:, t] @ recurrent_matrix).sum(axis=0) + direct
            dh, dc = (last_dh + dh * ~live[t], last_dc + dc * ~live[t]) if padded[t] else (last_dh, last_dc)
        d_fed, d_recurrent = d_fed.reshape(gates, -1, units), d_recurrent.reshape(gates, -1, units)
        d_weights = [
            d_fed.transpose(0, 2, 1) @ rows,
            d_recurrent.transpose(0, 2, 1) @ states[:-1].reshape(-1, units),
            d_fed.sum(axis=1),
            d_recurrent.sum(axis=1),
        ]
        return (d_fed @ matrix).sum(axis=0).reshape(x.shape), dh, dc, d_weights

    return states[1:] * live, h, c, backward


def _run(call: KernelCall, inputs: list[Array], ticket: int) -> tuple[list[Array], _Backward]:
    """The whole network: its output and last states, and a function from their gradients to its inputs'."""
    dtype = np.float64 if inputs[0].dtype == np.float64 else np.float32
    has_c, ways = call.attribute("rnn_mode") == "lstm", _ways(call)
    by_time = call.attribute("time_major", True)

    def swap(array: Array) -> Array:
        """Copy an array from the caller's layout to ours, which has time first, or back."""
        return (array if by_time else array.swapaxes(0, 1)).astype(dtype, order="C")

    x, h = swap(inputs[0]), swap(inputs[1])
    c = swap(inputs[2]) if has_c else np.zeros_like(h)
    c_shape, layers = inputs[2].shape, len(h) // ways
    lengths = inputs[4] if call.node.op.endswith("V3") else np.full(x.shape[1], len(x))
    live = (np.arange(len(x))[:, None] < lengths)[..., None]
    parts = _split(inputs[3].astype(dtype), _shapes(call, layers, h.shape[2], x.shape[2]))
    # For each layer and direction, where its two matrices and its two biases are among the parts.
    slots = [[2 * n, 2 * n + 1, 2 * (len(h) + n), 2 * (len(h) + n) + 1] for n in range(len(h))]
    orders = [slice(None), slice(None, None, -1)][:ways]
    dropout = call.attribute("dropout") if call.attribute("is_training", True) else 0
    random = np.random.default_rng([ticket, abs(call.attribute("seed")), abs(call.attribute("seed2"))])
    cell, masks, sweeps = CELLS[call.attribute("rnn_mode")].step, [], []
    for layer in range(layers):
        drops = layer > 0 and dropout > 0  # cuDNN drops only between layers
        masks.append(((random.random(x.shape) >= dropout) / (1 - dropout)).astype(dtype) if drops else 1)
        x, outputs = x * masks[layer], []
        for n, order in enumerate(orders, layer * ways):
            weights = [parts[slot] for slot in slots[n]]
            y, h[n], c[n], sweep = _sweep(cell, x[order], h[n].copy(), c[n].copy(), weights, live[order])
            outputs.append(y[order])
            sweeps.append(sweep)
        x = np.concatenate(outputs, axis=2)

    def backward(dy: Array, dh: Array, dc: Array) -> list[Array]:
        dy, dh = swap(dy), swap(dh)
        dc = swap(dc) if has_c else np.zeros_like(dh)
        d_parts: dict[int, Array] = {}
        for layer in reversed(range(layers)):
            halves, dy = np.split(dy, ways, axis=2), 0
            for n, order in enumerate(orders, layer * ways):
                dx, dh[n], dc[n], d_weights = sweeps[n](halves[n % ways][order], dh[n], dc[n])
                d_parts.update(zip(slots[n], d_weights, strict=True))
                dy = dy + dx[order] * masks[layer]
        d_params = np.concatenate([d_parts[slot].ravel() for slot in sorted(d_parts)])
        return [swap(dy), swap(dh), swap(dc) if has_c else np.zeros(c_shape), d_params]

    return [swap(x), swap(h), swap(c) if has_c else np.zeros(())], backward


def _forward(call: KernelCall) -> list[Array]:
    """Run the network. The ticket in its `reserve_space` lets the backward operator find this pass."""
    ticket = next(_tickets)
    outputs, backward = _run(call, call.inputs(), ticket)
    if call.attribute("is_training"):
        _passes[ticket] = backward
        if len(_passes) > _KEPT_PASSES:
            _passes.popitem(last=False)
    reserve_space = np.frombuffer(ticket.to_bytes(8, "little"), np.uint8)  # every float type holds a byte
    return [*outputs, reserve_space, np.zeros(0)][: len(call.output_dtypes)]


def _backward(call: KernelCall) -> list[Array]:
    """The gradients of the pass that `reserve_space` names. Its ticket also seeds the same dropout."""
    inputs = call.inputs()
    *gradients, reserve_space = inputs[8:12] if call.node.op.endswith("V3") else inputs[7:11]
    ticket = int.from_bytes(reserve_space.astype(np.uint8).tobytes(), "little")
    backward = _passes.pop(ticket, None)
    if backward is None:
        _outputs, backward = _run(call, inputs, ticket)
    return backward(*gradients)


def _params_size(call: KernelCall) -> list[Array]:
    return [sum(map(math.prod, _shapes(call, *map(int, call.inputs()))))]


def _to_params(call: KernelCall) -> list[Array]:
    _layers, _units, _width, *parts = call.inputs()
    return [np.concatenate([part.ravel() for part in parts])]


def _to_canonical(call: KernelCall) -> list[Array]:
    *sizes, params = call.inputs()
    return [gate for part in _split(params, _shapes(call, *map(int, sizes))) for gate in part]


OPERATORS: dict[str, Callable[[KernelCall], list[Array]]] = {
    **{f"CudnnRNN{version}": _forward for version in ("", "V2", "V3")},
    **{f"CudnnRNNBackprop{version}": _backward for version in ("", "V2", "V3")},
    **{f"CudnnRNNCanonicalToParams{version}": _to_params for version in ("", "V2")},
    **{f"CudnnRNNParamsToCanonical{version}": _to_canonical for version in ("", "V2")},
    "CudnnRNNParamsSize": _params_size,
}
