"""A project that was set up for release 0.1 gets the same verdicts today.

The files in `release_0_1` were written or accepted by that release, and must never be changed. Its
`report.json` is from `samedevice run train.py --new-bug`, with `/project` for the folder.
"""

import json
import shutil
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("release_0_1")


def copy_release(project):
    shutil.copytree(RELEASE, project.folder, dirs_exist_ok=True)
    return project


def field_paths(value, prefix=""):
    """Each field of a JSON value with its type, as in `.findings.code: str`. Files as keys do not count."""
    if isinstance(value, list):
        return {path for item in value for path in field_paths(item, prefix)}
    if isinstance(value, dict):
        children = [
            (prefix if name.startswith("/") else f"{prefix}.{name}", item) for name, item in value.items()
        ]
        return {prefix}.union(*(field_paths(item, child) for child, item in children))
    return {prefix} if value is None else {prefix, f"{prefix}: {type(value).__name__}"}


@pytest.fixture(scope="module")
def with_new_bug(module_project):
    """The run, with its report's paths written as they are in the release's."""
    outcome = copy_release(module_project).reporting("run", "train.py", "--new-bug")
    outcome.report = json.loads(json.dumps(outcome.report).replace(str(module_project.folder), "/project"))
    return outcome


@pytest.fixture(scope="module")
def released_report():
    return json.loads((RELEASE / "report.json").read_text())


def test_settings_comments_and_baseline_accept_what_they_did(project, released_report):
    outcome = copy_release(project).reporting("run", "train.py")
    outcome.assert_clean()
    assert outcome.report["suppressed"] == released_report["suppressed"]
    assert (project.folder / "baseline.json").read_bytes() == (RELEASE / "baseline.json").read_bytes()


def test_a_new_bug_gets_the_same_verdict(with_new_bug, released_report):
    def verdict(report):
        return {
            "findings": [
                (finding["code"], finding["cause"], finding["stack"]) for finding in report["findings"]
            ],
            "notes": [(note["code"], note["place"]["line"]) for note in report["notes"]],
            **{name: report[name] for name in ("format", "program_exit", "limits", "suppressed")},
        }

    assert with_new_bug.status == 1, with_new_bug.stderr
    assert verdict(with_new_bug.report) == verdict(released_report)


def test_the_report_still_has_every_field(with_new_bug, released_report):
    assert field_paths(released_report) - field_paths(with_new_bug.report) == set()


def test_a_client_of_the_library_prints_the_same(project):
    shutil.copy(RELEASE / "client.py", project.folder)
    outcome = project.python("client.py")
    assert (outcome.status, outcome.stdout) == (0, (RELEASE / "client.txt").read_text()), outcome.stderr


def test_a_limit_still_gives_status_3(project):
    shutil.copy(RELEASE / "client.py", project.folder)
    assert project.samedevice("run", "--gpus", "2", "client.py").status == 3
