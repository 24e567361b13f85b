"""Each kind of bug gets its code, its cause and its stray's name, with and without --keep-going."""

import random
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


STEPS = (
    "{}.sin()",
    "2 * {}",
    "{}[None][0]",
    "{}.clone().add_(1)",
    "torch.stack([{}] * 2).sum(0)",
    "{}[[2, 1, 0]]",
    "{}.double().float()",
    "F.relu({})",
    "torch.tensor(2.0) * {}",
    "{}.sort().values",
    "{}.detach().flip(0)",
)
FACTORIES = (
    "torch.zeros(3)",
    "torch.arange(3.0)",
    "torch.Tensor(3)",
    "torch.eye(3)[0]",
    "torch.full((3,), 1.0)",
)


def test_a_stray_is_followed_back_through_any_chain_of_operators(project):
    rng, lines = random.Random(4), [""]
    for number in range(40):
        lines += [
            f"def chain_{number}():",
            f"    x = {rng.choice(FACTORIES)}  # cause: factory-without-device",
        ]
        for _ in range(rng.randrange(12)):
            lines.append(f"    x = {rng.choice(STEPS).format('x')}")
            lines += ["    unrelated = torch.ones(3) * 2"] * rng.randrange(2)
        lines += ["    return x", f"torch.ones(3).cuda() + chain_{number}()"]
    results, _ = run_all(project, {"chains": "\n".join(lines)}, "--keep-going")
    assert mistakes(results, None) == {}
