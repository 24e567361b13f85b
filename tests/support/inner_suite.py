"""Running pytest suites on two virtual GPUs, with a test of ours for each of their test functions.

suites = InnerSuites(PROGRAMS / "rules_suite.py")

@pytest.fixture(scope="module")
def results(module_project):
    return suites.run(module_project)

@pytest.mark.parametrize("test", suites.tests)
def test_suite(results, test):
    results.assert_passed(test)
"""

import ast
import shutil
from dataclasses import dataclass, field
from xml.etree import ElementTree

import pytest

# The suites use torch's old and experimental features on purpose. Nearly any other warning is an error.
_SETTINGS = """
    [pytest]
    strict = true
    filterwarnings =
        error
        ignore::DeprecationWarning
        ignore::FutureWarning
        ignore:Guards may run slower on Python 3.13.0
        ignore:.* (deprecated|in beta state|in prototype stage|experimental|no longer recommended):UserWarning
"""


def functions_in(path):
    """The names of a file's top-level functions, read without importing it."""
    return [node.name for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef)]


class InnerSuites:
    """Suites that share one process."""

    def __init__(self, *paths):
        self.paths = paths
        self.tests = [
            f"{path.stem}.{name}" for path in paths for name in functions_in(path) if name.startswith("test_")
        ]

    def run(self, project, env=None):
        project.write("pytest.ini", _SETTINGS)
        for path in self.paths:
            shutil.copy(path, project.folder)
        outcome = project.python(
            *("-m", "pytest", "--samedevice", "--samedevice-gpus=2"),
            *("-q", "--tb=short", "--junitxml=junit.xml", *(path.name for path in self.paths)),
            env=env,
        )
        output = outcome.stdout + outcome.stderr
        assert (project.folder / "junit.xml").exists(), output
        results = Results()
        for case in ElementTree.parse(project.folder / "junit.xml").iter("testcase"):
            results.add(case)
        assert sorted(results.problems) == sorted(self.tests), output
        assert outcome.status == 0 or any(results.problems.values()), output
        return results


@dataclass
class Results:
    # For each test function that ran, what went wrong with any of its parameters.
    problems: dict[str, list[str]] = field(default_factory=dict, repr=False)

    def add(self, case):
        """Take in one `testcase` element of a JUnit file."""
        suite, name = case.get("classname"), case.get("name")
        problems = self.problems.setdefault(f"{suite}.{name.partition('[')[0]}", [])
        for child in case:
            if child.tag in ("failure", "error", "skipped"):
                problems.append(f"{suite}.py::{name}: {child.tag}\n{child.text}")

    def assert_passed(self, test):
        """A skip is no pass: that is how the plugin says that it cannot simulate something."""
        if self.problems[test]:
            pytest.fail("\n\n".join(self.problems[test]), pytrace=False)
