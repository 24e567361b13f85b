"""Every kind of tensor works on virtual GPUs, and has the CPU's values."""

from pathlib import Path

import pytest
from support.inner_suite import InnerSuites

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")
SUITES = InnerSuites(*(PROGRAMS / f"{name}_suite.py" for name in ("tensors", "values", "shortcuts")))


@pytest.fixture(scope="module")
def results(module_project):
    return SUITES.run(module_project)


@pytest.mark.parametrize("test", SUITES.tests)
def test_on_two_gpus(results, test):
    results.assert_passed(test)
