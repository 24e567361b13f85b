"""A finding and its parts. The fields are those of the JSON report."""

from dataclasses import dataclass, field

from samedevice.model.codes import Code
from samedevice.model.places import Place, Span, innermost_user
from samedevice.model.text_enum import TextEnum


class RemarkKind(TextEnum):
    """What a remark is about. Diagnosis gives these, and `fix` chooses its edits by them."""

    # The steps of a stray's path.
    MADE = "made"  # from no other tensor
    DERIVED = "derived"
    MOVED = "moved"
    COPIED = "copied"  # by `copy.deepcopy`
    LOADED = "loaded"
    BATCHED = "batched"  # by a DataLoader
    ASSIGNED = "assigned"  # to an attribute of a module
    MODULE_MOVED = "module-moved"  # its module moved without it
    DROPPED_MOVE = "dropped-move"

    # Other places that matter.
    STALE_DEVICE = "stale-device"  # where a `self.device` was set
    BARE_DEVICE = "bare-device"  # a `torch.device(...)` whose result is dropped
    FORWARD = "forward"  # the line whose backward pass failed
    DEFAULT_DEVICE = "default-device"  # a parameter for the device, which a call left out
    DEVICE_USED = "device-used"  # where a device that the cause chose made or moved the stray
    MOVED_ELSEWHERE = "moved-elsewhere"  # another call of the stray's helper, whose result is moved
    SIBLING_MOVED = "sibling-moved"  # where the stray's holder moved its other tensors
    COLLECTED = "collected"  # where the stray was put in a list
    NARROWED = "narrowed"  # where a tensor got half precision
    SWITCH = "switch"  # what turned a mode on: autocast, determinism, `eval()`, a choice of kernels
    WRAPPED = "wrapped"  # where a `DataParallel` was built
    LIBRARY = "library"  # `library_cause`, with the release that it is in
    CARD = "card"  # `passes_on`, in words

    # Where a full GPU's memory went.
    REQUEST = "request"
    HOLDER = "holder"
    GROWTH = "growth"
    KEEPER = "keeper"

    NOTE = "note"
    HELP = "help"  # advice for this finding, in place of that for its code
    STOPPED = "stopped"  # why --keep-going could not carry on
    LIKELY = "likely"  # a kind of bug that usually gives a logged error


class VariableKind(TextEnum):
    TENSOR = "tensor"
    MODULE = "module"
    DEVICE = "device"
    CONTAINER = "container"  # any other holder of the stray


@dataclass(frozen=True)
class Error:
    """The framework's exception: the name of its class, and its text."""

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
    """A sentence about a place. The text is for people, and the kind for programs."""

    kind: RemarkKind
    text: str
    place: Place | None = None


def note(text: str, place: Place | None = None) -> Remark:
    """A remark of no particular kind."""
    return Remark(RemarkKind.NOTE, text, place)


def advice(text: str) -> Remark:
    """Whole sentences that replace the advice on the page of the finding's code."""
    return Remark(RemarkKind.HELP, text)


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
    kind: VariableKind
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
    """An edit that may repair a finding, and that has not been tried."""

    description: str
    edits: list[Edit]
    verified: bool = False  # a released field of the JSON report, which nothing sets


@dataclass(frozen=True)
class FormerDiagnosis:
    """What earlier releases said of a finding. Users' baselines, settings and comments may still name it."""

    code: Code
    cause: Place | None


@dataclass
class Finding:
    """One device bug. Its *stray* is the tensor in the wrong place, and its *cause* the line to look at."""

    code: Code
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
    # These two are of a finding that lifting made.
    reproducer: str | None = None  # a program that fails in the same way
    test_files: list[str] = field(default_factory=list)  # among its places; they are not at fault
    library_cause: Place | None = None  # the line of an installed package that is at fault
    cards: list[str] = field(default_factory=list)  # those that it was seen on, if any was chosen
    passes_on: list[str] = field(default_factory=list)  # other cards, if it depends on the card
    formerly: FormerDiagnosis | None = None

    @property
    def advice(self) -> str:
        """What to do about it."""
        own = [remark.text for remark in self.remarks if remark.kind is RemarkKind.HELP]
        return own[-1] if own else self.code.advice

    @property
    def notes(self) -> list[Remark]:
        """The remarks, other than the advice."""
        return [remark for remark in self.remarks if remark.kind is not RemarkKind.HELP]

    @property
    def location(self) -> Place | None:
        """The innermost line of the user's own code, or else the innermost line."""
        return innermost_user(self.stack) or (self.stack[-1] if self.stack else None)

    def places(self) -> list[Place]:
        """Every place that it names."""
        remarked = (remark.place for remark in (*self.path, *self.remarks))
        return [place for place in (*self.stack, self.cause, *self.origin_stack, *remarked) if place]

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for findings that have one cause."""
        place = self.cause or self.location
        return (self.code, place.file, place.line) if place else (self.code, self.message)
