"""Carrying findings out of DataLoader's workers and DataParallel's threads, which hand on only text."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import torch

from samedevice.model.findings import Finding
from samedevice.pytorch import landmarks
from samedevice.runtime import caught_errors, failures, internal_errors, patches, stacks
from samedevice.runtime.attachments import Attachment
from samedevice.runtime.stacks import Frame

_REASON = "a worker's error reaches its parent as text, without the tensors that explain it"
_FINDING: Attachment[Finding] = Attachment("workers_finding", travels=True)
_REPLICAS_FRAMES: Attachment[list[Frame]] = Attachment("replicas_frames")


class ParallelCall(NamedTuple):
    wrapper: Any  # a `DataParallel`
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


# Takes the error, its call and the caller. Answers a 1-tuple with a result, or None to let it be raised.
ParallelHandler = Callable[[Exception, ParallelCall, FrameType], tuple[Any] | None]


def carry_findings() -> None:
    """Have each worker diagnose its own error, and send the finding along with the error's text."""
    wrapper = torch._utils.ExceptionWrapper
    construct, reraise = wrapper.__init__, wrapper.reraise

    @patches.wrapping(wrapper, "__init__", _REASON)
    def construct_diagnosed(self: Any, exc_info: Any = None, *args: Any, **kwargs: Any) -> None:
        construct(self, exc_info, *args, **kwargs)
        _, error, _ = exc_info or sys.exc_info()
        if error and (finding := failures.diagnose(error)):
            _FINDING.put(self, finding)
        elif error and landmarks.REPLICA_THREAD.matches(sys._getframe(1).f_code):
            _REPLICAS_FRAMES.put(self, stacks.traceback_frames(error))

    @patches.wrapping(wrapper, "reraise", _REASON)
    def reraise_diagnosed(self: Any) -> None:
        try:
            reraise(self)
        except BaseException as error:
            if finding := _FINDING.of(self):
                attach(error, finding)
            if frames := _REPLICAS_FRAMES.take(self):
                _REPLICAS_FRAMES.put(error, frames)
            patches.hide_own_frame(error)
            raise


def attach(error: BaseException, finding: Finding) -> None:
    """Give its finding to an error that is about to be raised here."""
    failures.attach(error, finding)
    caught_errors.remember_raised(error)


def frames_in_replica(error: BaseException) -> list[Frame]:
    """The frames of the thread in which the error that this one quotes was raised."""
    return _REPLICAS_FRAMES.of(error) or []


def watch_data_parallel(handler: ParallelHandler) -> None:
    """Pass each failing call of a `DataParallel` to `handler`."""
    forward = torch.nn.DataParallel.forward
    reason = "only here can a failed call be tried without replicas, in the modes that it ran in"

    @patches.wrapping(torch.nn.DataParallel, "forward", reason)
    def forward_examined(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return forward(self, *args, **kwargs)
        except Exception as error:
            answer = None
            with internal_errors.contained(f"examine a {type(error).__name__}"):
                answer = handler(error, ParallelCall(self, args, kwargs), sys._getframe())
            _REPLICAS_FRAMES.take(error)  # they hold the replica's tensors, and cannot be pickled
            if answer is None:
                patches.hide_own_frame(error)
                raise
        return answer[0]
