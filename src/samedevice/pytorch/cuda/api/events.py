"""`torch.cuda.Event`: a position on the core's timeline."""

import ctypes
import operator
import time
from typing import Any

import torch

from samedevice.pytorch import releases
from samedevice.pytorch.cuda.api import devices, unfinished
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.waits import Wait
from samedevice.pytorch.explanations import explained

_IPC_HANDLE_SIZE = 64


class Event(getattr(torch._C, "Event", object)):  # type: ignore[misc]
    _stream: Any = None
    _timed: bool

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> "Event":
        event = super().__new__(cls)
        event._timed, *_ = map(operator.index, (enable_timing, blocking, interprocess, external))
        return event

    @property
    def device(self) -> torch.device | None:
        return None if self._stream is None else self._stream.device

    @property
    def cuda_event(self) -> int:
        return 0 if self._stream is None else id(self)

    event_id = cuda_event

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_event)

    def record(self, stream: Any = None) -> None:
        stream = _given_or_current(stream)
        devices.require_driver()
        if self.device not in (None, stream.device):
            raise RuntimeError(
                f"Event device {self._stream.device_index} does not match "
                f"recording stream's device {stream.device_index}."
            )
        self._stream, self._position, self._time = stream, core.timeline_position(), time.perf_counter()
        if self._timed:
            unfinished.note_record(*self._place())

    def wait(self, stream: Any = None) -> None:
        waiter = _given_or_current(stream)
        if self._stream is not None:
            devices.require_driver()
            core.note_stream_order(waiter.device_index, waiter.stream_id, *self._place())

    def _place(self) -> tuple[int, int, int]:
        """The GPU, the stream and the position of the latest record."""
        return self._stream.device_index, self._stream.stream_id, self._position

    def _reached(self, kind: Wait) -> None:
        if self._stream is not None:
            devices.require_driver()
            core.note_wait(*self._place(), kind)

    def synchronize(self) -> None:
        self._reached(Wait.REQUESTED)

    def query(self) -> bool:
        self._reached(Wait.QUERY)
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        """Milliseconds on the CPU, which say nothing about a GPU."""
        _require_timeable(self, end_event)
        for event in (self, end_event):  # CUDA answers only for events that are complete
            event._reached(Wait.QUERY)
        return (end_event._time - self._time) * 1000

    def ipc_handle(self) -> bytes:
        """An empty handle. Another process needs no more, as all work before the event has been done."""
        return bytes(_IPC_HANDLE_SIZE)

    @classmethod
    def from_ipc_handle(cls, device: Any, handle: bytes) -> "Event":
        if len(handle) != _IPC_HANDLE_SIZE:
            raise RuntimeError(
                f"cudaIpcEventHandle_t expects byte-like object of size {_IPC_HANDLE_SIZE}, "
                f"but got {len(handle)}"
            )
        if (kind := torch.device(device).type) != "cuda":
            raise RuntimeError(f"Event can only be created on CUDA devices, but got device type {kind}")
        event = cls(interprocess=True)
        event.record(torch.cuda.Stream(device))
        return event

    def __repr__(self) -> str:
        return (
            f"<torch.cuda.Event {self.cuda_event:#x}>"
            if self.cuda_event
            else "<torch.cuda.Event uninitialized>"
        )


def _given_or_current(stream: Any) -> Any:
    if stream is None:
        return torch.cuda.current_stream()
    if not isinstance(stream, torch._C.Stream):
        raise RuntimeError("expected stream to be a torch.Stream or torch.cuda.Stream object")
    if stream.device.type != "cuda":
        raise RuntimeError("Expected stream_.device_type() == DeviceType::CUDA to be true, but got false.")
    return stream


def _require_timeable(start: Event, end: Event) -> None:
    """Refuse to measure between two events, as torch does, or as the driver does for older releases."""
    by_torch = releases.CHECKS_TIMED_EVENTS
    if not isinstance(end, Event):
        raise RuntimeError("expected other to be a torch.cuda.Event object")
    if by_torch and not (start._timed and end._timed):
        raise ValueError("Both events must be created with argument 'enable_timing=True'.")
    if start._stream is None or end._stream is None:
        kind = ValueError if by_torch else RuntimeError
        raise kind("Both events must be recorded before calculating elapsed time.")
    if not (start._timed and end._timed):
        raise devices.cuda_error("invalid resource handle")
    if unfinished.is_unfinished(start._position) or unfinished.is_unfinished(end._position):
        if by_torch:
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        raise devices.cuda_error("device not ready")
    if start.device != end.device:
        reason = f"Both events must be on one GPU, and are on {start.device} and {end.device}"
        raise devices.cuda_error(explained("invalid resource handle", reason))
