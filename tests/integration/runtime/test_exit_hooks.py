"""Which device errors are findings, in which processes, and how they merge."""

import pytest
from support.project import failing_functions


def test_errors_that_end_a_thread_or_a_worker(project):
    outcome = project.run("""
        import concurrent.futures as futures, multiprocessing, os, signal, sys, threading
        import bugs

        def finish(kind, target):
            worker = kind(target=target)
            worker.start()
            worker.join()

        def leaving(bug, leave):
            def target():
                try:
                    bug()
                except RuntimeError:
                    leave()
            return target

        def answer():
            try:
                bugs.tested_for()
            except RuntimeError as error:
                os._exit(3 if "same device" in str(error) else 1)

        def die_after_a_finding():
            finish(threading.Thread, bugs.killed)
            os.kill(os.getpid(), signal.SIGKILL)

        fork = multiprocessing.get_context("fork")
        for target in (
            bugs.worker, bugs.twice, bugs.twice, die_after_a_finding, answer,
            leaving(bugs.abrupt, lambda: os._exit(1)),
            leaving(bugs.exiting, lambda: sys.exit(1)),
            leaving(bugs.polite, lambda: sys.exit(0)),
        ):
            finish(fork.Process, target)
        with fork.Pool(1) as pool, futures.ProcessPoolExecutor(1, fork) as executor:
            pool.apply_async(bugs.dropped).wait()
            finish(threading.Thread, lambda: pool.apply(bugs.pool))
            finish(threading.Thread, executor.submit(bugs.executor).result)

        leaving(bugs.survived, print)()
        finish(threading.Thread, bugs.thread)
        threading.excepthook = lambda arguments: None
        finish(threading.Thread, bugs.hooked_thread)
    """)
    assert (outcome.status, outcome.report["program_exit"]) == (1, 0), outcome.stderr
    expected = [
        "worker",
        "twice",
        "killed",
        "abrupt",
        "exiting",
        "pool",
        "executor",
        "thread",
        "hooked_thread",
    ]
    assert failing_functions(outcome.findings) == expected
    assert [finding["count"] for finding in outcome.findings] == [1, 2, 1, 1, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("handler", "status"),
    [
        ("raise SystemExit('training failed') from error", 1),
        ("sys.excepthook = lambda *_: None; raise ValueError('wrapped')", 1),
    ],
)
def test_error_that_ends_the_program_in_disguise(project, handler, status):
    outcome = project.run(
        f"import sys, bugs\ntry:\n    bugs.ending()\nexcept Exception as error:\n    {handler}"
    )
    assert failing_functions(outcome.findings) == ["ending"]
    assert outcome.status == outcome.report["program_exit"] == status
