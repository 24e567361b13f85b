"""unittest catches its tests' errors. This records them, and skips the tests that meet a limit."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from samedevice.runtime import failures, journal

if TYPE_CHECKING:
    from samedevice.plugins.watching import Watch

__unittest = True  # unittest leaves this module's frames out of its tracebacks


def attach(unittest: ModuleType) -> None:
    _watch_tests(unittest)
    # Both are called while an error is handled: from importing a test module, and from `setUpClass`.
    _record_before(unittest.loader, "_make_failed_import_test")
    _record_before(unittest.TestSuite, "_addClassOrModuleLevelException", unless=unittest.SkipTest)


def _record_before(owner: object, name: str, unless: Any = ()) -> None:
    handle = getattr(owner, name)

    @functools.wraps(handle)
    def record_and_handle(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(error := sys.exc_info()[1], unless):
            failures.record(error)
        return handle(*args, **kwargs)

    setattr(owner, name, record_and_handle)


def _watch_tests(unittest: ModuleType) -> None:
    run_part = unittest.case._Outcome.testPartExecutor  # set-up, the method, a subtest or a clean-up

    @contextlib.contextmanager
    def run_part_watched(outcome: Any, case: Any, *args: Any, **kwargs: Any) -> Iterator[None]:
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
                    judge(watch, outcome, error)
                    raise
                judge(watch, outcome, None)

    def judge(watch: "Watch", outcome: Any, error: Exception | None) -> None:
        verdict = watch.verdict(error)
        if outcome.expecting_failure and verdict.findings:
            journal.record_expected_failure(watch.test)
        if reason := verdict.skip_reason or verdict.excuse:
            raise unittest.SkipTest(reason)
        if verdict.findings and error is None:
            raise AssertionError("\n".join(f"error[{f.code}]: {f.message}" for f in verdict.findings))

    unittest.case._Outcome.testPartExecutor = run_part_watched
