"""The record of a kind of refusal, and the answers that several kinds share."""

import enum
from collections.abc import Callable
from dataclasses import dataclass

from samedevice.model.codes import Code
from samedevice.model.findings import FormerDiagnosis, Remark
from samedevice.pytorch.diagnose import failing_operands
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence, StrayFinder
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays

# Earlier releases gave these the line that called `backward`.
_ONCE_AT_BACKWARD_LINE = (Code.UNSUPPORTED_DTYPE, Code.UNSUPPORTED_OPERATOR, Code.OUT_OF_MEMORY)


class Recovery(enum.Enum):
    """How `--keep-going` makes the call as the program meant it. `keep_going/recoveries.py` does each."""

    NONE = enum.auto()
    GATHER_OPERANDS = enum.auto()
    COPY_STRAYS_TO_CPU = enum.auto()
    RUN_ON_CPU = enum.auto()
    RUN_BESIDE_GENERATOR = enum.auto()
    USE_LAST_GPU = enum.auto()
    CONSTRUCT_THEN_MOVE = enum.auto()
    WIDEN = enum.auto()
    CLAMP_CONSTANTS = enum.auto()
    ALLOW_MATH_KERNEL = enum.auto()
    LOAD_OFFLOADED = enum.auto()
    AVERAGE_STRAYS = enum.auto()
    MAKE_CONTIGUOUS = enum.auto()
    RUN_ON_NEWER_CARD = enum.auto()
    OVERLOOK_BUILD = enum.auto()
    USE_MPS = enum.auto()
    NARROW_DOUBLES = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """All that diagnosis and `--keep-going` do differently for one kind of error, in the order of use."""

    code: Code
    find_operands: Callable[[Failure], None] = failing_operands.find
    # Whether the circumstances bear the wording out. If not, the CPU would fail too, and there is no finding.
    is_confirmed: Callable[[Failure], bool]
    find_strays: StrayFinder
    find_cause: Callable[[Evidence], Cause]
    headline: Callable[[Evidence], str | None]  # None leaves PyTorch's own sentence
    remarks: Callable[[Failure], list[Remark]] = lambda _failure: []
    recovery: Recovery


def wording_is_certain(failure: Failure) -> bool:
    return failure.reading.certain


def no_strays(_failure: Failure, _holders: LazyHolders) -> Strays:
    return Strays()


def pytorchs_own_sentence(_evidence: Evidence) -> None:
    return None


def failing_line(text: str) -> Callable[[Evidence], Cause]:
    """A `find_cause` that gives the user's failing line. `text` says what that line does.

    For a failure in one of autograd's nodes, that is the line of the forward pass.
    """

    def find_cause(evidence: Evidence) -> Cause:
        cause = Cause(evidence.failure.code, evidence.faulty_place, text)
        if cause.place != evidence.failing_place and cause.code in _ONCE_AT_BACKWARD_LINE:
            cause.formerly = FormerDiagnosis(cause.code, evidence.failing_place)
        return cause

    return find_cause
