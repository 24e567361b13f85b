"""The sample in docs/reports.md is what the product prints."""

import re

from support import REPOSITORY


def test_the_manuals_program_gives_the_manuals_report(project):
    manual = (REPOSITORY / "docs" / "reports.md").read_text(encoding="utf-8")
    program, shown = (re.search(rf"```{kind}\n(.*?)```", manual, re.DOTALL)[1] for kind in ("python", "text"))
    project.write("train.py", program)
    outcome = project.reporting("run", "train.py")
    assert outcome.stderr[outcome.stderr.index("error[") :] == shown
    assert [finding["suggestion"]["verified"] for finding in outcome.findings] == [False]
