"""Wrong usage is refused before any program runs."""

import pytest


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
    project.samedevice(*words.split()).assert_refused(cause)
