"""Each kind of bug gets its code, its cause and its stray's name, with and without --keep-going."""

import re

from diagnose.forked import run_all
from diagnose.programs import BUGS


def marked(result):
    """(code, line, the stray's name if given) for each `# cause:` comment."""
    marks = (
        (number, re.search(r"# cause: (\S+) ?(.*)", line)) for number, line in enumerate(result.lines, 1)
    )
    return [(mark[1], number, mark[2]) for number, mark in marks if mark]


def found(finding, name_is_marked):
    stray = next((each["known_as"] for each in finding["arguments"] if each["stray"]), None)
    return (finding["code"], finding["cause"] and finding["cause"]["line"], stray if name_is_marked else "")


def mistakes(results, count):
    wrong = {}
    for name, result in results.items():
        wanted = marked(result)[:count]
        named = [bool(mark[2]) for mark in wanted] + [False] * len(result.findings)
        got = list(map(found, result.findings, named))
        if got != wanted:
            wrong[name] = f"{got} is not {wanted}: {result.log[-300:]}"
    return wrong


def test_the_first_bug_is_explained(project):
    results, _ = run_all(project, BUGS)
    assert mistakes(results, 1) == {}


def test_keep_going_reports_each_cause_once_and_computes_the_right_values(project):
    results, _ = run_all(project, BUGS, "--keep-going")
    assert mistakes(results, None) == {}
    for name, result in results.items():
        stops = "# stops" in result.lines
        assert result.finished != stops, f"{name}: {result.log}"
        assert any(remark["kind"] == "stopped" for remark in result.findings[-1]["remarks"]) == stops, name
