import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

HEADER = """import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
"""


def changes(diff):
    return [row for row in diff.splitlines() if row[:1] in "+-" and row[:3] not in ("+++", "---")]


def notes(outcome):
    return [note["message"] for note in outcome.report["notes"] if note["code"] == "repaired"]


def test_prints_a_diff_for_bugs_in_several_files_and_touches_none(project):
    layer = project.write("layer.py", "import torch\ndef shift(x):\n    return x + torch.ones(x.shape)\n")
    main = project.write("main.py", HEADER + "import layer\nlayer.shift(torch.ones(2).to(device)).numpy()\n")
    before = layer.read_bytes(), main.read_bytes()
    outcome = project.reporting("fix", "main.py")
    outcome.assert_clean()
    assert "several times" in outcome.stderr.splitlines()[0]
    assert changes(outcome.stdout) == [
        "-    return x + torch.ones(x.shape)",
        "+    return x + torch.ones(x.shape, device=x.device)",
        "-layer.shift(torch.ones(2).to(device)).numpy()",
        "+layer.shift(torch.ones(2).to(device)).cpu().numpy()",
    ]
    assert len(notes(outcome)) == 2
    assert (layer.read_bytes(), main.read_bytes()) == before


def test_writes_in_the_files_own_style_and_adds_a_device_for_a_librarys_call(project):
    project.write(
        "site-packages/trainer.py",
        "import torch\ndef fit(m):\n    m(torch.ones(2).to(0 if torch.cuda.is_available() else 'cpu'))\n",
    )
    start = "# coding: latin-1\r\nimport torch\r\nimport trainer\r\n"
    end = "\r\ndef größe():\r\n\tmodel = torch.nn.Linear(2, 2){}  # é\r\n\ttrainer.fit(model)\r\ngröße(), 'ü'"
    main = project.folder / "main.py"
    main.write_bytes((start + end.format("")).encode("latin-1"))
    path = os.pathsep.join(
        filter(None, [str(project.folder / "site-packages"), os.environ.get("PYTHONPATH")])
    )
    with open(project.folder / "diff", "wb") as diff:
        command = [sys.executable, "-m", "samedevice", "fix", "--write", "main.py"]
        done = subprocess.run(
            command,
            cwd=project.folder,
            env=project.environment({"PYTHONPATH": path}),
            stdout=diff,
            stderr=subprocess.PIPE,
        )
    assert done.returncode == 0, done.stderr
    usual = "\r\ndevice = torch.device('cuda' if torch.cuda.is_available() else 'cpu')\r\n"
    assert main.read_bytes() == (start + usual + end.format(".to(device)")).encode("latin-1")
    assert b"trainer.py:3" in done.stderr


def test_repairs_tests_beside_one_that_fails_anyway(project):
    tests = "def test_sum():\n    torch.ones(2, device=device) + torch.ones(2)\n"
    tests += "def test_other():\n    assert False\n"
    project.write("test_a.py", HEADER + tests)
    outcome = project.reporting("fix", "-m", "pytest", "-q")
    assert changes(outcome.stdout)[1:] == ["+    torch.ones(2, device=device) + torch.ones(2, device=device)"]
    assert (outcome.status, outcome.findings) == (1, [])
    assert "no device bug" in outcome.stderr


def test_an_edit_that_breaks_a_later_line_gives_way_to_the_last_resort(project):
    body = "table = torch.ones(2)\ndef look(x):\n    return x * table\n"
    body += "look(torch.ones(2).to(device))\nassert table.is_cpu\n"
    project.write("main.py", HEADER + body)
    outcome = project.reporting("fix", "main.py")
    outcome.assert_clean()
    assert changes(outcome.stdout) == ["-    return x * table", "+    return x * table.to(x.device)"]
    assert "last resort" in notes(outcome)[0]


def test_an_edit_that_breaks_the_run_without_a_gpu_is_not_kept(project):
    body = "import torch\nif torch.cuda.is_available():\n    device = 'cuda'\n"
    body += "x = torch.ones(2)\nif torch.cuda.is_available():\n    x + x.cuda()\n"
    main = project.write("main.py", body)
    outcome = project.reporting("fix", "--write", "--max-runs", "3", "main.py")
    assert "no longer runs without a GPU" in outcome.stderr
    assert (outcome.status, outcome.stdout, main.read_text()) == (1, "", body)
    assert "--max-runs" in outcome.findings[0]["remarks"][-1]["text"]


def test_says_that_it_does_not_cover_tensorflow(project):
    project.write(
        "main.py",
        """
        from samedevice.model.findings import Finding
        from samedevice.model.places import Place
        from samedevice.runtime.journal import journal
        journal.record_finding(Finding("tf-missing-gpu", "no such GPU", [Place(__file__, 1, "<module>")]))
        """,
    )
    outcome = project.samedevice("fix", "main.py")
    assert (outcome.status, outcome.stdout) == (1, "")
    assert "does not cover TensorFlow" in outcome.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_proves_nothing_even_if_the_program_ends_well(project, number):
    project.write(
        "main.py",
        f"""
        import os, signal, sys, time
        signal.signal({int(number)}, lambda *_: sys.exit(0))
        time.sleep(0.5)
        os.kill(os.getppid(), {int(number)})
        time.sleep(60)
        """,
    )
    scratch = project.folder / "scratch"
    scratch.mkdir()
    assert project.samedevice("fix", "--write", "main.py", env={"TMPDIR": str(scratch)}).status == 130
    assert list(scratch.iterdir()) == []
