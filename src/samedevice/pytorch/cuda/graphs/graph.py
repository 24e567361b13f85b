"""`torch.cuda.CUDAGraph`. torch's own Python class is kept, and given a base of ours."""

import inspect
import itertools
import sys
import types
import warnings
from typing import Any

import torch

from samedevice.pytorch import engine_errors
from samedevice.pytorch.cuda.api import devices
from samedevice.pytorch.cuda.graphs import capture
from samedevice.pytorch.cuda.graphs.capture import Capture
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.natives import nothing, replace_public
from samedevice.runtime import limits, patches
from samedevice.runtime.listeners import Listeners

Pool = tuple[int, int]

_REASON = "CUDA's graphs need the driver"
_ERROR_MODES = ("global", "thread_local", "relaxed")
_DEFAULT_STREAM = 0
_NEEDING_THE_DRIVER = """
    debug_dump raw_cuda_graph raw_cuda_graph_exec get_graph_data get_currently_capturing_graph
    begin_capture_to_if_node end_capture_to_conditional_node begin_capture_to_while_node
    set_conditional_handle_for_current_node
"""

_pool_numbers = itertools.count(1)

on_capture_begin: Listeners[[core.Recording]] = Listeners()
on_capture_end: Listeners[[core.Recording]] = Listeners()
before_replay: Listeners[[core.Recording]] = Listeners()


def _refusal(message: str) -> Exception:
    return engine_errors.refusal(RuntimeError(message))


class _NativeGraph:
    """What `torch._C._CUDAGraph` does."""

    _capture: Capture | None = None  # while it lasts
    _recording: core.Recording | None = None  # once a capture has succeeded
    _pool: Pool
    _has_graph_exec = False

    def __new__(cls, keep_graph: bool = False) -> "_NativeGraph":
        return super().__new__(cls)

    def capture_begin(self, pool: Pool | None = None, capture_error_mode: str = "global") -> None:
        devices.require_driver()
        if capture_error_mode not in _ERROR_MODES:
            raise RuntimeError(
                "Unknown capture error mode. Expected `global`, `thread_local`, or `relaxed`, "
                f"got {capture_error_mode}"
            )
        if self._recording is not None:
            raise _refusal(
                "This CUDAGraph instance already owns a captured graph. "
                "To capture a new graph, create a new instance."
            )
        gpu = core.current_device()
        if core.current_stream(gpu) == _DEFAULT_STREAM:
            raise _refusal(
                "CUDA graphs must be captured on a non-default stream. "
                "(However, after capture, it's ok to replay them on the default stream.)"
            )
        if capture.current():
            raise limits.cannot_simulate("a CUDA graph that is captured during the capture of another")
        self._pool = pool or (next(_pool_numbers), 0)
        self._capture = Capture(
            core.Recording(), gpu, core.current_stream(gpu), capture_error_mode == "relaxed"
        )
        on_capture_begin.tell(self._capture.recording)
        self._capture.begin()

    def capture_end_pre(self) -> None:
        ended = self._capture
        if ended is None or (ended.gpu, ended.stream) != (core.current_device(), core.current_stream(-1)):
            raise _refusal("Capture must end on the same stream it began on.")
        self._capture = None
        ended.end()
        if ended.is_invalid:
            error = devices.cuda_error("operation failed due to a previous error during capture")
            raise engine_errors.refusal(error)
        if not len(ended.recording):
            warnings.warn(
                "The CUDA Graph is empty. This usually means that the graph was attempted to be captured "
                "on wrong device or stream.",
                stacklevel=2,
            )
        self._recording = ended.recording
        on_capture_end.tell(ended.recording)

    capture_end = capture_end_pre
    capture_end_post = register_generator_state = enable_debug_mode = _retain_pool = nothing

    def instantiate(self) -> None:
        self._captured("replay")
        self._has_graph_exec = True

    def replay(self) -> None:
        devices.require_driver()
        recording = self._captured("replay")
        if capture.current():
            raise limits.cannot_simulate("a CUDA graph that is replayed during the capture of another")
        before_replay.tell(recording)
        capture.replay(recording)

    def reset(self) -> None:
        self._recording, self._has_graph_exec = None, False

    def pool(self) -> Pool:
        self._captured("pool()")
        return self._pool

    def pools(self) -> list[Pool]:
        self._captured("pools()")
        return [self._pool]

    def _captured(self, method: str) -> core.Recording:
        if self._recording is None:
            raise _refusal(f"Called CUDAGraph::{method} without a preceding successful capture.")
        return self._recording


def _on_our_base(original: type) -> type:
    """A class with the same methods. Python cannot change a base that is a native class."""
    members = {
        name: value for name, value in vars(original).items() if name not in ("__dict__", "__weakref__")
    }
    for name in _NEEDING_THE_DRIVER.split():
        members[name] = staticmethod(limits.declining(f"the nodes of a CUDA graph (CUDAGraph.{name})"))
    rebuilt = type(original.__name__, (_NativeGraph,), members)
    for member in map(inspect.unwrap, members.values()):
        if isinstance(member, types.FunctionType) and member.__closure__:
            cells = dict(zip(member.__code__.co_freevars, member.__closure__, strict=True))
            if "__class__" in cells:  # which `super()` reads
                cells["__class__"].cell_contents = rebuilt
    return rebuilt


def install() -> None:
    graphs: Any = sys.modules["torch.cuda.graphs"]
    replace_public("CUDAGraph", _on_our_base(graphs.CUDAGraph), _REASON, graphs)
    for owner in (torch._C, graphs):
        patches.supply(owner, "_graph_pool_handle", lambda: (0, next(_pool_numbers)), _REASON)
