"""The capture that a thread is making, and what CUDA forbids while it lasts."""

import threading
from dataclasses import dataclass

from samedevice.pytorch import engine_errors, releases
from samedevice.pytorch.cuda.api import devices
from samedevice.pytorch.engine import core, waits

_PAGEABLE_COPY = (
    "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU tensor is pinned. "
    "Please use tensor.pin_memory() or allocate the tensor with pin_memory=True."
)


@dataclass(eq=False)
class Capture:
    recording: core.Recording
    gpu: int
    stream: int
    is_relaxed: bool  # it lets the thread wait for streams that are not part of it
    is_invalid: bool = False

    def begin(self) -> None:
        _thread.capture = self
        self.recording.begin()
        waits.listen(self._refuse_wait)

    def end(self) -> None:
        waits.stop_listening(self._refuse_wait)
        self.recording.end()
        _thread.capture = None

    def _refuse_wait(self, gpu: int, stream: int, _position: int, _kind: int) -> None:
        is_own_stream = gpu == self.gpu and stream in (self.stream, core.ALL_STREAMS)
        if current() is not self or (self.is_relaxed and not is_own_stream):
            return
        try:
            engine_errors.refuse_unless_waived(
                devices.cuda_error("operation not permitted when stream is capturing")
            )
        except Exception:
            self.is_invalid = True
            raise


class _Thread(threading.local):
    capture: Capture | None = None
    is_replaying = False


_thread = _Thread()


def current() -> Capture | None:
    return _thread.capture


def replay(recording: core.Recording) -> None:
    _thread.is_replaying = True
    try:
        recording.replay()
    finally:
        _thread.is_replaying = False


def is_at_work() -> bool:
    """Whether this thread's operators are a graph's. What they do with host memory, a GPU would do later."""
    return _thread.is_replaying or _thread.capture is not None


def pageable_copy_in_capture() -> None:
    """In older releases only the wait that follows a blocking copy fails."""
    if releases.CAPTURE_CHECKS_PINNING:
        engine_errors.refuse_unless_waived(RuntimeError(_PAGEABLE_COPY))
