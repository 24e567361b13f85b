"""Scatters with an index out of range. A GPU drops such an update, unless it borrows the CPU's code."""

import os
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from samedevice.tensorflow import internals
from samedevice.tensorflow.engine.kernel_call import Array, KernelCall, Refusal
from samedevice.tensorflow.engine.stand_ins import tolerance
from samedevice.tensorflow.engine.stand_ins.tolerance import Tolerance

_UPDATES = ("Add", "Sub", "Min", "Max", "Update")

INTO_TENSORS = ("ScatterNd", "ScatterNdNonAliasingAdd", *(f"TensorScatter{how}" for how in _UPDATES))
# These are mended before they run: the CPU's kernel has changed part of the variable by the time it refuses.
INTO_VARIABLES = (
    *(f"{kind}Scatter{how}" for kind in ("", "Resource") for how in (*_UPDATES, "Mul", "Div")),
    *(f"{kind}ScatterNd{how}" for kind in ("", "Resource") for how in _UPDATES),
)


class _Scatter(NamedTuple):
    """The inputs of any scatter, in one form."""

    shape: tuple[int, ...]  # of the tensor or the variable that is written to
    indices: Array
    updates: Array
    coordinates: Array  # the indices, with a last axis that holds one position's coordinates

    @classmethod
    def of(cls, call: KernelCall) -> "_Scatter":
        if call.node.op == "ScatterNd":
            indices, updates, sizes = call.inputs()
            shape = tuple(sizes.ravel().tolist())
        else:
            target, indices, updates = call.inputs()
            shape = target.shape
        takes_coordinates = call.node.op in INTO_TENSORS or "ScatterNd" in call.node.op
        has_coordinates = takes_coordinates and indices.ndim > 1
        return cls(shape, indices, updates, indices if has_coordinates else indices[..., None])

    def is_well_formed(self) -> bool:
        """Whether the shapes agree. One number may stand for all the updates."""
        *positions, depth = self.coordinates.shape
        return depth <= len(self.shape) and self.updates.shape in ((), (*positions, *self.shape[depth:]))

    def inside(self) -> Array:
        """For each position, whether it is in range."""
        sizes = np.asarray(self.shape[: self.coordinates.shape[-1]])
        return ((self.coordinates >= 0) & (self.coordinates < sizes)).all(axis=-1)

    def kept(self) -> tuple[Array, Array]:
        """The indices and the updates that are in range."""
        inside = self.inside()
        return self.indices[inside], self.updates[inside] if self.updates.ndim else self.updates


def refusal(call: KernelCall) -> Refusal | None:
    """The error for an index out of range, where only a GPU raises one.

    For determinism a GPU borrows the CPU's code, and does not pass `bad_indices_policy="IGNORE"` on to it.
    """
    if not _ignores_bad_indices(call) or not _is_on_cpu_for_determinism():
        return None
    scatter = _Scatter.of(call)
    if not scatter.is_well_formed() or 0 in scatter.shape or scatter.inside().all():
        return None
    last = np.argwhere(~scatter.inside())[-1]
    position = ",".join(map(str, last))
    coordinates = ", ".join(map(str, scatter.coordinates[tuple(last)]))
    shape = ",".join(map(str, scatter.shape))
    message = f"indices[{position}] = [{coordinates}] does not index into shape [{shape}]"
    return Refusal(tf.errors.INVALID_ARGUMENT, message)


def updates_to_apply(call: KernelCall) -> tuple[Array, Array]:
    """The indices and the updates with which the CPU's kernel does to a variable what a GPU's would."""
    scatter = _Scatter.of(call)
    if _ignores_bad_indices(call) or _is_checked(scatter) or not scatter.is_well_formed():
        return scatter.indices, scatter.updates
    tolerance.record_note(call, _DROPS_UPDATE)
    return scatter.kept()


def _ignores_bad_indices(call: KernelCall) -> bool:
    return call.attribute("bad_indices_policy") == "IGNORE"


def _is_on_cpu_for_determinism() -> bool:
    is_exempt = os.environ.get("TF_DISABLE_SCATTER_OP_DETERMINISM", "").lower() in ("1", "true")
    return internals.is_deterministic() and not is_exempt


def _is_checked(scatter: _Scatter) -> bool:
    """Whether a GPU runs the CPU's code, checks included. It always does for integers and booleans."""
    return scatter.updates.dtype.kind in "iub" or _is_on_cpu_for_determinism()


def _into_tensor(call: KernelCall, *inputs: Array) -> list[Array] | None:
    scatter = _Scatter.of(call)
    if _is_checked(scatter):
        return None
    inside = scatter.inside()
    indices, updates = scatter.coordinates[inside], scatter.updates[inside]
    if call.node.op == "ScatterNd":
        return [tf.scatter_nd(indices, updates, scatter.shape)]
    operator = "TensorScatterAdd" if call.node.op == "ScatterNdNonAliasingAdd" else call.node.op
    return [getattr(tf.raw_ops, operator)(tensor=inputs[0], indices=indices, updates=updates)]


_DROPS_UPDATE = Tolerance(_into_tensor, "drops the update")

OPERATORS = {name: [_DROPS_UPDATE] for name in INTO_TENSORS}
