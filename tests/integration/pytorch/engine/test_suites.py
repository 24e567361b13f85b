"""The files in on_gpus/ use only torch's public interface. Each runs with two virtual GPUs."""

from pathlib import Path

import pytest

SUITES = sorted(Path(__file__).with_name("on_gpus").glob("check_*.py"))


@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.stem)
def test_suite(project, suite):
    outcome = project.python(
        "-m", "pytest", "--samedevice", "--samedevice-gpus", "2", "-q", "-rs", "-p", "no:cacheprovider", suite
    )
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    assert " passed" in outcome.stdout
    assert "cannot simulate" not in outcome.stdout
