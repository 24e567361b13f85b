"""The output and the pictures in the manual are what the product gives today."""

import doctest
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import REPOSITORY, manual
from support.requirements import needs

pytestmark = pytest.mark.slow

END = "--- end of a sample ---"
PAGES = [
    pytest.param(page, id=page.name, marks=[needs("tensorflow")] if page.stem == "tensorflow" else [])
    for page in manual.PAGES
    if manual.samples(page)
]


def outputs_of(commands, project):
    """Run the commands in one shell, as a reader would in a clone."""
    clone = project.folder / "samedevice"
    shutil.copytree(REPOSITORY / "examples", clone / "examples")
    script = "".join(f'{command}\nstatus=$?; echo "{END}"; (exit $status)\n' for command in commands)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = project.environment({"PATH": path, "PYTHONUNBUFFERED": "1", "COLUMNS": "80"})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(["sh", "-c", script], cwd=clone, env=environment, timeout=900, **streams)
    return done.stdout.split(f"{END}\n")[:-1]


@pytest.mark.parametrize("page", PAGES)
def test_each_command_prints_what_its_page_shows(project, page):
    samples = manual.samples(page)
    outputs = outputs_of([sample.command for sample in samples], project)
    for sample, output in zip(samples, outputs, strict=True):
        matches = doctest.OutputChecker().check_output(sample.output, output, doctest.ELLIPSIS)
        assert matches, f"`{sample.command}` printed:\n{output}"


def content(picture):
    """A page's bytes, or a drawing's characters, since the rest of that changes with the release of rich."""
    if picture.suffix == ".html":
        return picture.read_bytes()
    return "".join("".join(part.text.split()) for part in ElementTree.parse(picture).iterfind(".//{*}text"))


def test_the_pictures_show_what_a_run_gives(project):
    outcome = project.python(REPOSITORY / "tools/pictures.py", "--no-screenshots", project.folder)
    assert outcome.status == 0, outcome.stderr
    for name in ("terminal.svg", "finding.html", "profile.html"):
        kept, fresh = REPOSITORY / "docs/pictures" / name, project.folder / name
        assert content(kept) == content(fresh), f"{name} is out of date: run tools/pictures.py"
