import json
from pathlib import Path

import pytest
import yaml
from support import REPOSITORY

BUG = "import torch\ntorch.device('cuda')\n"


def flagged(outcome, project):
    places = [finding["stack"][0] for finding in outcome.findings]
    return [(str(Path(place["file"]).relative_to(project.folder)), place["line"]) for place in places]


def test_walks_folders_as_git_would(project):
    for name in "a.py build/b.py src/c.py src/gen_d.py src/gen_keep.py env/e.py old/f.py notes.txt".split():  # noqa: SIM905
        project.write(name, BUG)
    project.write("env/pyvenv.cfg", "")
    project.write(".git/HEAD", "")
    project.write(".gitignore", "build/\ngen_*.py\n!\n")
    project.write("src/.gitignore", "!gen_keep.py\n")
    project.write("pyproject.toml", "[tool.samedevice]\nexclude = ['old']\n")
    outcome = project.reporting("check", ".")
    assert outcome.status == 1
    assert flagged(outcome, project) == [("a.py", 2), ("src/c.py", 2), ("src/gen_keep.py", 2)]
    assert outcome.findings[0]["error"] is None
    named = project.reporting("check", "src", "build", "old/f.py")
    assert flagged(named, project) == [("src/c.py", 2), ("src/gen_keep.py", 2), ("build/b.py", 2)]


def test_many_files_are_shared_among_processes_and_stay_in_order(project):
    names = [f"m{number:03}.py" for number in range(120)]
    for name in names:
        project.write(name, BUG)
    assert flagged(project.reporting("check", "."), project) == [(name, 2) for name in names]


def test_imports_no_framework_and_honours_comments(project):
    project.write("a.py", "import torch\ntorch.device('cuda')  # samedevice: ignore[bare-device]\n")
    outcome = project.python("-X", "importtime", "-m", "samedevice", "check", "a.py")
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert outcome.status == 0
    assert "samedevice.check" in imported
    assert not imported & {"torch", "numpy", "libcst"}


def test_files_as_people_save_them_give_the_same_finding(project):
    text = "import torch\ndef größe():\n    é = 'ü'; torch.device('cuda')\n"
    saved = {
        "plain.py": f"#\n{text}".encode(),
        "bom.py": f"#\n{text}".encode("utf-8-sig"),
        "crlf.py": f"#\n{text}".replace("\n", "\r\n").encode(),
        "cr.py": f"#\n{text}".replace("\n", "\r").encode(),
        "latin.py": f"# coding: latin-1 (Zürich)\n{text}".encode("latin-1"),
        "tabs.py": f"#\f\n{text}".replace("    ", "\t").encode(),
        "modèle à part.py": f"#\u2028\n{text}".encode(),
    }
    for name, content in saved.items():
        (project.folder / name).write_bytes(content)
    places = [finding["stack"][0] for finding in project.reporting("check", ".").findings]
    seen = [
        (p["line"], p["function"], p["source"][p["span"]["column"] : p["span"]["end_column"]]) for p in places
    ]
    assert seen == [(4, "größe", "torch.device('cuda')")] * len(saved)


def test_files_that_cannot_be_checked_are_named_and_the_rest_are_checked(project):
    bad = {
        "syntax.py": (b"x = 1\ndef (:\n", "does not parse"),
        "bytes.py": (b"x = '\xff'\n", "cannot be decoded"),
        "coding.py": (b"# coding: klingon\n", "cannot be decoded"),
        "nul.py": (b"x = 1\0\n", "does not parse"),
        "large.py": (b"#" * 2_000_001, "larger than 2 MB"),
        "deep.py": (b"import torch\nx = 1" + b" + 1" * 200, "nested more than 150"),
        "deeper.py": (b"import torch\nx = " + b"-" * 100_000 + b"1", "nested more than 150"),
        "odd.ipynb": (b"[1]", "not a notebook"),
    }
    for name, (content, _) in bad.items():
        (project.folder / name).write_bytes(content)
    outcome = project.reporting("check", ".")
    notes = {Path(note["place"]["file"]).name: note["message"] for note in outcome.report["notes"]}
    assert outcome.status == 2
    assert [
        name for name, (_, why) in bad.items() if why not in notes[name] or name not in outcome.stderr
    ] == []
    project.write("z.py", BUG)
    outcome = project.reporting("check", ".")
    assert (outcome.status, flagged(outcome, project)) == (1, [("z.py", 2)])


def test_notebooks_are_one_program_with_magics(project):
    cells = [
        ("markdown", "torch.device('cuda')"),
        ("code", "%matplotlib inline\nimport torch\nfiles = !ls \\\n  -l\nx = torch.ones(3)\nx?"),
        ("code", "%%bash\nls -l |"),
        ("code", "x.to('cuda')"),
        ("code", "def (:"),
        ("code", "%%time\ny = (5\n% 2)\nx.to('cuda')\nprint(x)"),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]}
    project.write("train.ipynb", json.dumps(notebook))
    outcome = project.reporting("check", "train.ipynb")
    (place,) = (finding["stack"][0] for finding in outcome.findings)
    assert (place["file"], place["line"], place["source"]) == (
        f"{project.folder}/train.ipynb, cell 6",
        4,
        "x.to('cuda')",
    )
    assert ["in cell 5" in note["message"] for note in outcome.report["notes"]] == [True]


@pytest.mark.parametrize("words", [[], ["missing.py"], ["--report", "no/where.json", "."]])
def test_wrong_usage(project, words):
    outcome = project.samedevice("check", *words)
    assert outcome.status == 2
    assert "Traceback" not in outcome.stderr


def test_the_commit_hook_runs_check(project):
    (hook,) = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    project.write("a.py", BUG)
    assert project.python("-m", *hook["entry"].split(), "a.py").status == 1
