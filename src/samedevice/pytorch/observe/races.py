"""Host memory that is used while a copy to or from it may be in flight."""

import functools
import weakref
from enum import Enum, auto
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.places import Place
from samedevice.pytorch.cuda.api import waits
from samedevice.pytorch.cuda.api.streams import Wait
from samedevice.pytorch.engine.core import core
from samedevice.pytorch.engine.stand_ins.registry import overload
from samedevice.pytorch.observe import line_numbers, pending_copies, pinned_exports
from samedevice.pytorch.observe.elements import Elements, checksum
from samedevice.pytorch.observe.pending_copies import Flight
from samedevice.runtime.journal import journal


class _Use(Enum):
    NONE = auto()
    READ = auto()
    WRITE = auto()


# They have CPU kernels, which look only at a tensor's description.
_BLIND = ("aten::set_", "aten::resize_", "aten::is_set_to", "aten::is_pinned", "aten::as_strided_")
# They have no CPU kernels of their own, but use the elements without calling an operator that has.
_DIRECT = ("aten::copy_", "aten::convolution")
# They use only the elements of their first argument that their indices or mask choose.
_SELECTIVE = ("index", "gather", "scatter", "take", "put", "embedding", "masked")
# `numpy()` calls this before it makes an array.
_BEFORE_EXPORT = "aten::resolve_conj"

# NumPy arrays over pending downloads, with the stack that made each. We cannot see one being read.
_arrays: dict[int, tuple["weakref.ref[Any]", Flight, list[Place]]] = {}
_careful_lines: set[int] = set()  # their copies have had arrays, and then an explicit wait


def install() -> None:
    pending_copies.on_change.append(_connect)
    core.on_pinned_copy(_copied)
    journal.before_report.add(_check_unfinished)


def _connect() -> None:
    pending = pending_copies.any_pending()
    core.on_pinned_use(_used if pending else None)
    core.on_stream_order(pending_copies.order if pending else None)
    core.observe_operators()
    waits.listen(_waited, pending)
    if not pending:
        pinned_exports.unwatch()


def _report(flight: Flight, written: bool, message: str, stack: list[Place] | None = None) -> None:
    cause = line_numbers.place(flight.line)
    stack = line_numbers.stack() if stack is None else stack
    direction = "from" if flight.download else "to"
    journal.record_finding(
        Finding(
            Code.WRITE_DURING_COPY if written else Code.READ_DURING_COPY,
            message.format(copy=f"its copy {direction} cuda:{flight.stream[0]}"),
            stack or ([cause] if cause else []),
            cause=cause,
            cause_text="this copy returns before it is complete, as it has `non_blocking=True`",
        )
    )


def _host_uses(start: int, elements: Elements, written: bool, selective: bool = False) -> None:
    for flight in pending_copies.in_buffer(start):
        meets = elements.lie_within if selective else elements.touch
        if (written or flight.download) and meets(flight.area):
            pending_copies.end(start, flight)
            verb = "overwritten" if written else "read"
            _report(flight, written, f"a tensor is {verb} before anything has waited for {{copy}}")


@functools.cache
def _use_of(operator: str, position: int) -> _Use:
    """Composite operators count for nothing: we see the operators that they are made of."""
    name = operator.partition(".")[0]
    if name in _BLIND or not name.startswith("aten::"):
        return _Use.NONE
    if name not in _DIRECT and not torch._C._dispatch_has_kernel_for_dispatch_key(operator, "CPU"):
        return _Use.NONE
    alias = overload(operator)._schema.arguments[position].alias_info
    return _Use.READ if alias is None else _Use.WRITE if alias.is_write else _Use.NONE


def _used(start: int, description: tuple[Any, ...], operator: str, position: int, with_gpu: bool) -> None:
    if operator == _BEFORE_EXPORT:
        for flight in pending_copies.in_buffer(start):
            if not flight.download and flight.checksum is None:
                flight.checksum = checksum(flight.area)
    elif (use := _use_of(operator, position)) != _Use.NONE:
        elements = Elements(*description)
        # Beside a GPU tensor, the host reads only a scalar. The rest is copied, which `_copied` judges.
        if not with_gpu or (not elements.sizes and operator != "aten::copy_"):
            selective = position == 0 and any(word in operator for word in _SELECTIVE)
            _host_uses(start, elements, use == _Use.WRITE, selective)


def _copied(
    start: int,
    description: tuple[Any, ...],
    storage: Any,
    gpu: int,
    stream_id: int,
    download: bool,
    direct: bool,
    non_blocking: bool,
) -> None:
    elements, stream = Elements(*description), (gpu, stream_id)
    if not direct and not download:  # the host gathers the elements first
        return _host_uses(start, elements, written=False)
    for flight in pending_copies.in_buffer(start):
        if not elements.touch(flight.area):
            continue
        _check_unchanged(start, flight)
        if flight.pending and (download or flight.download) and not flight.precedes(stream):
            pending_copies.end(start, flight)
            verb = "overwritten" if download else "read"
            _report(flight, download, f"a tensor is {verb} on a stream that has not waited for {{copy}}")
        elif download:
            flight.checksum = None
    if direct and non_blocking:
        flight = pending_copies.begin(
            start, storage, Flight(elements.extent, download, stream, line_numbers.current())
        )
        if download:
            pinned_exports.watch(_exported)
        elif not storage.resizable():  # as sharing it with NumPy leaves it
            flight.checksum = checksum(flight.area)


def _exported(start: int, elements: Elements, array: Any) -> None:
    """Without an `array`, Python has been given the values themselves."""
    if array is None:
        return _host_uses(start, elements, written=False)
    for flight in pending_copies.in_buffer(start):
        if flight.download and elements.touch(flight.area):
            key = id(array)
            _arrays[key] = (
                weakref.ref(array, functools.partial(_array_ended, key)),
                flight,
                line_numbers.stack(),
            )


def _array_ended(key: int, _reference: object = None) -> None:
    """If nothing has waited in all its life, whatever read it came too early."""
    if entry := _arrays.pop(key, None):
        _, flight, stack = entry
        if flight.pending and flight.line not in _careful_lines:
            _report(flight, False, "a tensor is handed to NumPy, and nothing waits for {copy}", stack)


def _check_unchanged(start: int, flight: Flight, stack: list[Place] | None = None) -> None:
    if flight.checksum is not None and flight.checksum != checksum(flight.area):
        pending_copies.end(start, flight)
        message = (
            "by this line, a tensor has been overwritten through NumPy, and nothing had waited for {copy}"
        )
        _report(flight, True, message, stack)


def _waited(gpu: int, stream: int, position: int, kind: int) -> None:
    for start, flight in pending_copies.everywhere():
        if flight.precedes((gpu, stream), position):
            _check_unchanged(start, flight)
            pending_copies.end(start, flight)
    if kind not in (Wait.FORCED, Wait.HIDDEN):
        _careful_lines.update(flight.line for _, flight, _ in tuple(_arrays.values()) if not flight.pending)


def _check_unfinished() -> None:
    for key in tuple(_arrays):
        _array_ended(key)
    for start, flight in pending_copies.everywhere():
        _check_unchanged(start, flight, stack=[])
