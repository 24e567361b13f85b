"""Release 0.1 called a random tensor at a file's top level an input. What accepted it then still does."""

import json

import pytest

from samedevice.config.former_codes import versions_of
from samedevice.config.project import Project
from samedevice.model.codes import Code
from samedevice.model.findings import Finding, FormerDiagnosis
from samedevice.model.places import Place
from samedevice.syntax.document import Document


def factory_finding(path):
    """A `factory-without-device` whose cause is the value of the file's last assignment."""
    document = Document(str(path), path.read_text())
    cause = document.place(document.statement_on(len(document.lines)).value)
    return Finding(Code.FACTORY_WITHOUT_DEVICE, "message", [cause], cause=cause)


def store_acceptance(project, means, code, statement):
    """Write the setting or the baseline that accepts `code` at a statement of `train.py`."""
    if means == "setting":
        project.write("pyproject.toml", f"[tool.samedevice]\nignore = ['{code}']")
    if means == "baseline":
        entry = {"file": "train.py", "scope": "", "statement": statement, "occurrence": 1, "code": code}
        project.write("samedevice-baseline.json", json.dumps({"format": 1, "findings": [entry]}))


@pytest.mark.parametrize(
    ("source", "was_an_input"),
    [
        ("noise = torch.randn(8)", True),
        ("noise = torch.randint(0, 9, [8])", True),
        ("labels = torch.tensor([1, 2])", True),
        ("mask = torch.ones(8)", False),
        ("tensor(1); mask = torch.ones(8)", False),
        ("mask = operand(8)", False),
        ("def noisy():\n    noise = torch.randn(8)", False),
    ],
)
def test_which_findings_had_the_other_code(project, source, was_an_input):
    codes = [version.code for version in versions_of(factory_finding(project.write("train.py", source)))]
    assert codes == [Code.FACTORY_WITHOUT_DEVICE, Code.INPUT_NOT_MOVED][: 2 if was_an_input else 1]


@pytest.mark.parametrize("means", ["comment", "setting", "baseline"])
@pytest.mark.parametrize(("factory", "accepted"), [("randn", True), ("ones", False)])
def test_the_former_code_still_accepts(project, means, factory, accepted):
    statement = f"noise = torch.{factory}(8)"
    comment = "  # samedevice: ignore[input-not-moved]" if means == "comment" else ""
    finding = factory_finding(project.write("train.py", statement + comment))
    store_acceptance(project, means, "input-not-moved", statement)
    assert Project.load(start=project.folder).accepts(finding) is accepted


@pytest.mark.parametrize("means", ["comment", "setting", "baseline", "nothing"])
def test_a_finding_whose_cause_has_moved_is_still_accepted_at_the_old_one(project, means):
    statement = "mask = torch.ones(8, device=self.device)"
    comment = "  # samedevice: ignore[factory-without-device]" if means == "comment" else ""
    path = project.write("train.py", f"self.device = 'cpu'\n{statement}{comment}\nuse(mask)\n")
    cause, former, failing = (Place(str(path), line, "<module>") for line in (1, 2, 3))
    formerly = FormerDiagnosis(Code.FACTORY_WITHOUT_DEVICE, former)
    finding = Finding(Code.STALE_DEVICE, "", [failing], cause=cause, formerly=formerly)
    store_acceptance(project, means, "factory-without-device", statement)
    assert Project.load(start=project.folder).accepts(finding) is (means != "nothing")
