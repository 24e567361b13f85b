"""Every option, code, exit status and report field of release 0.1 still holds."""

import json
import re

import jsonschema
import pytest
from support import REPOSITORY

from samedevice import cli
from samedevice.model import codec
from samedevice.model.codes import lookup
from samedevice.model.report import Report

RELEASE = REPOSITORY / "tests" / "integration" / "compatibility" / "release_0_1"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())


def flags_in(help_text):
    """The flags that a help text lists, and not those that it only mentions."""
    listed = re.findall(r"(?m)^  (-\S.*?)(?:  |$)", help_text)
    return set(re.findall(r"--[a-z-]+", " ".join(listed)))


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_a_command_has_its_flags(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    assert flags_in(capsys.readouterr().out) >= set(INTERFACE["commands"][command])


def test_pytest_has_its_flags(project):
    assert flags_in(project.python("-m", "pytest", "--help").stdout) >= set(INTERFACE["pytest"])


def test_every_code_remains():
    assert [code for code in INTERFACE["codes"] if lookup(code) is None] == []


@pytest.mark.parametrize(
    ("words", "status"),
    [("run clean.py", 0), ("check bug.py", 1), ("run absent.py", 2), ("run failing.py", 7)],
)
def test_exit_statuses(project, words, status):
    """Status 3 takes a framework, and so is tested beside the release's files."""
    project.write("clean.py", "pass")
    project.write("bug.py", "import torch\nbatch = torch.ones(2)\nbatch.cuda()\nprint(batch)")
    project.write("failing.py", "raise SystemExit(7)")
    assert project.samedevice(*words.split()).status == status


def test_its_report_opens_whole():
    released = json.loads((RELEASE / "report.json").read_text())
    schema = json.loads((REPOSITORY / "src" / "samedevice" / "reports" / "report.schema.json").read_text())
    jsonschema.validate(released, schema)

    def holds(today, then):
        """Whether `today` has all that `then` has. It may have more fields."""
        if isinstance(then, dict):
            return all(name in today and holds(today[name], value) for name, value in then.items())
        if isinstance(then, list):
            return len(today) == len(then) and all(map(holds, today, then))
        return today == then

    sections = ("coverage", "profile")  # these are merged as the report is written, and are never read
    reopened = codec.encode(codec.decode(Report, released))
    assert holds(reopened, {name: value for name, value in released.items() if name not in sections})
