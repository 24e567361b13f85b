"""The program's own stack, seen from our code or from one of the threads that work for the program."""

import sys
import threading
from types import FrameType

import torch

from samedevice.model.places import Place
from samedevice.pytorch import landmarks
from samedevice.runtime import stacks
from samedevice.runtime.stacks import Frame


def innermost_frame() -> FrameType | None:
    """The innermost frame that is not ours. Autograd's threads have none, and get that of `backward`."""
    for frame in stacks.outwards(sys._getframe(1)):
        if not stacks.is_ours(frame):
            return frame
    tops = sys._current_frames().values()
    return next((frame for frame in tops if landmarks.RUN_BACKWARD.matches(frame.f_code)), None)


def places() -> list[Place]:
    return stacks.places_of(stacks.frames_around(innermost_frame()))


def across_threads(frame: FrameType) -> list[Frame]:
    """`frame` and its callers. In a thread of autograd's or DataParallel's, also the waiting thread's."""
    own = stacks.frames_around(frame)
    this_thread = threading.get_ident()
    if this_thread == threading.main_thread().ident:
        return own
    if landmarks.REPLICA_THREAD.is_in(_positions(own)):
        waits_in = landmarks.AWAIT_REPLICAS
    elif torch._C._current_autograd_node() is not None:
        waits_in = landmarks.RUN_BACKWARD
    else:
        return own
    tops = [top for thread, top in sys._current_frames().items() if thread != this_thread]
    waiting = [stack for stack in map(stacks.frames_around, tops) if waits_in.is_in(_positions(stack))]
    return waiting[0] + own if len(waiting) == 1 else own


def _positions(frames: list[Frame]) -> list[stacks.Position]:
    return [frame.position for frame in frames]
