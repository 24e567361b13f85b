"""Virtual GPUs against CUDA's own code, through tools/oracle/check.py."""

import importlib.metadata
import json
import sys
from pathlib import Path

import pytest
from support import REPOSITORY

pytestmark = pytest.mark.slow

CHECK = REPOSITORY / "tools/oracle/check.py"
# The oracle's outcomes with the CUDA wheel of the release that tools/test installs. See CONTRIBUTING.md.
RECORDED = Path(__file__).with_name("slice.jsonl.gz")
RECORDED_RELEASE = "2.13"
SLICE = ("--share", "0.03", "--programs", "500", "--jobs", "1")

# By the start of CUDA's message, the refusals that docs/fidelity.md lists as missed.
KNOWN_MISSES = (
    "query is not correctly aligned",
    "TensorAccessor expected 1 dims",
    "TensorDescriptor does not support QUInt8",
)


@pytest.fixture(scope="module")
def compared(module_project):
    if not importlib.metadata.version("torch").startswith(RECORDED_RELEASE):
        pytest.skip(f"the slice was recorded with torch {RECORDED_RELEASE}")
    outcome = module_project.python(CHECK, *SLICE, "--recorded", "--table", RECORDED, "--out", "out.json")
    assert (module_project.folder / "out.json").exists(), outcome.stderr
    return json.loads((module_project.folder / "out.json").read_text())


def of_kind(compared, *kinds):
    return [each for each in compared["differences"] if each["kind"] in kinds]


def agreement(compared, suite, aspect):
    return tuple(map(int, compared["totals"][suite][aspect].split("/")))


@pytest.mark.parametrize(
    ("suite", "least"),
    {"attention": 1100, "recurrent": 400, "special": 1400, "fuzz": 480, "modes": 300, "listed": 150}.items(),
)
def test_the_slice_covers_each_suite(compared, suite, least):
    _agreed, compared_probes = agreement(compared, suite, "verdict")
    assert compared_probes >= least


def test_nothing_that_cuda_accepts_is_refused(compared):
    assert of_kind(compared, "false alarm") == []


def test_what_cuda_refuses_is_refused(compared):
    misses = of_kind(compared, "miss", "unchecked access")
    assert [each for each in misses if not each["cuda"].get("message", "").startswith(KNOWN_MISSES)] == []


def test_results_have_cudas_devices_dtypes_and_shapes(compared):
    assert of_kind(compared, "device", "dtype", "shape") == []


@pytest.mark.parametrize("suite", ["all but fuzz and listed", "fuzz"])
def test_results_have_cudas_strides(compared, suite):
    agreed, compared_probes = agreement(compared, suite, "strides")
    assert agreed / compared_probes >= 0.995


@pytest.mark.cuda_wheel
def test_the_kit_for_one_gpu_with_the_oracle_as_its_card(project):
    on_one_gpu = (REPOSITORY / "tools/oracle/stub_gpus.py", "--gpus", "1", sys.executable)
    outcome = project.python(*on_one_gpu, CHECK, "--real", "--only", "^special/quantized")
    sent = json.loads((project.folder / "differences.json").read_text())
    assert (outcome.status, sent["card"], sent["gpus"], sent["complete"]) == (1, "Stub GPU", 1, True)
    (miss,) = of_kind(sent, "miss")
    assert miss["cuda"]["message"].startswith(KNOWN_MISSES)
    replayed = project.python(CHECK, "--replay", "differences.json")
    assert miss["cuda"]["message"] in replayed.stdout
