"""Stacks that see through AutoGraph, which runs a generated copy of each function that it converts.

TensorFlow maps that copy back to the user's source by line, so these stacks have no columns.
"""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from samedevice.model import ownership
from samedevice.model.places import Place
from samedevice.runtime import stacks
from samedevice.tensorflow import internals


class StackLine(NamedTuple):
    """One entry of a stack. The entries of a graph operator's `traceback` have the same attributes."""

    filename: str
    lineno: int
    name: str  # of the function


LineStack = Sequence[StackLine]  # outermost first


def current_stack() -> LineStack:
    """This thread's stack.

    TensorFlow's `extract_stack` will not do: it can let its code objects go, and then crash on reading them.
    """
    originals = internals.autograph_source_map()
    lines = []
    for frame in stacks.outwards(sys._getframe()):
        filename, number = frame.f_code.co_filename, frame.f_lineno
        lines.append(StackLine(*originals.get((filename, number), (filename, number, frame.f_code.co_name))))
    return lines[::-1]


def user_lines(stack: LineStack | None) -> list[StackLine]:
    """The entries that are in the user's own code, innermost first."""
    return [line for line in reversed(list(stack or ())) if ownership.is_users(line.filename)]


def user_place(stack: LineStack | None) -> Place | None:
    """The innermost line of the user's own code."""
    lines = user_lines(stack)
    return stacks.line_place(lines[0].filename, lines[0].lineno, function_name(lines[0])) if lines else None


def function_name(line: StackLine) -> str:
    return line.name or "<lambda>"  # AutoGraph's map has no name for one
