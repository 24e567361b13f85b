"""Each format against a whole expected file. `UPDATE_EXPECTED=1 pytest tests/unit/reports` rewrites those."""

import dataclasses
import json
import os
import re
from pathlib import Path

import jsonschema
import pytest
from support import sample_reports

import samedevice
from samedevice import reports
from samedevice.model import findings, lifting, places, shortening
from samedevice.model import report as whole_report
from samedevice.model.codes import Code
from samedevice.model.findings import Argument, Edit, Finding, Suggestion
from samedevice.model.places import Place, Span
from samedevice.model.report import Report
from samedevice.reports import sections, terminal

pytestmark = pytest.mark.usefixtures("in_sample_project")

SCHEMA = json.loads(Path(reports.__file__).with_name("report.schema.json").read_text())


def assert_as_expected(name, text):
    path = Path(__file__).with_name("expected") / name
    style = Path(reports.__file__).with_name("html.css").read_text()
    text = text.replace(style, "page.css").replace(samedevice.__version__, "VERSION")
    if os.environ.get("UPDATE_EXPECTED"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


def written(report, path):
    reports.write(report, path)
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["report.json", "report.sarif", "report.html"])
def test_files(name, tmp_path):
    assert_as_expected(name, written(sample_reports.everything(), tmp_path / name))


def test_terminal():
    assert_as_expected("terminal.txt", reports.render(sample_reports.everything(), colour=False))


def test_colour_adds_nothing_but_colour():
    plain, coloured = (reports.render_finding(sample_reports.left_behind(), colour=c) for c in (False, True))
    assert_as_expected("finding.ansi", coloured)
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain


def test_annotations(monkeypatch):
    assert reports.annotations(sample_reports.everything()) == ""
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert_as_expected("annotations.txt", reports.annotations(sample_reports.everything()))


def test_only_text_for_githubs_log_has_its_commands_escaped(monkeypatch):
    finding = sample_reports.left_behind()
    finding.message = "##[error]"
    report = Report(findings=[finding])
    assert "##[error]" in reports.render(report, colour=False)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert "##[error]" in terminal.details(report, colour=False)
    assert "##\\[error]" in reports.render(report, colour=False)
    assert "##\\[error]" in reports.render_finding(finding, colour=False)


def test_json_follows_its_schema(tmp_path):
    for report in (sample_reports.everything(), Report()):
        jsonschema.validate(json.loads(written(report, tmp_path / "report.json")), SCHEMA)


def test_the_schema_allows_no_verified_suggestion(tmp_path):
    data = json.loads(written(Report(findings=[sample_reports.left_behind()]), tmp_path / "report.json"))
    data["findings"][0]["suggestion"]["verified"] = True
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data, SCHEMA)


def test_the_schema_describes_every_field():
    classes = {**vars(findings), **vars(places), **vars(whole_report), **vars(sections)}
    classes |= {"Lifting": lifting.Lifting, "NotLifted": lifting.NotLifted}
    classes |= {name: getattr(shortening, name) for name in ("Shortening", "ShortenedLoop", "Peak")}
    fields = {
        name: {field.name for field in dataclasses.fields(kind)}
        for name, kind in classes.items()
        if dataclasses.is_dataclass(kind)
    }
    fields["Report"] ^= {"sections", "coverage", "profile", "lift", "quick"}
    described = {**SCHEMA["$defs"], "Report": SCHEMA}
    assert {name: set(definition["properties"]) for name, definition in described.items()} == fields


@pytest.mark.parametrize(
    ("edit", "result"),
    [
        ((2, 2, "b\n", "B\nC\n"), "a\nB\nC\nc\n"),
        ((1, 2, "a\nb", "A"), "A\nc\n"),
        ((2, 1, "", "new\n"), "a\nnew\nb\nc\n"),
        ((3, 3, "c\n", ""), "a\nb\n"),
    ],
)
def test_applying_a_sarif_fix_makes_the_edit(edit, result, tmp_path):
    finding = sample_reports.left_behind()
    finding.suggestion = Suggestion("edit", [Edit("/project/model.py", *edit)])
    sarif = json.loads(written(Report(findings=[finding]), tmp_path / "report.sarif.json"))
    [replacement] = sarif["runs"][0]["results"][0]["fixes"][0]["artifactChanges"][0]["replacements"]
    lines, region = ["a\n", "b\n", "c\n"], replacement["deletedRegion"]
    assert region["startColumn"] == region["endColumn"] == 1
    lines[region["startLine"] - 1 : region["endLine"] - 1] = [replacement["insertedContent"]["text"]]
    assert "".join(lines) == result


def test_only_a_run_that_used_no_gpu_proved_nothing():
    assert reports.render(Report(0, device_ops=2), colour=False) == (
        "samedevice: no findings in 2 operations on a GPU\n"
    )
    assert reports.render(Report(0, device_ops=1), colour=False, quiet=True) == ""
    assert reports.render(Report(), colour=False, ran=False) == ""
    assert "proved nothing" in reports.render(Report(0), colour=False)
    assert "proved nothing" not in reports.render(
        Report(findings=[sample_reports.left_behind()]), colour=False
    )


@pytest.mark.parametrize(
    ("sections", "advice"),
    [
        ({}, "add --lift"),
        ({"lift": [None]}, "name the project's packages in `lift-packages`"),
        ({"lift": [{"test": "a", "not_lifted_because": "why"}]}, "0 tests lifted, 1 not lifted"),
    ],
)
def test_a_run_that_proved_nothing_says_what_to_do(sections, advice):
    verdict = reports.render(Report(0, sections=sections), colour=False).splitlines()[-1]
    assert verdict.startswith("samedevice: nothing touched a GPU")
    assert advice in verdict


def drawn(source, span, arguments=()):
    place = Place("<string>", span.line, "f", span=span, source=source)
    finding = Finding(Code.DEVICE_MISMATCH, "text", [place], arguments=[*arguments])
    return reports.render_finding(finding, colour=False)


def test_a_long_line_is_cut_around_the_stray():
    source = "a + " * 5000 + "stray" + " + a" * 5000
    code, underline = drawn(source, Span(1, 20000, 1, 20005)).split("\n")[2:4]
    assert len(code) < 220
    assert code.index("stray") == underline.index("^^^^^")


def test_a_long_call_shows_its_ends_and_the_stray():
    source = "\n".join(["call(", *(f"    argument{number}," for number in range(2, 40)), ")"])
    stray = Argument("x", "cpu", stray=True, span=Span(20, 4, 20, 14))
    assert drawn(source, Span(1, 0, 40, 1), [stray]).split("\n")[2:9] == [
        "   | call(",
        "   |     argument2,",
        "   | ...",
        "   |     argument20,",
        "   |     ^^^^^^^^^^ cpu",
        "   | ...",
        "   | )",
    ]


def test_the_stray_is_shown_among_thousands_of_arguments():
    arguments = [Argument(f"tensors[{n}]", "cuda:0", stray=n == 4000) for n in range(5000)]
    text = drawn(None, Span(1, 0, 1, 1), arguments)
    assert "tensors[4000]  cuda:0  <- the stray\n       and 4,984 more\n" in text


def test_a_line_that_only_waits_stays_in_a_long_profile():
    lines = [sample_reports.cost(n, "copy", to_gpu=1000) for n in range(1, 40)]
    lines.append(sample_reports.cost(40, "loss.item()", to_cpu=4, waits=900))
    text = reports.render(Report(sections={"profile": [{"lines": lines, "gpus": []}]}), colour=False)
    assert "900  train.py:40  loss.item()\n   and 25 more" in text
