"""Virtual GPUs have CUDA's interface, and accept and refuse what CUDA does."""

from pathlib import Path

import pytest
from support.inner_suite import InnerSuites

PROGRAMS = Path(__file__).with_name("programs")
SUITES = InnerSuites(PROGRAMS / "api_suite.py", PROGRAMS / "rules_suite.py", PROGRAMS / "graphs_suite.py")


@pytest.fixture(scope="module")
def results(module_project):
    return SUITES.run(module_project)


@pytest.mark.parametrize("test", SUITES.tests)
def test_on_two_gpus(results, test):
    results.assert_passed(test)
