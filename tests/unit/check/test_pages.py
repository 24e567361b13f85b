"""What `check` makes of the examples on PyTorch's pages."""

import pytest
from support import pages

from samedevice.check.file_checks import check_document
from samedevice.syntax.document import Document


def codes_in(program):
    return {finding.code for finding in check_document(Document("example.py", program))}


def test_the_code_that_only_check_gives():
    assert codes_in(pages.example("bare-device", "Wrong")) == {"bare-device"}


@pytest.mark.parametrize("code", pages.PYTORCH_CODES)
def test_the_wrong_example_gets_no_unknown_code(code):
    assert codes_in(pages.example(code, "Wrong")) <= set(pages.PYTORCH_CODES)


@pytest.mark.parametrize("code", pages.PYTORCH_CODES)
def test_the_right_example_is_not_flagged(code):
    assert codes_in(pages.example(code, "Right")) == set()
