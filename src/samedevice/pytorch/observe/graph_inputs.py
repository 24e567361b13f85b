"""Inputs of a CUDA graph that the program has replaced since the capture. A replay still uses the old ones.

An input is stale if its memory has been freed. It is also stale if the name that held it now holds another
tensor of its kind, which no graph reads, and nothing has written to the input since the capture.
"""

import ctypes
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch import incidents
from samedevice.pytorch.cuda.graphs import graph
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.aliases import host_alias
from samedevice.pytorch.tracking import members, origins
from samedevice.pytorch.tracking.failed_call import is_plain_tensor
from samedevice.pytorch.tracking.operands import memory_of
from samedevice.runtime import internal_errors, stacks
from samedevice.runtime.objects import is_a
from samedevice.runtime.stacks import Position

_DEPTH = 2  # of attributes and items below a variable
_MOST_MEMBERS = 64
_SAMPLE_BYTES = 2**16
_REFERENCES_TO_SNAPSHOT = 3  # its frame's and two of ours. One more is the program's, from `locals()`.


class _Name(NamedTuple):
    """A way to a tensor that keeps nothing of the program's alive."""

    text: str  # such as `self.inputs["ids"]`
    root: Callable[[], Any]
    keys: tuple[object, ...]

    def value(self) -> Any:
        value = self.root()
        for key in self.keys:
            if type(value) is dict:
                value = value.get(key)
            else:
                found = members.members_of(value, _MOST_MEMBERS)
                value = next((member.value for member in found if member.key == key), None)
        return value


class _NamedInput(NamedTuple):
    name: _Name
    address: int  # of its storage
    alias: Tensor  # on the CPU
    sample: bytes  # of its values at the capture


@dataclass
class _Inputs:
    """What is known of one graph's inputs."""

    captured_at: list[Position]
    names: dict[int, _Name] = field(default_factory=dict)  # by the address of a storage
    still_named: list[_NamedInput] = field(default_factory=list)  # when the capture ended
    reported: set[int] = field(default_factory=set)


_inputs: "weakref.WeakKeyDictionary[core.Recording, _Inputs]" = weakref.WeakKeyDictionary()


def install() -> None:
    graph.on_capture_begin.add(_find_names)
    graph.on_capture_end.add(_keep_inputs)
    graph.before_replay.add(_check)


def _stack() -> list[Position]:
    return [frame.position for frame in stacks.frames_around(sys._getframe())]


def _is_data_on_gpu(value: Any) -> bool:
    return is_plain_tensor(value) and value.is_cuda and value.layout == torch.strided and not value.is_nested


def _copy_of_variables(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a frame keeps what it last showed, and so would keep a deleted tensor alive."""
    shown = frame.f_locals
    variables = dict(shown)
    if type(shown) is dict and sys.getrefcount(shown) <= _REFERENCES_TO_SNAPSHOT:
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars):
            shown.pop(name, None)
    return variables


def _variables_of(frame: FrameType) -> Callable[[], dict[str, Any]]:
    """A function that gives the frame's variables for as long as it is running."""
    identity = id(frame), frame.f_code

    def variables() -> dict[str, Any]:
        running = (each for each in stacks.outwards(sys._getframe()) if (id(each), each.f_code) == identity)
        return next(map(_copy_of_variables, running), {})

    return variables


def _tensors_under(name: _Name, value: Any, depth: int) -> Iterator[tuple[_Name, Tensor]]:
    if _is_data_on_gpu(value):
        if not is_a(value, torch.nn.Parameter):
            yield name, value
    elif depth:
        if type(value).__weakrefoffset__:  # an object may outlive the variable
            name = _Name(name.text, weakref.ref(value), ())
        for key, suffix, member in members.members_of(value, _MOST_MEMBERS):
            yield from _tensors_under(
                _Name(name.text + suffix, name.root, (*name.keys, key)), member, depth - 1
            )


def _named_tensors() -> Iterator[tuple[_Name, Tensor]]:
    for frame in filter(stacks.is_users, stacks.outwards(sys._getframe())):
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        scopes = [_variables_of(frame), frame.f_globals.copy] if is_function else [frame.f_globals.copy]
        for scope in scopes:
            for variable, value in scope().items():
                if not variable.startswith("__"):
                    yield from _tensors_under(_Name(variable, scope, (variable,)), value, _DEPTH)


def _sample(tensor: Tensor) -> bytes:
    available = tensor.untyped_storage().nbytes() - tensor.storage_offset() * tensor.element_size()
    return ctypes.string_at(tensor.data_ptr(), max(min(available, tensor.nbytes, _SAMPLE_BYTES), 0))


def _find_names(recording: core.Recording) -> None:
    inputs = _inputs[recording] = _Inputs(_stack())
    with internal_errors.contained("name a graph's inputs"), torch._C.DisableTorchFunction():
        for name, tensor in _named_tensors():
            known = inputs.names.get(memory_of(tensor))
            if known is None or len(name.keys) < len(known.keys):
                inputs.names[memory_of(tensor)] = name


def _keep_inputs(recording: core.Recording) -> None:
    inputs = _inputs[recording]
    with internal_errors.contained("name a graph's inputs"), torch._C.DisableTorchFunction():
        inputs.names = {
            address: inputs.names[address] for address in recording.inputs().keys() & inputs.names.keys()
        }
        for address, name in inputs.names.items():
            if _is_data_on_gpu(tensor := name.value()) and memory_of(tensor) == address:
                inputs.still_named.append(_NamedInput(name, address, host_alias(tensor), _sample(tensor)))


def _is_replaced(old: _NamedInput) -> bool:
    new = old.name.value()
    return (
        _is_data_on_gpu(new)
        and memory_of(new) != old.address
        and (new.shape, new.dtype) == (old.alias.shape, old.alias.dtype)
        and _sample(old.alias) == old.sample != _sample(new)
        and not any(memory_of(new) in recording.inputs() for recording in _inputs)
    )


def _check(recording: core.Recording) -> None:
    inputs = _inputs[recording]
    with internal_errors.contained("check a graph's inputs"), torch._C.DisableTorchFunction():
        freed = {address for address, is_freed in recording.inputs().items() if is_freed}
        replaced = {old.address for old in inputs.still_named if _is_replaced(old)}
        stale = (freed | replaced) - inputs.reported
        inputs.reported |= stale
        for address in sorted(stale & inputs.names.keys() or stale):
            _report(inputs, inputs.names.get(address), is_freed=address in freed)


def _report(inputs: _Inputs, name: _Name | None, *, is_freed: bool) -> None:
    new = name.value() if name else None
    origin = origins.origin_of(new) if is_a(new, Tensor) else None
    incidents.on_silent.tell(
        incidents.StaleGraphInput(
            name.text if name else None,
            is_freed,
            _stack(),
            inputs.captured_at,
            origin.made.stack if origin else [],
        )
    )
