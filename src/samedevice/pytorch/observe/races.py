"""Host memory that is used while a copy to or from it may be in flight."""

import functools
import weakref
from enum import Enum, auto
from typing import Any

import torch

from samedevice.model.places import Place
from samedevice.pytorch import incidents, program_stack
from samedevice.pytorch.cuda.graphs import capture
from samedevice.pytorch.engine import core, waits
from samedevice.pytorch.engine.stand_ins.invocation import overload
from samedevice.pytorch.engine.waits import Wait
from samedevice.pytorch.incidents import EarlyUse, Race
from samedevice.pytorch.observe import line_numbers, pending_copies, pinned_exports, stream_order
from samedevice.pytorch.observe.elements import Elements, checksum
from samedevice.pytorch.observe.stream_order import PendingCopy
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
_arrays: dict[int, tuple["weakref.ref[Any]", PendingCopy, list[Place]]] = {}
_awaited_with_arrays: set[PendingCopy] = set()  # ended since the last explicit wait, and their arrays live
_careful_lines: set[int] = set()  # their copies have had arrays, and then an explicit wait


def install() -> None:
    pending_copies.install()
    pinned_exports.install()
    pending_copies.on_change.add(_connect)
    core.on_pinned_copy(_copied)
    journal.before_report.add(_check_unfinished)


def _connect() -> None:
    """Listen to the program only while a copy is pending, since that slows every operator."""
    pending = pending_copies.any_pending()
    core.on_pinned_use(_used if pending else None)
    core.on_stream_order(stream_order.order if pending else None)
    core.observe_operators()
    if pending:
        waits.listen(_waited)
    else:
        waits.stop_listening(_waited)
        pinned_exports.unwatch()


def _report(copy: PendingCopy, use: EarlyUse, stack: list[Place] | None = None) -> None:
    stack = program_stack.places() if stack is None else stack
    gpu, _ = copy.stream
    incidents.on_silent.tell(Race(use, stack, line_numbers.place(copy.line), gpu, copy.download))


def _host_uses(start: int, elements: Elements, written: bool, selective: bool = False) -> None:
    """Judge a use by the host. A `selective` one may skip elements, so it counts only if all are at risk."""
    meets = elements.lie_within if selective else elements.touch
    for copy in pending_copies.in_buffer(start):
        if (written or copy.download) and meets(copy.area):
            pending_copies.end(copy)
            _report(copy, EarlyUse.WRITE if written else EarlyUse.READ)


@functools.cache
def _use_of(operator: str, position: int) -> _Use:
    """What an operator does to an argument. A composite does nothing, as we see the operators inside it."""
    name = operator.partition(".")[0]
    if name in _BLIND or not name.startswith("aten::"):
        return _Use.NONE
    if name not in _DIRECT and not torch._C._dispatch_has_kernel_for_dispatch_key(operator, "CPU"):
        return _Use.NONE
    alias = overload(operator)._schema.arguments[position].alias_info
    return _Use.READ if alias is None else _Use.WRITE if alias.is_write else _Use.NONE


def _used(start: int, description: tuple[Any, ...], operator: str, position: int, with_gpu: bool) -> None:
    """Judge a pinned tensor that an operator takes as its argument at `position`."""
    if capture.is_at_work():
        return
    if operator == _BEFORE_EXPORT:
        for copy in pending_copies.in_buffer(start):
            if not copy.download and copy.checksum is None:
                copy.checksum = checksum(copy.area)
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
    """Judge a copy between a pinned tensor and a GPU. It is `direct` unless it passes through a temporary."""
    if capture.is_at_work():
        return None
    elements, stream = Elements(*description), (gpu, stream_id)
    if not direct and not download:  # the host gathers the elements first
        return _host_uses(start, elements, written=False)
    for copy in pending_copies.in_buffer(start):
        if not elements.touch(copy.area):
            continue
        _check_unchanged(copy)
        if copy.pending and (download or copy.download) and not copy.precedes(stream):
            pending_copies.end(copy)
            _report(copy, EarlyUse.WRITE_ON_OTHER_STREAM if download else EarlyUse.READ_ON_OTHER_STREAM)
        elif download:
            copy.checksum = None
    if direct and non_blocking:
        copy = pending_copies.begin(
            storage, PendingCopy(start, elements.extent, download, stream, line_numbers.current())
        )
        if download:
            pinned_exports.watch(_exported)
        elif not storage.resizable():  # as sharing it with NumPy leaves it
            copy.checksum = checksum(copy.area)


def _exported(start: int, elements: Elements, array: Any) -> None:
    """Judge a tensor that is handed to NumPy. Without an `array`, Python got the values themselves."""
    if array is None:
        return _host_uses(start, elements, written=False)
    downloads = [
        copy for copy in pending_copies.in_buffer(start) if copy.download and elements.touch(copy.area)
    ]
    if downloads:
        key, latest = id(array), downloads[-1]
        latest.arrays.add(key)
        reference = weakref.ref(array, functools.partial(_array_ended, key))
        _arrays[key] = (reference, latest, program_stack.places())


def _array_ended(key: int, _reference: object = None) -> None:
    """Report an array if nothing waited in all its life, since whatever read it came too early."""
    if entry := _arrays.pop(key, None):
        _, copy, stack = entry
        copy.arrays.discard(key)
        if not copy.arrays:
            _awaited_with_arrays.discard(copy)
        if copy.pending and copy.line not in _careful_lines:
            _report(copy, EarlyUse.HANDED_TO_NUMPY, stack)


def _check_unchanged(copy: PendingCopy, stack: list[Place] | None = None) -> None:
    """Report an upload whose source has changed without an operator, which only NumPy can do."""
    if copy.checksum is not None and copy.checksum != checksum(copy.area):
        pending_copies.end(copy)
        _report(copy, EarlyUse.WRITE_THROUGH_NUMPY, stack)


def _waited(gpu: int, stream: int, position: int, kind: int) -> None:
    for copy in pending_copies.completed_at((gpu, stream), position):
        _check_unchanged(copy)
        pending_copies.end(copy)
        if copy.arrays:
            _awaited_with_arrays.add(copy)
    if kind not in (Wait.FORCED, Wait.HIDDEN):
        _careful_lines.update(copy.line for copy in tuple(_awaited_with_arrays))
        _awaited_with_arrays.clear()


def _check_unfinished() -> None:
    for key in tuple(_arrays):
        _array_ended(key)
    for copy in pending_copies.everywhere():
        _check_unchanged(copy, stack=[])
