"""What becomes of a test that meets a finding or a limit, whichever runner runs it."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from samedevice import config
from samedevice.errors import CannotSimulate
from samedevice.model.findings import Finding, Limit
from samedevice.plugins import startup
from samedevice.runner.run_folder import Run
from samedevice.runtime import failures, journal


@functools.cache
def policy() -> config.Policy:
    assert startup.settings
    return config.policy_behind(startup.settings)


@dataclass
class Verdict:
    findings: list[Finding]  # those that the project does not accept
    needed: list[str]  # what could not be simulated
    accepted: Finding | None  # the accepted finding that stopped the test

    @property
    def skip_reason(self) -> str | None:
        if self.needed and not self.findings:
            return f"samedevice cannot simulate {'; '.join(self.needed)}"
        return None

    @property
    def excuse(self) -> str | None:
        if self.accepted and not self.findings:
            return f"samedevice: stopped by an accepted finding [{self.accepted.code}]"
        return None


class Watch:
    """Follows one test, in every process that it starts."""

    def __init__(self, test: str) -> None:
        self.test = test
        self._run = Run.current()
        self._position = self._run.position()

    def verdict(self, error: BaseException | None) -> Verdict:
        """What has happened since the last verdict. `error` is what ended this part of the test."""
        fatal = failures.record(error)
        position, self._position = self._position, self._run.position()
        news = self._run.since(position, self.test)
        needed = [limit.needed for limit in news.limits]
        met = next((each for each in failures.chain(error) if isinstance(each, CannotSimulate)), None)
        if met and not needed:  # raised again by a shared fixture, or by a process that served another test
            needed = [str(met).removeprefix("samedevice cannot simulate ")]
            journal.record_limit(Limit(needed[0], test=self.test))
            self._position = self._run.position()
        journal.forget_repeats()  # a plugin for flaky tests may run this one again
        findings = [finding for finding in news.findings if not policy().accepts(finding)]
        accepted = fatal if fatal and policy().accepts(fatal) else None
        return Verdict(findings, list(dict.fromkeys(needed)), accepted)


@contextlib.contextmanager
def watching(test: str) -> Iterator[Watch]:
    outer = journal.current_test()
    journal.enter_test(test)
    try:
        yield Watch(test)
    finally:
        journal.enter_test(outer)
