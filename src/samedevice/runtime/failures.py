"""Having errors diagnosed, and recording their findings."""

from collections.abc import Callable, Iterator

from samedevice.errors import CannotSimulate
from samedevice.model import codec
from samedevice.model.findings import Finding, Note
from samedevice.runtime import journal, stacks

# Explains one exception, or returns None if it is not a device error of this framework.
Diagnoser = Callable[[BaseException], Finding | None]

# Attributes of an exception. They hold plain data, so they survive pickling.
_DIAGNOSIS, _RECORDED = "_samedevice_finding", "_samedevice_recorded"

_diagnosers: list[Diagnoser] = []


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


def diagnose(error: BaseException) -> Finding | None:
    """The finding for `error` or for an error inside it. Never raises."""
    errors = list(chain(error))
    if any(isinstance(each, CannotSimulate) for each in errors):
        return None
    for each in errors:
        if _DIAGNOSIS in vars(each):
            finding = codec.decode(Finding, vars(each)[_DIAGNOSIS])
            # It came from a worker, whose stack continues this one.
            outer = [p for p in stacks.traceback_stack(each.__traceback__) if p not in finding.stack]
            finding.stack[:0] = outer
            for variable in finding.variables:
                variable.frame += len(outer)
            return finding
    for each in filter(_is_printable, reversed(errors)):
        for diagnoser in _diagnosers:
            try:
                if found := diagnoser(each):
                    return found
            except Exception as failure:
                message = f"samedevice failed to examine a {type(each).__name__}: {failure!r}"
                journal.record_note(Note("diagnosis-failed", message))
    return None


def _is_printable(error: BaseException) -> bool:
    """The frameworks' own errors are, and every diagnoser reads the text."""
    try:
        str(error)
    except Exception:
        return False
    return True


def attach(error: BaseException, finding: Finding) -> None:
    """Make `finding` the diagnosis of `error`, wherever that is raised."""
    vars(error)[_DIAGNOSIS] = codec.encode(finding)


def record(error: BaseException | None) -> Finding | None:
    """Record the finding behind an error that ended something, if there is one, and return it."""
    if error is None:
        return None
    # A shared fixture's error ends one test after another, and counts for each.
    test = journal.current_test()
    if any(vars(each).get(_RECORDED, False) == test for each in chain(error)):
        return None
    if finding := diagnose(error):
        journal.record_finding(finding)
        vars(error)[_RECORDED] = test
    return finding
