"""The batch driver, on programs that need no framework."""

import pytest
from support import batch

PROGRAMS = {
    "prints": "import shared; shared.SEEN.append(1); print(shared.SEEN)",
    "starts_afresh": "import shared; print(shared.SEEN)",
    "raises": "raise KeyError('lost')",
    "exits": "import os; os._exit(7)",
}


@pytest.fixture
def finished(project):
    return batch.run(project, PROGRAMS, preload=(), files={"shared.py": "SEEN = []"})


def test_each_program_has_its_own_state_output_and_ending(finished):
    assert (finished["prints"].stdout, finished["starts_afresh"].stdout) == ("[1]\n", "[]\n")
    assert [finished[name].status for name in PROGRAMS] == [0, 0, 1, 7]
    assert finished["raises"].error == ("KeyError", "'lost'")
    assert "Traceback" in finished["raises"].stderr


def test_a_remark_about_our_own_failure_fails_its_case(finished):
    finished.cases["raises"].findings.append({"remarks": [{"text": "samedevice failed to work out more"}]})
    finished["prints"].assert_clean()
    with pytest.raises(AssertionError, match="samedevice failed"):
        finished["raises"]


def test_a_note_about_our_own_failure_fails_every_case(finished):
    finished.outcome.report["notes"].append({"code": "diagnosis-failed", "message": "it broke"})
    with pytest.raises(AssertionError, match="it broke"):
        finished["prints"]
