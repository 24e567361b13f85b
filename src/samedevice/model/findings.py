"""What a run finds out. The fields are those of the JSON report."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

REPORT_FORMAT = 1


class ExitStatus(IntEnum):
    OK = 0
    FINDINGS = 1
    USAGE = 2
    CANNOT_SIMULATE = 3


@dataclass(frozen=True)
class Span:
    """An expression. Lines count from 1; columns count characters from 0, and the end is exclusive."""

    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True)
class Place:
    """A line of source. `file` is absolute, or a label such as `<string>` or `Cell [3]`."""

    file: str
    line: int
    function: str
    user: bool = True  # the user's own code, not an installed package's
    span: Span | None = None  # the expression that was running
    source: str | None = None  # the whole lines of `span`, or else `line`, as they were when it ran


@dataclass(frozen=True)
class Error:
    type: str
    message: str


@dataclass
class Argument:
    """A tensor, variable or generator that the failing operator was given."""

    name: str  # in the operator's signature
    device: str
    dtype: str | None = None
    shape: list[int] | None = None
    stray: bool = False
    known_as: str | None = None  # as the user knows it: `model.encoder.pos`
    span: Span | None = None  # the expression that holds it, in the finding's `location`


@dataclass
class Remark:
    """A sentence about a place. `kind` is for programs: `made`, `derived`, `moved`, `note`..."""

    kind: str
    text: str
    place: Place | None = None


@dataclass
class ModuleNode:
    """A module with its children, or a tensor that a module holds."""

    name: str
    kind: str  # the module's class, or `parameter`, `buffer` or `attribute`
    device: str | None = None
    stray: bool = False
    children: "list[ModuleNode]" = field(default_factory=list)


@dataclass
class Variable:
    """A name that one of the user's frames could use when the operator failed."""

    frame: int  # an index into the finding's `stack`
    name: str  # a local, a global that the frame's code uses, or `self.NAME`
    kind: str  # `tensor`, `module`, `device`, or `container` for any other holder of the stray
    device: str | None = None  # for a module, that of its first parameter or buffer
    stray: bool = False  # it is the stray, or holds it


@dataclass
class Edit:
    """Lines `line` to `end_line` of `file`, inclusive, before and after a repair."""

    file: str
    line: int
    end_line: int
    before: str
    after: str


@dataclass
class Suggestion:
    description: str
    edits: list[Edit]
    verified: bool = False


@dataclass
class Finding:
    code: str
    message: str  # one sentence, with names in backticks
    stack: list[Place]  # outermost first
    error: Error | None = None
    cause: Place | None = None
    cause_text: str | None = None  # what happened at `cause`: "it was made here"
    operator: str | None = None
    arguments: list[Argument] = field(default_factory=list)
    wanted_device: str | None = None  # where the stray should be
    path: list[Remark] = field(default_factory=list)  # the stray's history, oldest first
    remarks: list[Remark] = field(default_factory=list)
    modules: ModuleNode | None = None
    suggestion: Suggestion | None = None
    count: int = 1
    ranks: list[int] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    origin_stack: list[Place] = field(default_factory=list)  # the user's stack when the stray was made
    variables: list[Variable] = field(default_factory=list)

    @property
    def location(self) -> Place | None:
        """The innermost line of the user's own code, or else the innermost line."""
        return next((p for p in reversed(self.stack) if p.user), self.stack[-1] if self.stack else None)

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for findings that have one cause."""
        place = self.cause or self.location
        return (self.code, place.file, place.line) if place else (self.code, self.message)


@dataclass
class Note:
    """Advice, which never changes the exit status."""

    code: str
    message: str
    place: Place | None = None


@dataclass
class Limit:
    """Something that the program needed and that cannot be simulated."""

    needed: str
    place: Place | None = None
    test: str | None = None


@dataclass
class Report:
    program_exit: int | None = None
    device_ops: int = 0
    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    # Optional parts such as `coverage` and `profile`: plain JSON data, one entry for each process.
    sections: dict[str, list[Any]] = field(default_factory=dict)
    suppressed: int = 0
    format: int = REPORT_FORMAT

    @property
    def exit_status(self) -> int:
        if self.findings:
            return ExitStatus.FINDINGS
        if any(limit.test is None for limit in self.limits):  # a test that meets a limit is skipped
            return ExitStatus.CANNOT_SIMULATE
        return self.program_exit or ExitStatus.OK
