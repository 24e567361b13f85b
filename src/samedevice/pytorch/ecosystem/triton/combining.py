"""Reductions and scans. Triton's interpreter would call their combining function for one element at a time.

That function is written for scalars, but NumPy runs it on whole arrays just as well, unless it branches.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle

from samedevice.pytorch.ecosystem.triton import floats

Array = Any
# Takes a function of the kernel's and its arguments.
CallFunction = Callable[[Any, list[Any]], Any]

# The combining functions that NumPy has too, by their ids.
_BY_NUMPY = {
    id(tl.standard._sum_combine): np.add,
    id(tl.standard._elementwise_max): np.fmax,
    id(tl.standard._elementwise_min): np.fmin,
}


class Diverges(BaseException):
    """A condition holds for only some of the elements that are being combined."""


class Semantic(TritonSemantic):
    def __init__(self, builder: Any, call: CallFunction) -> None:
        super().__init__(builder)
        self._call = call

    def reduction(self, inputs: Sequence[Any], axis: int | None, make_region: Any) -> tuple[Any, ...]:
        function = _combining_function(make_region)
        if ufunc := _BY_NUMPY.get(id(function)):
            reduced = ufunc.reduce(floats.values_of(inputs[0].handle), axis)
            return (_tensor(floats.stored(reduced, inputs[0].dtype), inputs[0].dtype),)
        rows = [
            each.handle.data.reshape(-1) if axis is None else np.moveaxis(each.handle.data, axis, 0)
            for each in inputs
        ]
        while len(rows[0]) > 1:  # each size is a power of two
            rows = self._combine(
                function, inputs, [each[::2] for each in rows], [each[1::2] for each in rows]
            )
        return tuple(_tensor(row[0], each.dtype) for row, each in zip(rows, inputs, strict=True))

    def associative_scan(
        self, inputs: Sequence[Any], axis: int, make_region: Any, reverse: bool
    ) -> tuple[Any, ...]:
        function, order = _combining_function(make_region), slice(None, None, -1 if reverse else 1)
        rows = [np.moveaxis(each.handle.data, axis, 0)[order] for each in inputs]
        distance = 1
        while distance < len(rows[0]):
            earlier, later = [each[:-distance] for each in rows], [each[distance:] for each in rows]
            combined = self._combine(function, inputs, earlier, later)
            rows = [np.concatenate([row[:distance], rest]) for row, rest in zip(rows, combined, strict=True)]
            distance *= 2
        return tuple(
            _tensor(np.moveaxis(row[order], 0, axis), each.dtype)
            for row, each in zip(rows, inputs, strict=True)
        )

    def _combine(
        self, function: Any, inputs: Sequence[Any], left: list[Array], right: list[Array]
    ) -> list[Array]:
        dtypes, operands = [each.dtype for each in inputs] * 2, [each.reshape(-1) for each in (*left, *right)]
        try:
            results = self._apply(function, dtypes, operands)
        except Diverges:
            lanes = ([each[lane : lane + 1] for each in operands] for lane in range(operands[0].size))
            singly = [self._apply(function, dtypes, lane) for lane in lanes]
            results = [np.concatenate(parts) for parts in zip(*singly, strict=True)]
        return [result.reshape(left[0].shape) for result in results]

    def _apply(self, function: Any, dtypes: list[Any], operands: list[Array]) -> list[Array]:
        scalars = [
            tl.tensor(TensorHandle(data, dtype), dtype) for data, dtype in zip(operands, dtypes, strict=True)
        ]
        returned = self._call(function, scalars)
        results = [returned] if isinstance(returned, tl.tensor) else list(returned)
        return [np.broadcast_to(self.to_tensor(each).handle.data, operands[0].shape) for each in results]

    def multiple_of(self, tensor: Any, _hint: Any) -> Any:
        return tensor

    max_contiguous = max_constancy = multiple_of


def _combining_function(make_region: Any) -> Any:
    """`tl.reduce` passes on only a function that would generate the code for it."""
    cells = dict(zip(make_region.__code__.co_freevars, make_region.__closure__, strict=True))
    return tl.core._unwrap_if_constexpr(cells["combine_fn"].cell_contents)


def _tensor(data: Array, dtype: Any) -> Any:
    shape = list(np.shape(data))
    return tl.tensor(
        TensorHandle(np.atleast_1d(data), dtype), tl.block_type(dtype, shape) if shape else dtype
    )
