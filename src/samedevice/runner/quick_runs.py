"""What is done outside the program for a quick run, and for a run that should have been one."""

import contextlib
import threading
from collections.abc import Iterator

from samedevice import reports
from samedevice.model import codec, shortening
from samedevice.model.report import Limit, Report
from samedevice.reports import phrases

SECONDS_BEFORE_HINT = 60.0


def complete(report: Report) -> None:
    """Mark the report as a quick run's, and add the limits that its shortening has."""
    report.sections.setdefault(shortening.SECTION, []).append(codec.encode(shortening.Shortening()))
    failures = report.sections.pop(shortening.FAILURES_SECTION, [])
    if report.findings:
        return
    if failures and report.program_exit and not report.limits:
        report.limits.append(codec.decode(Limit, failures[0]))
    shortened = shortening.of(report)
    if not shortened or not (gpu := shortened.highest):
        return
    for loop in shortened.loops:
        if gpu.peak_bytes + loop.unbooked_bytes > gpu.capacity_bytes:
            growth, comment = phrases.size(loop.unbooked_bytes), shortening.EVERY_ROUND_COMMENT
            needed = (
                f"this loop's memory with --quick: each round holds more, and at that rate the skipped ones "
                f"would add {growth}, which does not fit. To be sure, mark the loop with `{comment}`"
            )
            report.limits.append(Limit(needed, loop.place))


@contextlib.contextmanager
def hinting() -> Iterator[None]:
    """Mention `--quick` if the block takes long."""
    hint = "still running; with --quick, a full-size PyTorch training job reaches its end in seconds"
    timer = threading.Timer(SECONDS_BEFORE_HINT, reports.tell, [hint])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
