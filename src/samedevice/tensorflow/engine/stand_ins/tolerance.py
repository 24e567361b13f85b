"""Inputs that the CPU's kernels refuse and a GPU's let through, since checking them would slow it down."""

import re
from collections.abc import Callable
from typing import NamedTuple

from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.runtime.journal import journal
from samedevice.tensorflow.engine.kernel_call import Array, KernelCall, NoStandIn

BAD_INDEX = "an index out of range"
_OUT_OF_RANGE = "is not in \\[|does not index into|out of range|outside the valid range"


class Tolerance(NamedTuple):
    """What a GPU's kernel does with one kind of wrong input."""

    # Takes the call and then its inputs, and returns None if a GPU refuses them after all.
    # There is none if the result depends on memory outside the inputs.
    compute: Callable[..., list[Array] | None] | None
    effect: str = ""  # completes "a GPU silently"
    fault: str = BAD_INDEX
    complaint: str = _OUT_OF_RANGE  # a pattern for the CPU's error


def tolerate(call: KernelCall, tolerances: list[Tolerance]) -> list[Array] | None:
    """What a GPU gives for a call that the CPU refused, or None if it refuses the call too."""
    tolerance = next((one for one in tolerances if re.search(one.complaint, call.cpu_message)), None)
    if tolerance is None:
        return None
    if tolerance.compute is None:
        raise unpredictable(call, tolerance.fault)
    outputs = tolerance.compute(call, *call.inputs())
    if outputs is not None:
        record_note(call, tolerance)
    return outputs


def unpredictable(call: KernelCall, fault: str) -> NoStandIn:
    """The exception for a wrong input that a GPU accepts, with a result that cannot be known."""
    return NoStandIn(f"`{call.node.op}` with {fault}, which a GPU does not check: {call.cpu_message}")


def record_note(call: KernelCall, tolerance: Tolerance) -> None:
    """Tell the user that the call went through only because it ran on a GPU."""
    message = (
        f"`{call.node.op}` was given {tolerance.fault}: "
        f"the CPU refuses it, and a GPU silently {tolerance.effect}"
    )
    journal.record_note(Note(Code.TF_INDEX_OUT_OF_RANGE, message, call.place()))
