"""Which device errors are findings, in which processes, and how they merge."""

import sys
import sysconfig
from pathlib import Path

import pytest
from harness import failing_functions

# Each function fails at a line of its own, which makes it a finding of its own.
BUGS = "import torch\n" + "".join(
    f"def {name}(*_):\n    return torch.ones(2, device='cuda') + torch.ones(2)\n"
    for name in """survived thread hooked_thread worker killed abrupt exiting polite pool executor
    dropped twice spawned served subprocess loader ending""".split()  # noqa: SIM905
)


@pytest.fixture(autouse=True)
def bugs(project):
    project.write("bugs.py", BUGS)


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

        def die_after_a_finding():
            finish(threading.Thread, bugs.killed)
            os.kill(os.getpid(), signal.SIGKILL)

        fork = multiprocessing.get_context("fork")
        for target in (
            bugs.worker, bugs.twice, bugs.twice, die_after_a_finding,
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


def test_children_inherit_the_gpus(project):
    project.write(
        "main.py",
        """
        import multiprocessing, subprocess, sys
        import torch, bugs

        if __name__ == "__main__":
            for method, target in (("spawn", bugs.spawned), ("forkserver", bugs.served)):
                worker = multiprocessing.get_context(method).Process(target=target)
                worker.start()
                worker.join()
            program = "import torch, bugs; print(torch.cuda.device_count()); bugs.subprocess()"
            subprocess.run([sys.executable, "-c", program], env={"OMP_NUM_THREADS": "1"})
            next(iter(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=bugs.loader)))
        """,
    )
    outcome = project.reporting(
        "run", "--gpus", "2", "--", "sh", "-c", '"$0" main.py; exit 0', sys.executable
    )
    assert outcome.stdout == "2\n"
    assert failing_functions(outcome.findings) == ["spawned", "served", "subprocess", "loader"]
    assert (outcome.status, outcome.report["program_exit"]) == (1, 0)


def test_shell_script_that_replaces_pythonpath(project):
    assert Path(sysconfig.get_path("purelib"), "samedevice.pth").exists(), "samedevice is not installed"
    program = "import sys; print('samedevice.plugins.startup' in sys.modules)"
    script = 'PYTHONPATH=. "$0" -c "$1"; SAMEDEVICE_SESSION= "$0" -c "$1"'
    assert (
        project.samedevice("run", "--", "sh", "-c", script, sys.executable, program).stdout == "True\nFalse\n"
    )


def test_enable_after_importing_torch(project):
    project.write(
        "main.py",
        """
        import torch, samedevice, bugs
        assert not torch.cuda.is_available()
        samedevice.enable(gpus=2)
        samedevice.enable()
        print(torch.cuda.device_count())
        try:
            samedevice.enable(gpus=3)
        except samedevice.SetupError as error:
            print(error)
        bugs.ending()
        """,
    )
    outcome = project.python("main.py")
    assert outcome.stdout.startswith("2\nthe virtual GPUs have already started, so it is too late for gpus=3")
    assert outcome.status == 1
    assert outcome.stderr.count("error[") == 1
    assert "in ending" in outcome.stderr.partition("error[")[2]


def test_settings_made_before_the_import_hold(project):
    program = """
        import os, samedevice
        samedevice.enable(gpus=4)
        os.environ["CUDA_VISIBLE_DEVICES"] = "3,1"
        import torch
        print(torch.cuda.device_count(), torch.ones(2, device="cuda:1").sum().item())
    """
    outcome = project.run(program)
    outcome.assert_clean()
    assert (outcome.stdout, outcome.stderr) == ("2 2.0\n", "")
    assert outcome.report["device_ops"] > 0
