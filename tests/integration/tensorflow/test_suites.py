"""Correct TensorFlow programs pass on virtual GPUs, and compute the right values."""

from pathlib import Path

import pytest
from support.inner_suite import InnerSuites
from support.requirements import needs

pytestmark = [needs("tensorflow"), pytest.mark.slow]

PROGRAMS = Path(__file__).with_name("programs")
SUITES = InnerSuites(*sorted(PROGRAMS.glob("*_suite.py")))


@pytest.fixture(scope="module")
def results(module_project):
    return SUITES.run(module_project)


@pytest.mark.parametrize("test", SUITES.tests)
def test_on_two_gpus(results, test):
    results.assert_passed(test)
