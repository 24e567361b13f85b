"""Wrong usage or set-up gets one message and status 2."""

import pytest

SWALLOWING = """
    try:
        import torch
    except BaseException:
        pass
    print("ran on")
"""


def assert_refused(outcome, cause):
    assert (outcome.status, outcome.stdout) == (2, "")
    (message,) = outcome.stderr.splitlines()
    assert message.startswith("samedevice: ")
    assert cause in message


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "COMMAND"),
        ("walk", "invalid choice: 'walk'"),
        ("run", "name a script"),
        ("run --gpus", "expected one argument"),
        ("run absent.py", "no such script: absent.py"),
        ("run -m absent.module", "no such module: absent.module"),
        ("run -m .relative", "no such module: .relative"),
        ("run -- absent-command", "cannot run absent-command"),
        ("run --fast main.py", "--fast"),
        ("run --gpus 0 main.py", "from 1 to 16"),
        ("run --gpus=17 main.py", "from 1 to 16"),
        ("run --gpus main.py", "not 'main.py'"),
        ("run --memory lots main.py", "such as 8GiB"),
        ("run --report absent/report.json main.py", "absent"),
        ("run --baseline absent.json main.py", "no such baseline"),
    ],
)
def test_wrong_usage(project, words, cause):
    project.write("main.py", "print('ran')")
    assert_refused(project.samedevice(*words.split()), cause)


def test_no_compiler(project):
    outcome = project.run(SWALLOWING, env={"PATH": "", "CXX": "", "SAMEDEVICE_CACHE": "cache"})
    assert_refused(outcome, "no C++ compiler")
    assert outcome.report["program_exit"] == 2


def test_unwritable_cache_with_enable(project):
    project.write("main.py", "\n    import samedevice; samedevice.enable()" + SWALLOWING)
    outcome = project.python("main.py", env={"SAMEDEVICE_CACHE": "main.py/cache"})
    assert_refused(outcome, "set SAMEDEVICE_CACHE")


def test_enable_checks_its_argument(project):
    outcome = project.python("-c", "import samedevice; samedevice.enable(gpus=0)")
    assert "SetupError: the number of GPUs must be from 1 to 16, not 0" in outcome.stderr


def test_options_that_real_gpus_cannot_honour_are_pointed_out(project):
    outcome = project.run("pass", "--gpus", "real", "--memory", "1GiB")
    assert (outcome.status, [note["code"] for note in outcome.report["notes"]]) == (0, ["real-gpus"])
