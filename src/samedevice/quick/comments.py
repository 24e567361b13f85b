"""`# samedevice: every-round`."""

import re

from samedevice.config.logical_lines import logical_line_at
from samedevice.runtime.stacks import Frame

_DIRECTIVE = re.compile(r"#\s*samedevice\s*:\s*every-round\b")


def ask_for_every_round(frames: list[Frame]) -> bool:
    """Whether the comment is on one of the user's statements that are running: a loop, or a call of one."""
    lines = (logical_line_at(frame.position.place) for frame in frames if frame.user)
    return any(_DIRECTIVE.search(comment) for line in lines if line for comment in line.comments)
