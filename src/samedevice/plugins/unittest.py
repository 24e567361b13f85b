"""unittest catches its tests' errors. This records them, and skips the tests that meet a limit."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from samedevice.runtime import failures, patches
from samedevice.runtime.journal import journal

if TYPE_CHECKING:
    from samedevice.plugins.watching import Watch

__unittest = True  # unittest leaves this module's frames out of its tracebacks


def attach(unittest: ModuleType) -> None:
    _watch_tests(unittest)
    reason = "it is called while the error of importing a test module is handled"
    _record_before(unittest.loader, "_make_failed_import_test", reason)
    reason = "it is called while the error of a `setUpClass` or `setUpModule` is handled"
    _record_before(unittest.TestSuite, "_addClassOrModuleLevelException", reason, unless=unittest.SkipTest)


def _record_before(owner: object, name: str, reason: str, unless: Any = ()) -> None:
    handle = getattr(owner, name)

    @patches.wrapping(owner, name, reason)
    def record_and_handle(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(error := sys.exc_info()[1], unless):
            failures.record(error)
        return handle(*args, **kwargs)


def _watch_tests(unittest: ModuleType) -> None:
    run_part = unittest.case._Outcome.testPartExecutor
    reason = "it runs each part of a test: set-up, the method, a subtest or a clean-up"

    @patches.wrapping(unittest.case._Outcome, "testPartExecutor", reason)
    @contextlib.contextmanager
    def run_part_watched(outcome: Any, case: Any, *args: Any, **kwargs: Any) -> Iterator[None]:
        # Imported late, since torch imports unittest, and most programs run no test.
        from samedevice.plugins.watching import watching

        with run_part(outcome, case, *args, **kwargs):
            if type(outcome.result).__module__.startswith("_pytest."):  # its own plugin is watching
                yield
                return
            with watching(case.id()) as watch:
                try:
                    yield
                except (unittest.SkipTest, unittest.case._ShouldStop):
                    raise
                except Exception as error:
                    decide(watch, outcome, error)
                    raise
                decide(watch, outcome, None)

    def decide(watch: "Watch", outcome: Any, error: Exception | None) -> None:
        """Raise what gives the test its outcome, unless the test's own error does."""
        judgement = watch.judge(error)
        if outcome.expecting_failure and judgement.findings:
            journal.record_expected_failure(watch.test)
        if skip_reason := judgement.skip_reason or judgement.excuse:
            raise unittest.SkipTest(skip_reason)
        if judgement.findings and error is None:
            lines = [f"error[{finding.code}]: {finding.message}" for finding in judgement.findings]
            raise AssertionError("\n".join(lines))
