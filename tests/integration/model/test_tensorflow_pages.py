"""Every TensorFlow page's wrong example gives that code, and its right example is clean."""

import pytest
from support import pages
from support.project import failing_place
from support.requirements import needs

from samedevice.model.codes import Code

pytestmark = [needs("tensorflow"), pytest.mark.slow]

NOTES = [code for code in pages.TENSORFLOW_CODES if Code(code).is_note]


@pytest.fixture(scope="module")
def batches(run_batch):
    return pages.run_examples(run_batch, pages.TENSORFLOW_CODES, preload=("tensorflow", "keras"))


@pytest.mark.parametrize("code", pages.TENSORFLOW_CODES)
def test_the_wrong_example_gives_its_code(batches, code):
    name = f"wrong-{code}"
    case = batches[name][name]
    assert case.status == (0 if code in NOTES else 1), case.stderr
    seen = [(finding["code"], failing_place(finding)["file"]) for finding in case.findings]
    seen += [(note["code"], note["place"]["file"]) for note in case.notes]
    assert seen == [(code, str(case.path))]
    assert case.limits == []


@pytest.mark.parametrize("code", pages.TENSORFLOW_CODES)
def test_the_right_example_is_clean(batches, code):
    name = f"right-{code}"
    case = batches[name][name]
    case.assert_clean()
    assert case.notes == []


def test_there_are_no_other_notes(batches):
    notes = [note for batch in set(batches.values()) for note in batch.outcome.report["notes"]]
    assert sorted(note["code"] for note in notes) == sorted(NOTES)
