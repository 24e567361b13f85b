"""An error that may be a device error, with what was running when it was raised."""

import ast
import functools
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, final

from samedevice.model.codes import Code
from samedevice.model.places import innermost_user
from samedevice.pytorch import engine_errors, landmarks
from samedevice.pytorch.messages import Reading
from samedevice.pytorch.objections import Objection
from samedevice.pytorch.tracking import origins
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.pytorch.tracking.operands import Operand
from samedevice.runtime import failures, source
from samedevice.runtime.stacks import Frame, Position
from samedevice.syntax.sites import Site


@final
@dataclass
class Failure:
    error: BaseException
    reading: Reading  # what its message says, or what we worked out where the message does not
    frames: list[Frame]
    call: FailedCall | None  # None if Python code raised it, or a function that we do not watch
    operands: list[Operand] = field(default_factory=list)
    autograd_node: Any = None  # the one whose backward failed
    traced_node: Any = None  # the one of torch.compile's graph that failed

    @property
    def code(self) -> Code:
        """The kind of refusal. For a mismatch, the cause will give the finding a better code."""
        return self.reading.code

    @functools.cached_property
    def message(self) -> str:
        return failures.message_of(self.error)

    @property
    def call_name(self) -> str:
        return self.call.name if self.call else ""

    @property
    def objection(self) -> Objection | None:
        """Why a library that we supply has refused the call, if one has."""
        return self.call.objection if self.call else None

    @functools.cached_property
    def stack(self) -> list[Position]:
        return [frame.position for frame in self.frames]

    @functools.cached_property
    def user_frame(self) -> Frame | None:
        return innermost_user(self.frames)

    @functools.cached_property
    def site(self) -> Site | None:
        """The user's expression that failed."""
        return source.site_at(self.user_frame.position) if self.user_frame else None

    def frame_of(self, function: CodeType) -> FrameType | None:
        """The innermost frame of a function, if it was still running."""
        return next((frame.live for frame in reversed(self.frames) if frame.position.code is function), None)

    @property
    def is_raised_by_user(self) -> bool:
        """Whether a `raise` statement of the user's own raised it."""
        is_users_line = not self.call and bool(self.frames) and self.frames[-1].user
        return is_users_line and self.site is not None and isinstance(self.site.node, ast.Raise)

    @property
    def is_in_backward(self) -> bool:
        """Whether one of autograd's own nodes raised it, and not a hook or a `backward` method."""
        return landmarks.RUN_BACKWARD.is_in(self.stack[-1:])

    @property
    def forward_stack(self) -> list[Position]:
        """The stack of the call whose backward pass failed, if one did and the call was recent."""
        raised = engine_errors.behind(self.message) if self.is_in_backward else None
        if raised and raised.autograd_node is not None:
            return origins.forward_stack_of(raised.autograd_node)
        node = self.autograd_node
        return [] if node is None else origins.forward_stack_of(node._sequence_nr())

    @property
    def module_calls(self) -> list[FrameType]:
        """The frame of each module that was being called, outermost first."""
        return [frame.live for frame in self.frames if landmarks.MODULE_CALL.matches(frame.position.code)]

    @property
    def involves_gpu(self) -> bool:
        return any(operand.on_gpu for operand in self.operands)
