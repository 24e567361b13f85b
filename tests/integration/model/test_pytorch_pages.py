"""Every PyTorch page's wrong example gives that code, and its right example is clean."""

import pytest
from support import pages
from support.batch import TORCH_AND_DYNAMO
from support.requirements import GPU_LIBRARIES, WITH_GPU_LIBRARIES, needs

pytestmark = [pytest.mark.slow, needs(GPU_LIBRARIES)]

FOUND_BY_CHECK = {"bare-device"}  # a run reports the tensor that strayed because of it
BUILT_FOR_CUDA_13 = """
[tool.samedevice.cards.P100]
like = "P100"
architectures = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
"""


@pytest.fixture(scope="module")
def batches(run_batch):
    codes = pages.PYTORCH_CODES + pages.PYTORCH_NOTES
    files = {"pyproject.toml": BUILT_FOR_CUDA_13}
    return pages.run_examples(run_batch, codes, preload=TORCH_AND_DYNAMO, env=WITH_GPU_LIBRARIES, files=files)


@pytest.mark.parametrize("code", pages.PYTORCH_CODES)
def test_the_wrong_example_gives_its_code(batches, code):
    name = f"wrong-{code}"
    case = batches[name][name]
    assert case.findings, case.stderr
    assert case.limits == []
    if code not in FOUND_BY_CHECK:
        assert {finding["code"] for finding in case.findings} == {code}


@pytest.mark.parametrize("code", pages.PYTORCH_NOTES)
def test_the_wrong_example_gives_its_note(batches, code):
    name = f"wrong-{code}"
    case = batches[name][name]
    case.assert_clean()
    assert [note["code"] for note in case.notes] == [code]


@pytest.mark.parametrize("code", pages.PYTORCH_CODES + pages.PYTORCH_NOTES)
def test_the_right_example_is_clean(batches, code):
    name = f"right-{code}"
    case = batches[name][name]
    case.assert_clean()
    assert case.notes == []
    assert batches[name].outcome.report["device_ops"]
