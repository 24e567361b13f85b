"""Streams. Work is done at once; the core's timeline tracks what a GPU would still owe."""

import ctypes
import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import torch

from samedevice.pytorch.cuda.api import devices, unfinished
from samedevice.pytorch.cuda.api.events import Event
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.natives import replace_public, supply
from samedevice.pytorch.engine.waits import Wait
from samedevice.runtime import patches
from samedevice.runtime.listeners import Listeners

_CUDA = 1  # c10::DeviceType
_STREAMS_PER_POOL = 32
_REASON = "CUDA's streams and events need the driver"

before_synchronize: Listeners[[]] = Listeners()  # the host is about to wait for a whole GPU

_priorities: dict[int, int] = {}


@functools.cache
def _pool(_gpu: int, _priority: int) -> Iterator[int]:
    """The ids of a GPU's streams of one priority. As on CUDA, they are few, and handed out in turn."""
    return itertools.cycle([core.new_stream() for _ in range(_STREAMS_PER_POOL)])


class Stream(torch._C.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> "Stream":
        if unknown := identity.keys() - {"stream_id", "device_index", "device_type", "stream_ptr"}:
            raise TypeError(f"{min(unknown)!r} is an invalid keyword argument for this function")
        if "stream_id" not in identity:
            devices.require_driver()
            with torch.cuda.device(device):
                index = torch.cuda.current_device()
            priority = max(min(operator.index(priority), 0), cls.priority_range()[1])
            stream_id = next(_pool(index, priority))
            _priorities[stream_id] = priority
            identity = {"stream_id": stream_id, "device_index": index, "device_type": _CUDA}
        return super().__new__(cls, **identity)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    @property
    def priority(self) -> int:
        return _priorities.get(self.stream_id, 0)

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        """The version of the protocol by which other libraries take a stream, and its handle."""
        return 0, self.cuda_stream

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def wait_stream(self, stream: Any) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def synchronize(self) -> None:
        self._drained(Wait.STREAM)

    def query(self) -> bool:
        self._drained(Wait.QUERY)
        return True

    def _drained(self, kind: Wait) -> None:
        devices.require_driver()
        core.note_wait(*_identity(self), core.timeline_position(), kind)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and _identity(self) == _identity(other)

    def __hash__(self) -> int:
        return hash(_identity(self))

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None, priority: int = 0) -> "ExternalStream":
        if priority:
            raise RuntimeError("Priority was explicitly set for an external stream")
        with torch.cuda.device(device):
            index = torch.cuda.current_device()
        return super().__new__(cls, stream_id=stream_ptr, device_index=index, device_type=_CUDA)


def _identity(stream: Any) -> tuple[int, int]:
    return stream.device_index, stream.stream_id


def _stream_data(stream_id: int, index: int) -> tuple[int, int, int]:
    if not -1 <= index < core.device_count():
        raise RuntimeError(f"Device index value {index} is out of index range [0, {core.device_count()})")
    return stream_id, core.current_device() if index < 0 else index, _CUDA


def _current_stream_data(index: int) -> tuple[int, int, int]:
    _, gpu, kind = _stream_data(0, index)
    return core.current_stream(gpu), gpu, kind


def _is_capturing() -> bool:
    devices.require_driver()
    return core.is_capturing()


def _sleep(cycles: int) -> None:
    if not isinstance(cycles, int):
        raise RuntimeError("torch.cuda._sleep(): expected 'int'")
    devices.require_driver()
    unfinished.note_sleep(cycles)


def _set_stream(stream_id: int, device_index: int, device_type: int) -> None:
    core.set_device(device_index)
    core.set_stream(device_index, stream_id)


def _synchronize() -> None:
    before_synchronize.tell()
    core.note_wait(core.current_device(), core.ALL_STREAMS, core.timeline_position(), Wait.REQUESTED)


def install() -> None:
    unfinished.install()
    for kind in (Stream, Event, ExternalStream):
        kind.__module__ = torch.cuda.streams.__name__
        replace_public(kind.__name__, kind, _REASON, torch.cuda.streams)
    supply(
        _REASON,
        _cuda_getCurrentStream=_current_stream_data,
        _cuda_getCurrentRawStream=core.current_stream,
        _cuda_getDefaultStream=lambda index: _stream_data(0, index),
        _cuda_getStreamFromExternal=_stream_data,
        _cuda_setStream=_set_stream,
        _cuda_synchronize=_synchronize,
        _cuda_isCurrentStreamCapturing=_is_capturing,
        _cuda_sleep=_sleep,
    )
    name = "_cuda_isCurrentStreamCapturing"  # which that module took from `torch._C` on import
    patches.replace(torch.cuda.graphs, name, getattr(torch._C, name), _REASON)
