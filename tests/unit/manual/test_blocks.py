"""The manual shows output only where tests/integration/manual checks it."""

import pytest
from support import REPOSITORY, manual

INPUT_LANGUAGES = {"sh", "python", "toml", "yaml", "json", "dockerfile"}


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_a_block_is_either_input_or_a_transcript(page):
    for language, text in manual.blocks(page):
        assert language in INPUT_LANGUAGES or (language == "console" and text.startswith("$ ")), text


def test_the_tutorials_code_is_that_of_its_project():
    sources = [path.read_text(encoding="utf-8") for path in REPOSITORY.glob("examples/tutorial/*.py")]
    quoted = [
        text for language, text in manual.blocks(REPOSITORY / "docs/tutorial.md") if language == "python"
    ]
    assert quoted
    for text in quoted:
        assert any(text in source for source in sources), text
