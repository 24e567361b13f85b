"""cuDNN's recurrent operators, in NumPy.

`params` holds the matrices of every layer and direction, each input matrix before its recurrent one, and
then all the biases in the same order.
"""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from samedevice.tensorflow.engine.kernel_call import Array, KernelCall, NoStandIn
from samedevice.tensorflow.engine.stand_ins.cells import CELLS
from samedevice.tensorflow.engine.stand_ins.rnn_layers import LayerPass, LayerWeights

_KEPT_PASSES = 8
_STEP_ORDERS = (slice(None), slice(None, None, -1))  # forwards, and backwards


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


def _takes_lengths(call: KernelCall) -> bool:
    """Whether the operator has the sequences' lengths as its fifth input."""
    return call.node.op.endswith("V3")


def _split(params: Array, shapes: list[tuple[int, ...]]) -> list[Array]:
    """Cut the flat parameters into arrays of these shapes."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    if params.size != ends[-1]:
        message = f"Mismatching RNN parameter size: {params.size} values, where the model has {ends[-1]}"
        raise tf.errors.InvalidArgumentError(None, None, message)
    return [part.reshape(shape) for part, shape in zip(np.split(params, ends[:-1]), shapes, strict=True)]


def _by_pass(parts: list[Array]) -> list[LayerWeights]:
    """The weights of each layer and direction, from the parts of `params`."""
    matrices, biases = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    return list(map(LayerWeights, matrices[::2], matrices[1::2], biases[::2], biases[1::2]))


def _flat(weights: list[LayerWeights]) -> Array:
    """The inverse of `_split` and `_by_pass`."""
    matrices = [part for layer in weights for part in (layer.matrix, layer.recurrent_matrix)]
    biases = [part for layer in weights for part in (layer.bias, layer.recurrent_bias)]
    return np.concatenate([part.ravel() for part in matrices + biases])


class _NetworkPass:
    """A forward pass of the whole network, which keeps what its backward pass needs.

    `ticket` seeds the dropout, so that a pass can be repeated.
    """

    def __init__(self, call: KernelCall, inputs: list[Array], ticket: int) -> None:
        given_x, given_h, given_c, params = inputs[:4]
        self._dtype = np.float64 if given_x.dtype == np.float64 else np.float32
        self._is_time_major = call.attribute("time_major", True)
        self._has_c, self._c_shape = call.attribute("rnn_mode") == "lstm", given_c.shape
        self._orders = _STEP_ORDERS[: _ways(call)]
        self._dropout = call.attribute("dropout") if call.attribute("is_training", True) else 0
        self._random = np.random.default_rng(
            [ticket, abs(call.attribute("seed")), abs(call.attribute("seed2"))]
        )
        self._masks: list[Array] = []  # for each layer's input
        self._passes: list[LayerPass] = []  # by layer and then direction, as the rows of `h` and `c` are

        x, h = self._swapped(given_x), self._swapped(given_h)
        c = self._swapped(given_c) if self._has_c else np.zeros_like(h)
        steps, batch, width = x.shape
        layers = len(h) // len(self._orders)
        lengths = inputs[4] if _takes_lengths(call) else np.full(batch, steps)
        live = (np.arange(steps)[:, None] < lengths)[..., None]
        weights = _by_pass(_split(params.astype(self._dtype), _shapes(call, layers, h.shape[2], width)))
        cell = CELLS[call.attribute("rnn_mode")].step
        for layer in range(layers):
            self._masks.append(self._dropout_mask(x.shape) if layer else 1)  # cuDNN drops only between layers
            x, outputs = x * self._masks[layer], []
            for row, order in self._directions_of(layer):
                self._passes.append(LayerPass(cell, weights[row], x[order], h[row], c[row], live[order]))
                outputs.append(self._passes[row].y[order])
            x = np.concatenate(outputs, axis=2)

        last_h = np.stack([layer_pass.last_h for layer_pass in self._passes])
        last_c = np.stack([layer_pass.last_c for layer_pass in self._passes])
        self.outputs = [
            self._swapped(x),
            self._swapped(last_h),
            self._swapped(last_c) if self._has_c else np.zeros(()),
        ]

    def backward(self, dy: Array, dh: Array, dc: Array) -> list[Array]:
        """The gradients of `x`, `h`, `c` and `params`, from those of the outputs."""
        dy, dh = self._swapped(dy), self._swapped(dh)
        dc = self._swapped(dc) if self._has_c else np.zeros_like(dh)
        d_weights: dict[int, LayerWeights] = {}
        for layer in reversed(range(len(self._masks))):
            shares = np.split(dy, len(self._orders), axis=2)  # the directions' outputs lie side by side
            dy = 0  # it becomes that of the layer below
            for (row, order), share in zip(self._directions_of(layer), shares, strict=True):
                dx, dh[row], dc[row], d_weights[row] = self._passes[row].backward(
                    share[order], dh[row], dc[row]
                )
                dy = dy + dx[order] * self._masks[layer]
        return [
            self._swapped(dy),
            self._swapped(dh),
            self._swapped(dc) if self._has_c else np.zeros(self._c_shape),
            _flat([d_weights[row] for row in sorted(d_weights)]),
        ]

    def _directions_of(self, layer: int) -> Iterator[tuple[int, slice]]:
        """For each direction of a layer, its row of the states and the order in which it takes the steps."""
        return enumerate(self._orders, start=layer * len(self._orders))

    def _dropout_mask(self, shape: tuple[int, ...]) -> Array:
        if not self._dropout:
            return 1
        return ((self._random.random(shape) >= self._dropout) / (1 - self._dropout)).astype(self._dtype)

    def _swapped(self, array: Array) -> Array:
        """Copy an array from the caller's layout to ours, which has the batch second, or back."""
        return (array if self._is_time_major else array.swapaxes(0, 1)).astype(self._dtype, order="C")


# The latest training passes by their ticket, which `reserve_space` carries. Older ones are run again.
_kept_passes: OrderedDict[int, _NetworkPass] = OrderedDict()
_tickets = itertools.count(1)


def _forward(call: KernelCall) -> list[Array]:
    """Run the network. The ticket in its `reserve_space` lets the backward operator find this pass."""
    ticket = next(_tickets)
    network_pass = _NetworkPass(call, call.inputs(), ticket)
    if call.attribute("is_training"):
        _kept_passes[ticket] = network_pass
        if len(_kept_passes) > _KEPT_PASSES:
            _kept_passes.popitem(last=False)
    reserve_space = np.frombuffer(ticket.to_bytes(8, "little"), np.uint8)  # every float type holds a byte
    host_reserved = np.zeros(0)  # the first version of the operator lacks this output
    return [*network_pass.outputs, reserve_space, host_reserved][: len(call.output_dtypes)]


def _backward(call: KernelCall) -> list[Array]:
    """The gradients of the pass that `reserve_space` names."""
    inputs = call.inputs()  # the forward operator's inputs, its three outputs, and then these
    dy, dh, dc, reserve_space = inputs[8:12] if _takes_lengths(call) else inputs[7:11]
    ticket = int.from_bytes(reserve_space.astype(np.uint8).tobytes(), "little")
    network_pass = _kept_passes.pop(ticket, None) or _NetworkPass(call, inputs, ticket)
    return network_pass.backward(dy, dh, dc)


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
