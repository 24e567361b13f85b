from pathlib import Path

import pytest
from support.marked_functions import MarkedFunctions, found

FUNCTIONS = MarkedFunctions(Path(__file__).with_name("programs") / "device_asserts.py")

# How a finding's message names the bad value, where that is not 12.
VALUES = {
    "negative_index_select": "index -1 ",
    "logits_for_probabilities": "input 1.25 ",
    "bernoulli": "probability 1.25 ",
    "sampling_from_nan": "`nan`",
}


@pytest.fixture(scope="module")
def batch(run_batch):
    return run_batch(FUNCTIONS.programs, preload=("torch", "pytest"))


@pytest.mark.parametrize("name", FUNCTIONS.with_findings)
def test_a_bad_value_trips_an_assert_and_is_named(batch, name):
    case = batch[name]
    assert found(case) == FUNCTIONS.expected(name), case.stderr
    assert case.error.message.startswith("CUDA error: device-side assert triggered")
    assert VALUES.get(name, " 12 ") in case.findings[0]["message"]


@pytest.mark.parametrize("name", FUNCTIONS.without_findings)
def test_a_near_miss_is_clean(batch, name):
    batch[name].assert_clean()


def test_the_range_and_the_number_of_bad_values_are_given(batch):
    (finding,) = batch["embedding"].findings
    assert finding["message"].endswith("dimension 0 of shape [10, 2]: it must be from 0 to 9")
    assert finding["remarks"][0]["text"] == "2 of the 4 values are out of range"
