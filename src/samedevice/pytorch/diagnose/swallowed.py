"""Conversions to NumPy that a library has tried, and whose error it may have kept to itself.

`numpy.array_equal` then answers False, and others go on to fail in words that say nothing of a GPU.
"""

import ast

from samedevice.model.places import innermost_user
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.gpu import is_on_gpu
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime import source
from samedevice.runtime.journal import journal
from samedevice.runtime.objects import evaluate
from samedevice.runtime.stacks import Frame, Position

_latest: list[Position] = []  # the user's expression under which one was last refused, if one was
journal.on_fresh_start.add(_latest.clear)


def note(call: FailedCall, frames: list[Frame]) -> None:
    """For a call that has failed, and whose error is about to be raised in the last of `frames`."""
    users = innermost_user(frames)
    if call.name == "numpy" and users and users is not frames[-1] and is_on_gpu(call.args[0]):
        _latest[:] = [users.position]


def tensors_behind(failure: Failure) -> list[Operand]:
    """The GPU tensors that the failing statement has given to a library which could not convert them."""
    site, frame = source.site_at(_latest[0]) if _latest else None, failure.user_frame
    if not (site and frame and failure.site) or site.statement is not failure.site.statement:
        return []
    named = (
        (ast.unparse(part), evaluate(part, frame.live))
        for part in ast.walk(site.node)
        if isinstance(part, ast.expr)
    )
    return [operand for operand in operands.flatten(named) if operand.on_gpu]
