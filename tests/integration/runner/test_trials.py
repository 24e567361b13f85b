"""A trial's processes see the edited copies, and the user's files and caches stay as they are."""

import sys

import pytest

from samedevice.config.settings import Settings
from samedevice.runner.trials import TrialRunner

MAIN = """
import inspect, multiprocessing, os, subprocess, sys
import helper

def word():
    return "old"

if __name__ == "__main__":
    if sys.argv[1:] != ["child"]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print("spawned", pool.apply(word), flush=True)
        subprocess.run([sys.executable, __file__, "child"])
    print(sys.argv[1:], word(), helper.WORD, inspect.getsource(word).split()[-1])
    print(__spec__ and __spec__.name, __file__, sys.argv[0], sys.path[0], sorted(globals()))
"""


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return project


def renewed(*paths):
    return {str(path.resolve()): path.read_bytes().replace(b"old", b"new") for path in paths}


@pytest.mark.parametrize("start", [["main.py"], ["-m", "main"]])
@pytest.mark.parametrize("where", ["on_gpus", "without_gpu"])
def test_a_program_runs_as_if_its_files_had_changed(project, start, where):
    files = project.write("main.py", MAIN), project.write("helper.py", "WORD = 'old'\n")
    expected = project.python(*start).stdout
    assert "spawned old" in expected
    outcome = getattr(TrialRunner([sys.executable, *start], Settings()), where)(renewed(*files))
    assert outcome.output == expected.replace("old", "new")
    assert project.python(*start).stdout == expected


def test_pytest_rewrites_the_copy_and_names_what_fails(project):
    file = project.write(
        "test_a.py", "def test_a():\n    assert 'old' == 'n' + 'ew'\ndef test_b():\n    assert 0\n"
    )
    program = TrialRunner([sys.executable, "-m", "pytest", "-q", "-W", "error"], Settings())
    both = {"test_a.py::test_a", "test_a.py::test_b"}
    assert program.without_gpu({}).other_failures == both
    assert program.without_gpu(renewed(file)).other_failures == {"test_a.py::test_b"}
    assert program.without_gpu({}).other_failures == both
