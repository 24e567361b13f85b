"""One layer of a cuDNN recurrent network in one direction, with its gradient. Names are as in `cells.py`."""

from typing import NamedTuple

import numpy as np

from samedevice.tensorflow.engine.kernel_call import Array
from samedevice.tensorflow.engine.stand_ins.cells import Cell, CellBackward


class LayerWeights(NamedTuple):
    """Each has the gates as its first dimension, and the units as its second."""

    matrix: Array
    recurrent_matrix: Array
    bias: Array
    recurrent_bias: Array


class LayerGradients(NamedTuple):
    dx: Array
    dh: Array  # of the first states
    dc: Array
    d_weights: LayerWeights


class LayerPass:
    """A forward pass, which keeps what its backward pass needs.

    `x` has the shape (steps, batch, width), and `live` (steps, batch, 1). At the steps where a sequence is
    not live, it keeps its states and outputs zeros.
    """

    def __init__(self, cell: Cell, weights: LayerWeights, x: Array, h: Array, c: Array, live: Array) -> None:
        (steps, batch, _width), (gates, units) = x.shape, weights.bias.shape
        self._weights, self._x, self._live = weights, x, live
        self._is_padded: list[bool] = (~live.all(axis=(1, 2))).tolist()  # by step
        self._backward_steps: list[CellBackward] = []
        # `h` before each step, and after the last.
        self._states = np.empty((steps + 1, batch, units), x.dtype)
        self._states[0] = h

        # The input's share of every step is one product. Only the recurrent share must wait for its step.
        fed = self._rows() @ weights.matrix.transpose(0, 2, 1) + weights.bias[:, None]
        fed = fed.reshape(gates, steps, batch, units)
        recurrent_matrix = weights.recurrent_matrix.transpose(0, 2, 1).copy()
        recurrent_bias = weights.recurrent_bias[:, None]
        for step in range(steps):
            new_h, new_c, backward = cell(fed[:, step], h @ recurrent_matrix + recurrent_bias, h, c)
            if self._is_padded[step]:
                new_h, new_c = np.where(live[step], new_h, h), np.where(live[step], new_c, c)
            h, c = new_h, new_c
            self._states[step + 1] = h
            self._backward_steps.append(backward)
        self.y, self.last_h, self.last_c = self._states[1:] * live, h, c

    def _rows(self) -> Array:
        """The input, with a row for each step of each sequence."""
        return self._x.reshape(-1, self._x.shape[2])

    def backward(self, dy: Array, dh: Array, dc: Array) -> LayerGradients:
        """The gradients of the pass's arguments, from those of its output and its last states."""
        (steps, batch, _width), (gates, units) = self._x.shape, self._weights.bias.shape
        d_fed = np.empty((gates, steps, batch, units), self._x.dtype)
        d_recurrent = np.empty_like(d_fed)
        for step in reversed(range(steps)):
            d_new_h, d_new_c, live = dh + dy[step], dc, self._live[step]
            if self._is_padded[step]:
                d_new_h, d_new_c = d_new_h * live, d_new_c * live
            d_fed[:, step], d_recurrent[:, step], d_old_h, d_old_c = self._backward_steps[step](
                d_new_h, d_new_c
            )
            d_old_h = (d_recurrent[:, step] @ self._weights.recurrent_matrix).sum(axis=0) + d_old_h
            if self._is_padded[step]:  # the gradient of a state that was kept passes straight through
                d_old_h, d_old_c = d_old_h + dh * ~live, d_old_c + dc * ~live
            dh, dc = d_old_h, d_old_c

        d_fed, d_recurrent = d_fed.reshape(gates, -1, units), d_recurrent.reshape(gates, -1, units)
        d_weights = LayerWeights(
            matrix=d_fed.transpose(0, 2, 1) @ self._rows(),
            recurrent_matrix=d_recurrent.transpose(0, 2, 1) @ self._states[:-1].reshape(-1, units),
            bias=d_fed.sum(axis=1),
            recurrent_bias=d_recurrent.sum(axis=1),
        )
        dx = (d_fed @ self._weights.matrix).sum(axis=0).reshape(self._x.shape)
        return LayerGradients(dx, dh, dc, d_weights)
