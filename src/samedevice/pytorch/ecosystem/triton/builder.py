"""The back end of Triton's interpreter, with checked memory, and the dtypes and functions that it lacks."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import interpreter, ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from samedevice.pytorch.ecosystem.triton import floats, libdevice, memory
from samedevice.pytorch.ecosystem.triton.memory import Memory

Handle = Any


class AssertionFailed(BaseException):
    """It is no `Exception`, which Triton would wrap on its way out."""


class Builder(InterpreterBuilder):
    options: Any
    keeps_signedness = True  # see `installation.py`

    def __init__(self, checked: Memory, options: Any) -> None:
        super().__init__()
        self.options = dataclasses.replace(self.options, debug=options.debug, sanitize_overflow=False)
        self._memory = checked
        self.has_made_integer_of_float = False
        self.changes_to_memory = 0

    # Memory.

    def _admit(self, pointers: Handle, mask: Handle | None, *, writes: bool) -> tuple[Handle, Handle]:
        size = floats.numpy_dtype(pointers.get_element_ty()).itemsize
        addresses, allowed = self._memory.admit(
            pointers.data, True if mask is None else mask.data, size, writes=writes
        )
        return TensorHandle(addresses, pointers.dtype), TensorHandle(allowed, tl.int1)

    def create_masked_load(self, ptrs: Handle, mask: Handle, *rest: Any, **named: Any) -> Handle:
        return super().create_masked_load(*self._admit(ptrs, mask, writes=False), *rest, **named)

    def create_masked_store(self, ptrs: Handle, value: Handle, mask: Handle, *rest: Any) -> Any:
        ptrs, mask = self._admit(ptrs, mask, writes=True)
        self.changes_to_memory += 1
        return super().create_masked_store(ptrs, value, mask, *rest)

    def create_atomic_cas(self, ptr: Handle, cmp: Handle, val: Handle, *rest: Any) -> Handle:
        ptr, allowed = self._admit(ptr, None, writes=True)
        if not allowed.data.all():
            return cmp  # as if it had succeeded, or a lock would never be had
        old = super().create_atomic_cas(ptr, cmp, val, *rest)
        self.changes_to_memory += bool(((old.data == cmp.data) & (old.data != val.data)).any())
        return old

    def create_atomic_rmw(self, operation: Any, ptr: Handle, val: Handle, mask: Handle, *rest: Any) -> Handle:
        ptr, mask = self._admit(ptr, mask, writes=True)
        self.changes_to_memory += bool(val.data.any())
        if floats.is_foreign(val.dtype) and operation == ir.ATOMIC_OP.FADD:
            return self._add_atomically(ptr, val, mask.data)
        return super().create_atomic_rmw(operation, ptr, val, mask, *rest)

    def _add_atomically(self, pointers: Handle, values: Handle, remaining: Any) -> Handle:
        """Each round adds to an address at most once."""
        old = TensorHandle(np.zeros_like(values.data), values.dtype)
        while remaining.any():
            lanes, chosen = np.flatnonzero(remaining), np.zeros(remaining.shape, bool)
            chosen.flat[lanes[np.unique(pointers.data.flat[lanes], return_index=True)[1]]] = True
            old = TensorHandle(interpreter.load(pointers.data, chosen, old.data, old.data.dtype), old.dtype)
            interpreter.store(pointers.data, self.create_fadd(old, values).data, chosen)
            remaining = remaining & ~chosen
        return old

    def create_ptr_to_int(self, src: Handle, dst_type: Any) -> Handle:
        return floats.handle_of(memory.without_tags(src.data), dst_type.scalar)

    # Arithmetic. Triton's own would compute with the bits of a bfloat16 as with an integer.

    def get_bf16(self, value: float) -> Handle:
        return floats.handle_of([value], tl.bfloat16)

    def cast_impl(self, src: Handle, dst_type: Any) -> Handle:
        self.has_made_integer_of_float |= src.dtype.is_floating() and dst_type.scalar.is_int()
        return floats.handle_of(floats.values_of(src), dst_type.scalar)

    def create_fp_to_fp(self, src: Handle, dst_type: Any, _rounding: Any) -> Handle:
        return self.cast_impl(src, dst_type)

    def binary_op(self, lhs: Handle, rhs: Handle, op: Callable[..., Any]) -> Handle:
        result = op(floats.values_of(lhs), floats.values_of(rhs))
        return floats.handle_of(result, tl.int1 if result.dtype == bool else lhs.dtype.scalar)

    def unary_op(self, arg: Handle, op: Callable[..., Any]) -> Handle:
        return floats.handle_of(op(floats.values_of(arg)), arg.dtype.scalar)

    def create_clampf(self, arg: Handle, lo: Handle, hi: Handle, propagate_nans: Any) -> Handle:
        keeps_nan = propagate_nans != ir.PROPAGATE_NAN.NONE
        raised = self.binary_op(arg, lo, np.maximum if keeps_nan else np.fmax)
        return self.binary_op(raised, hi, np.minimum if keeps_nan else np.fmin)

    def create_minnumf(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.binary_op(lhs, rhs, np.fmin)

    def create_maxnumf(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.binary_op(lhs, rhs, np.fmax)

    def create_fma(self, x: Handle, y: Handle, z: Handle) -> Handle:
        return floats.handle_of(
            floats.values_of(x) * floats.values_of(y) + floats.values_of(z), z.dtype.scalar
        )

    def create_dot(self, a: Handle, b: Handle, d: Handle, *_precision: Any) -> Handle:
        wide = np.promote_types(d.data.dtype, np.float32)  # which holds every int32 too
        product = floats.values_of(a).astype(wide) @ floats.values_of(b).astype(wide)
        return floats.handle_of(product + d.data, d.dtype.scalar)

    def create_extern_elementwise(
        self, _library: str, _path: str, symbol: str, operands: list[Handle], result_type: Any, _is_pure: bool
    ) -> Handle:
        return floats.handle_of(
            libdevice.compute(symbol, [each.data for each in operands]), result_type.scalar
        )

    def create_inline_asm(self, *_arguments: Any) -> Any:
        raise NotImplementedError("inline assembly")

    def create_assert(self, condition: Handle, message: str) -> None:
        if not condition.data.all():
            raise AssertionFailed(message)

    def create_assume(self, _condition: Handle) -> None:
        """A GPU does not check it."""
