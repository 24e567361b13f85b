"""Triton's kernels, the supplied attention libraries and bitsandbytes give the right values."""

from pathlib import Path

import pytest
from support.inner_suite import InnerSuites
from support.requirements import GPU_LIBRARIES, WITH_GPU_LIBRARIES, needs

pytestmark = needs(GPU_LIBRARIES)

PROGRAMS = Path(__file__).with_name("programs")
SUITES = InnerSuites(
    PROGRAMS / "triton_suite.py", PROGRAMS / "attention_suite.py", PROGRAMS / "quantized_suite.py"
)


@pytest.fixture(scope="module")
def results(module_project):
    return SUITES.run(module_project, env=WITH_GPU_LIBRARIES)


@pytest.mark.parametrize("test", SUITES.tests)
def test_on_two_gpus(results, test):
    results.assert_passed(test)
