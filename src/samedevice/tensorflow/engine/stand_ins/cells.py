"""One step of each cuDNN cell, with its gradient.

A cell takes the gates' projections of the input and of the last output, and the last states. It returns the
new states, and a function from their gradients to those of its four arguments.

The names are the usual ones: `h` is the output, `c` an LSTM's memory, and `dX` the gradient of `X`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from samedevice.tensorflow.engine.kernel_call import Array

CellBackward = Callable[[Array, Array], tuple[Array, Array, Array, Array]]
CellStep = tuple[Array, Array, CellBackward]
Cell = Callable[[Array, Array, Array, Array], CellStep]


class CellKind(NamedTuple):
    step: Cell
    gates: int


def _sigmoid(x: Array) -> Array:
    return 0.5 * np.tanh(0.5 * x) + 0.5


def _lstm(fed: Array, recurrent: Array, _h: Array, c: Array) -> CellStep:
    gates = fed + recurrent
    i, f, g, o = _sigmoid(gates[0]), _sigmoid(gates[1]), np.tanh(gates[2]), _sigmoid(gates[3])
    new_c = f * c + i * g
    squashed = np.tanh(new_c)

    def backward(dh: Array, dc: Array) -> tuple[Array, Array, Array, Array]:
        dc = dc + dh * o * (1 - squashed * squashed)
        parts = [
            dc * g * i * (1 - i),
            dc * c * f * (1 - f),
            dc * i * (1 - g * g),
            dh * squashed * o * (1 - o),
        ]
        d_gates = np.array(parts)
        return d_gates, d_gates, 0, dc * f

    return o * squashed, new_c, backward


def _gru(fed: Array, recurrent: Array, h: Array, c: Array) -> CellStep:
    reset, update = _sigmoid(fed[:2] + recurrent[:2])
    candidate = np.tanh(fed[2] + reset * recurrent[2])

    def backward(dh: Array, dc: Array) -> tuple[Array, Array, Array, Array]:
        d_candidate = dh * (1 - update) * (1 - candidate * candidate)
        shared = [
            d_candidate * recurrent[2] * reset * (1 - reset),
            dh * (h - candidate) * update * (1 - update),
        ]
        return np.array([*shared, d_candidate]), np.array([*shared, d_candidate * reset]), dh * update, dc

    return candidate + update * (h - candidate), c, backward


def _plain(activation: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Cell:
    """A cell with one gate. `slope` gives the activation's derivative from its output."""

    def cell(fed: Array, recurrent: Array, _h: Array, c: Array) -> CellStep:
        output = activation(fed + recurrent)

        def backward(dh: Array, dc: Array) -> tuple[Array, Array, Array, Array]:
            d_gate = dh * slope(output)
            return d_gate, d_gate, 0, dc

        return output[0], c, backward

    return cell


# By `rnn_mode`.
CELLS = {
    "lstm": CellKind(_lstm, 4),
    "gru": CellKind(_gru, 3),
    "rnn_tanh": CellKind(_plain(np.tanh, lambda output: 1 - output * output), 1),
    "rnn_relu": CellKind(_plain(lambda x: np.maximum(x, 0), lambda output: output > 0), 1),
}
