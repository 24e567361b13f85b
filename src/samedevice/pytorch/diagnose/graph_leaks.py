"""Finding the variable that keeps tensors of past steps, with their graphs."""

import linecache
import re
import traceback
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType, TracebackType
from typing import Any, NamedTuple

import torch

from samedevice.model.places import Place
from samedevice.pytorch.observe import line_numbers
from samedevice.runtime import stacks

_FEWEST_KEPT = 3


class Keeper(NamedTuple):
    text: str
    place: Place | None


def find(trace: TracebackType | None) -> Keeper | None:
    """Only for an error that has ended something: reading a frame's variables keeps them alive."""
    most, keeper = _FEWEST_KEPT - 1, None
    for frame in (frame for frame, _ in traceback.walk_tb(trace) if line_numbers.is_users(frame)):
        for name, value in _variables(frame):
            graphs, terms = _graphs_in(value), _terms_of(value)
            if (graphs or terms) > most:
                most = graphs or terms
                kept = f"keeps {most:,} tensors" if graphs else f"is a sum that keeps {most:,} terms"
                keeper = Keeper(f"`{name}` {kept} with their graphs", _extended_at(frame, name))
    return keeper


def _variables(frame: FrameType) -> Iterator[tuple[str, Any]]:
    used = {name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals}
    for name, value in {**used, **frame.f_locals}.items():
        yield name, value
        if name == "self" and hasattr(value, "__dict__"):
            yield from ((f"self.{attribute}", item) for attribute, item in vars(value).items())


def _has_graph(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor) and value.is_cuda and value.grad_fn is not None


def _graphs_in(value: Any, depth: int = 2) -> int:
    if not depth or not issubclass(type(value), (list, tuple, deque, dict)):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return sum(_has_graph(item) or _graphs_in(item, depth - 1) for item in tuple(items))


def _terms_of(value: Any) -> int:
    """How long a chain of additions made a scalar."""
    node, terms = value.grad_fn if _has_graph(value) and value.numel() == 1 else None, 0
    while node is not None and node.name().startswith("AddBackward"):
        node, terms = node.next_functions[0][0], terms + 1
    return terms


def _extended_at(frame: FrameType, name: str) -> Place | None:
    """The one line of the frame's code that adds to `name`."""
    code, target = frame.f_code, re.escape(name)
    adding = re.compile(
        rf"\s*{target}(\[.*\])?(\.(append|extend)\(|\s*\+=|\s*=\s*{target}\s*\+)|\s*{target}\[.*\]\s*="
    )
    offsets = {line: start for start, _, line in code.co_lines() if line}
    found = [line for line in offsets if adding.match(linecache.getline(code.co_filename, line))]
    return replace(stacks.Position(code, offsets[found[0]]).place, span=None) if len(found) == 1 else None
