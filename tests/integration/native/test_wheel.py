"""tools/wheel makes a wheel that runs with no compiler. It needs a package index, for its own tools."""

import shutil
import sys

import pytest
from support import REPOSITORY

from samedevice.native import cache

pytestmark = pytest.mark.slow


def test_the_wheel_catches_the_examples_bug_with_no_compiler_and_an_empty_cache(project):
    example = REPOSITORY / "examples/bug.py"
    project.samedevice("run", example)
    # Packing the cores that the tests have built saves compiling them all again.
    shutil.copytree(cache.folder(), project.folder / "cores" / "cp{}{}".format(*sys.version_info))
    built = project.python(REPOSITORY / "tools/wheel", "--cores", "cores", "--out", "dist")
    assert built.status == 0, built.stderr
    (wheel,) = project.folder.glob("dist/*manylinux*.whl")
    shutil.unpack_archive(wheel, project.folder / "site-packages", "zip")

    paths = {"PYTHONPATH": "site-packages", "SAMEDEVICE_CACHE": "empty"}
    environment = {name: str(project.folder / path) for name, path in paths.items()} | {"CXX": "/bin/false"}
    outcome = project.reporting("run", example, env=environment)
    assert [finding["code"] for finding in outcome.findings] == ["left-behind-attribute"], outcome.stderr
    assert not list(project.folder.glob("empty/*"))
