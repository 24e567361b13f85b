"""Running many small programs under one `samedevice run`.

Importing a framework costs more than dozens of small programs do. So one process imports it, and each program
runs in a fork of that process, as fresh as if it had been started alone. A file's tests share the run:

    PROGRAMS = {"mixed": "import torch; torch.ones(1).cuda() + torch.ones(1)", ...}

    @pytest.fixture(scope="module")
    def batch(run_batch):
        return run_batch(PROGRAMS, "--gpus", "2")

    @pytest.mark.parametrize("name", PROGRAMS)
    def test_each_program_has_one_finding(batch, name):
        assert len(batch[name].findings) == 1

A fork runs no `atexit` function and has no exit status of `samedevice run`. Use `project.run` to test those.
"""

import json
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from support.project import Outcome

# A `header` with the usual imports. It takes one line, and the program must start with a line break.
TORCH_HEADER = (
    "import copy, dataclasses, io, numpy as np, torch, torch.nn.functional as F; from torch import nn; "
    "from torch.utils.data import DataLoader, TensorDataset"
)
# A `preload` for programs that make optimizers or compile, both of which import Dynamo.
TORCH_AND_DYNAMO = ("torch", "torch._dynamo")
# The flags of a quick batch. The scratch file system would throw away what the programs did.
QUICK = ("--quick", "--allow-writes")

_OUR_FAILURE = "samedevice failed"


class Error(NamedTuple):
    type: str
    message: str


@dataclass
class Case:
    """What one program did, and its part of the JSON report."""

    status: int  # minus the signal's number, if one ended it
    error: Error | None  # the exception that ended it
    stdout: str
    stderr: str
    path: Path = field(repr=False)
    lines: list[str] = field(repr=False)  # of the program as it was written, with its header
    findings: list[dict] = field(repr=False)
    notes: list[dict] = field(repr=False)  # those whose place is in the program
    limits: list[dict] = field(repr=False)

    def line_at(self, place):
        """The program's text at a place of the report, or None for no place."""
        if place is None:
            return None
        assert place["file"] == str(self.path)
        return self.lines[place["line"] - 1].strip()

    def assert_clean(self):
        assert self.status == 0, self.stderr
        assert self.findings == []
        assert self.limits == []


@dataclass(eq=False)
class Batch:
    folder: Path  # the programs' working folder
    outcome: Outcome = field(repr=False)  # of the run as a whole
    cases: dict[str, Case] = field(repr=False)

    def __getitem__(self, name):
        """The case of this name. The test fails here if samedevice itself failed on it."""
        case = self.cases[name]
        remarks = [remark["text"] for finding in case.findings for remark in finding["remarks"]]
        assert [text for text in remarks if text.startswith(_OUR_FAILURE)] == []
        failures = [
            note["message"]
            for note in self.outcome.report["notes"]
            if note["code"] == "diagnosis-failed" or note["message"].startswith(_OUR_FAILURE)
        ]
        assert failures == [], "a note does not say which program it is from, so this fails the whole batch"
        return case


def run(project, programs, *flags, header="", preload=("torch",), files=None, env=None):
    """Run each of `programs`, a dict of names and texts, under `samedevice run *flags`.

    `header` is put before each program. `preload` names the modules to import before forking: the framework,
    and whatever else is slow and used by several programs. `files` are more names and texts, written to the
    programs' working folder, from which they can be imported.
    """
    for name, text in (files or {}).items():
        project.write(name, text)
    sources = {name: header + textwrap.dedent(text) for name, text in programs.items()}
    paths = {name: project.folder / "cases" / f"{name}.py" for name in programs}
    (project.folder / "cases").mkdir()
    for name, path in paths.items():
        path.write_text(sources[name], encoding="utf-8")
    # In a folder of this name, it is not taken for the user's code.
    driver = project.write(
        "site-packages/fork_cases.py", Path(__file__).with_name("fork_cases.py").read_text()
    )

    outcome = project.reporting("run", *flags, driver, ",".join(preload), *paths.values(), env=env)

    assert outcome.report and outcome.report["program_exit"] == 0, outcome.stderr
    assert [finding for finding in outcome.findings if not finding["tests"]] == []
    cases = {name: _read_case(paths[name], sources[name], outcome.report) for name in programs}
    return Batch(project.folder, outcome, cases)


def _read_case(path, source, report):
    def output(ending):
        return path.with_suffix(ending).read_text(encoding="utf-8", errors="replace")

    return Case(
        status=int(output(".status")),
        error=Error(*json.loads(output(".error"))) if path.with_suffix(".error").exists() else None,
        stdout=output(".stdout"),
        stderr=output(".stderr"),
        path=path,
        lines=source.splitlines(),
        findings=[finding for finding in report["findings"] if path.stem in finding["tests"]],
        notes=[note for note in report["notes"] if note["place"] and note["place"]["file"] == str(path)],
        limits=[limit for limit in report["limits"] if limit["test"] == path.stem],
    )
