"""The first repair offered for each program in repairs.txt is the one written there, and it works."""

import re
from pathlib import Path

from harness import Project

HEADER = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
"""
# Each program fails in a thread of its own, so that one run reports them all.
DRIVER = """
import glob, importlib, threading
for name in sorted(glob.glob("case_*.py")):
    thread = threading.Thread(target=importlib.import_module, args=[name[:-3]])
    thread.start()
    thread.join()
"""


def programs(side):
    _, *parts = re.split(
        r"^=== (.*)\n", Path(__file__).with_name("repairs.txt").read_text(), flags=re.MULTILINE
    )
    return {
        f"case_{title.replace(' ', '_')}.py": HEADER
        + "".join(f"{row[1:]}\n" for row in diff.strip("\n").splitlines() if row[0] in f" {side}")
        for title, diff in zip(parts[::2], parts[1::2], strict=True)
    }


def run_all(folder, side):
    project = Project(folder)
    for name, text in programs(side).items():
        project.write(name, text)
    return project.run(DRIVER, "--gpus", "2")


def test_each_suggestion_is_the_expected_edit(tmp_path, subtests):
    findings = {
        next(
            Path(p["file"]).name for p in finding["stack"] if Path(p["file"]).name.startswith("case_")
        ): finding
        for finding in run_all(tmp_path, "-").findings
    }
    for name, expected in programs("+").items():
        with subtests.test(name):
            suggestion = findings[name]["suggestion"]
            lines = (tmp_path / name).read_text().splitlines(keepends=True)
            for edit in reversed(suggestion["edits"]):
                assert "".join(lines[edit["line"] - 1 : edit["end_line"]]) == edit["before"]
                lines[edit["line"] - 1 : edit["end_line"]] = [edit["after"]]
            assert "".join(lines) == expected
            assert not suggestion["verified"]


def test_the_expected_edits_work(tmp_path):
    outcome = run_all(tmp_path, "+")
    outcome.assert_clean()
    assert "Traceback" not in outcome.stderr
