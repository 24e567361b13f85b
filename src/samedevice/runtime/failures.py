"""The one way from an error to a finding: asking the frameworks' diagnosers, and recording their answer."""

from collections.abc import Callable, Iterator
from typing import Any

from samedevice.errors import CannotSimulate
from samedevice.model import codec
from samedevice.model.findings import Finding
from samedevice.runtime import debug, internal_errors, stacks
from samedevice.runtime.attachments import Attachment
from samedevice.runtime.journal import journal
from samedevice.runtime.listeners import Listeners

# Explains one exception, or returns None if it is not a device error of this framework.
Diagnoser = Callable[[BaseException], Finding | None]

_DIAGNOSIS: Attachment[dict[str, Any]] = Attachment("finding", travels=True)
_RECORDED_FOR_TEST: Attachment[str] = Attachment("recorded", travels=True)  # empty outside a test

_diagnosers: list[Diagnoser] = []  # one for each framework that has started

# Told of each finding that `record` has recorded.
on_recorded: Listeners[[Finding]] = Listeners()
# Told of each error that has ended something, and is no finding.
on_unexplained: Listeners[[BaseException]] = Listeners()


def add_diagnoser(diagnoser: Diagnoser) -> None:
    _diagnosers.append(diagnoser)


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and every one that it was raised from, during or around, outermost first."""
    seen, pending = set(), [error]
    while pending:
        error = pending.pop()
        if error is not None and id(error) not in seen:
            seen.add(id(error))
            yield error
            grouped = error.exceptions if hasattr(error, "subgroup") else ()  # type: ignore[attr-defined]
            pending += [error.__context__, error.__cause__, *grouped]


def message_of(error: BaseException) -> str:
    """The error's text, or the empty string if its own `__str__` fails."""
    try:
        return str(error)
    except Exception as failure:
        debug.show_error(f"read the text of a {type(error).__name__}", failure)
        return ""


def _has_text(error: BaseException) -> bool:
    """Every diagnoser reads the text. A bare `assert` has none, and may still have stopped at an overflow."""
    return type(error) is AssertionError or bool(message_of(error))


def diagnose(error: BaseException) -> Finding | None:
    """The finding for `error` or for an error inside it. Never raises."""
    errors = list(chain(error))
    if any(isinstance(link, CannotSimulate) for link in errors):
        return None
    for link in errors:
        if finding := _diagnosed_in_worker(link):
            return finding
    for link in filter(_has_text, reversed(errors)):
        for diagnoser in _diagnosers:
            with internal_errors.contained(f"examine a {type(link).__name__}"):
                if finding := diagnoser(link):
                    return finding
    return None


def attach(error: BaseException, finding: Finding) -> None:
    """Make `finding` the diagnosis of `error`, in whichever process that is raised."""
    _DIAGNOSIS.put(error, codec.encode(finding))


def diagnose_for_travel(error: BaseException) -> None:
    """Attach the finding, if there is one, to an error that is about to leave this process."""
    if finding := diagnose(error):
        attach(error, finding)


def _diagnosed_in_worker(error: BaseException) -> Finding | None:
    """The attached finding, with this process's frames put before the worker's."""
    encoded = _DIAGNOSIS.of(error)
    if encoded is None:
        return None
    finding = codec.decode(Finding, encoded)
    outer = [place for place in stacks.traceback_places(error) if place not in finding.stack]
    finding.stack[:0] = outer
    for variable in finding.variables:
        variable.frame += len(outer)
    return finding


def record(error: BaseException | None) -> Finding | None:
    """Record the finding behind an error that ended something, if there is one, and return it."""
    if error is None:
        return None
    # A shared fixture's error ends one test after another, and counts for each.
    test = journal.current_test or ""
    if any(_RECORDED_FOR_TEST.of(link) == test for link in chain(error)):
        return None
    if finding := diagnose(error):
        journal.record_finding(finding)
        _RECORDED_FOR_TEST.put(error, test)
        on_recorded.tell(finding)
    else:
        on_unexplained.tell(error)
    return finding
