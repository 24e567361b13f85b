"""The codes' pages, as `explain` prints them and as docs/codes.md lists them."""

import json
import os
import re

import pytest
from support import REPOSITORY

from samedevice import cli
from samedevice.model.codes import Code, lookup

INDEX = REPOSITORY / "docs" / "codes.md"


@pytest.mark.parametrize("code", Code, ids=str)
def test_each_page_is_whole_and_is_printed(code, capsys, monkeypatch):
    assert code.page.startswith(f"# {code.value}\n\n")
    assert code.summary.endswith(".") and code.advice.endswith(".")
    examples = [code.section(heading).count("```python\n") for heading in ("Wrong", "Right")]
    assert examples == ([1, 1] if code.framework else [0, 0])  # a note about the run has no program to show
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    assert cli.main(["explain", code.value]) == 0
    assert capsys.readouterr().out == code.page


def test_a_terminal_gets_the_page_typeset(project, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    shown = project.samedevice("explain", "discarded-move", env={"FORCE_COLOR": "1", "TERM": "xterm"})
    assert "\x1b[" in shown.stdout and "```" not in shown.stdout
    assert "x = x.to(device)" in re.sub(r"\x1b\[[\d;]*m", "", shown.stdout)


def test_with_no_argument_the_codes_are_listed(capsys):
    assert cli.main(["explain"]) == 0
    assert tuple(line.split()[0] for line in capsys.readouterr().out.splitlines()) == tuple(sorted(Code))


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        ("Left_Behind_Atribute", "did you mean `left-behind-attribute`?"),
        ("zzz.log", "zzz.log is neither a code nor a file"),
        (".", "cannot read .: Is a directory"),
    ],
)
def test_what_is_neither_a_code_nor_a_file(subject, reason, capsys):
    assert cli.main(["explain", subject]) == 2
    assert reason in capsys.readouterr().err


def table_of(codes):
    rows = [
        f"| [`{code}`](../src/samedevice/model/pages/{code}.md) | {code.gist}. |\n" for code in sorted(codes)
    ]
    return "| Code | What happened |\n|---|---|\n" + "".join(rows)


def test_the_manual_lists_every_code():
    """`UPDATE_EXPECTED=1 pytest tests/unit/model/test_codes.py` rewrites the tables."""
    before, between, after = re.split(r"(?m)(?:^\|.*\n)+", INDEX.read_text())
    findings = table_of(code for code in Code if not code.is_note)
    notes = table_of(code for code in Code if code.is_note)
    expected = before + findings + between + notes + after
    if os.environ.get("UPDATE_EXPECTED"):
        INDEX.write_text(expected)
    assert INDEX.read_text() == expected


def test_every_page_belongs_to_a_code():
    pages = REPOSITORY / "src" / "samedevice" / "model" / "pages"
    assert sorted(page.stem for page in pages.iterdir()) == sorted(Code)


def test_a_code_is_its_text():
    assert f"{Code.WAIT_IN_LOOP}" == str(Code.WAIT_IN_LOOP) == "wait-in-loop"
    assert json.dumps(Code.WAIT_IN_LOOP) == '"wait-in-loop"'
    assert (lookup("wait-in-loop"), lookup("WAIT_IN_LOOP")) == (Code.WAIT_IN_LOOP, None)
