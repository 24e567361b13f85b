"""Notebooks, in a real kernel."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

MODEL = """\
import torch
class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.ramp = torch.linspace(0, 1, 8)
    def forward(self, x):
        return x * self.ramp
"""
CALL = "Filter().cuda()(torch.ones(8, device='cuda'))"

# As Jupyter would: samedevice is no part of this process, nor of the kernel until a cell loads it.
JUPYTER = """
import nbclient, nbformat
notebook = nbformat.read("work.ipynb", 4)
nbclient.execute(notebook, allow_errors=True, startup_timeout=600)
nbformat.write(notebook, "work.ipynb")
"""


def save(project, *cells, name="work.ipynb", **metadata):
    cells = [new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    return project.write(name, nbformat.writes(new_notebook(cells=cells, metadata=metadata)))


def test_extension_shows_findings_in_their_cell(project):
    limit = "try:\n    torch.cuda.memory_snapshot()\nexcept Exception:\n    pass"
    path = save(project, MODEL, "%load_ext samedevice", CALL, "1 / 0", CALL, limit)
    assert project.python("-c", JUPYTER, env={"NO_COLOR": "1"}).status == 0
    cells = nbformat.read(path, 4).cells
    shown = ["".join(output.get("text", "") for output in cell.outputs) for cell in cells]
    for number in (2, 4):
        assert cells[number].outputs[0].ename == "RuntimeError"
        assert shown[number].count("error[left-behind-attribute]") == 1
        assert "Cell [1]:7" in shown[number]
        assert "Cell [1]:5" in shown[number].partition("cause:")[2]
    assert shown[3] == ""
    assert "cannot simulate" in shown[5].lower()


def test_run_a_whole_notebook(project):
    project.write("folder/beside.py", "NAME = 'beside'")
    path = save(
        project,
        new_markdown_cell("# Title"),
        MODEL,
        "import beside\nprint(beside.NAME)\ntorch.cuda.device_count()",
        new_code_cell("torch.ones(2).cuda() + torch.ones(2)", metadata={"tags": ["raises-exception"]}),
        CALL,
        "print('never reached')",
        name="folder/work.ipynb",
        kernelspec={"name": "not-installed-here", "display_name": "Other", "language": "python"},
    )
    before = path.read_bytes()
    outcome = project.reporting("run", "--gpus", "2", "folder/work.ipynb")
    assert (outcome.status, outcome.stdout) == (1, "beside\n2\n"), outcome.stderr
    (finding,) = outcome.findings
    assert (finding["cause"]["file"], finding["cause"]["line"]) == (f"{path}, cell 2", 5)
    assert outcome.stderr.count("error[") == 1
    assert path.read_bytes() == before


@pytest.mark.parametrize(("language", "encoding"), [("python3", "utf-8-sig"), ("IPython", "utf-16")])
def test_run_a_notebook_however_it_was_saved(project, language, encoding):
    kernelspec = {"name": "python3", "display_name": "Python", "language": language}
    path = save(project, "print('é')", name="WORK.IPYNB", kernelspec=kernelspec)
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    outcome = project.samedevice("run", path.name)
    assert (outcome.status, outcome.stdout) == (0, "é\n"), outcome.stderr


@pytest.mark.parametrize(("text", "cause"), [("{", "line 1"), ("[]", "cannot read"), (None, "is in R")])
def test_bad_notebook(project, text, cause):
    path = save(project, "1", kernelspec={"name": "ir", "display_name": "R", "language": "R"})
    if text:
        path.write_text(text)
    outcome = project.samedevice("run", "work.ipynb")
    assert outcome.status == 2
    assert cause in outcome.stderr
    assert "Traceback" not in outcome.stderr
