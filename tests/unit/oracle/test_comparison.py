"""How tools/oracle tells two outcomes apart, and shrinks a program on which they differ."""

import importlib
import random
import re

import pytest
from support import REPOSITORY


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "tools/oracle")
    return importlib.import_module


def passed(**changes):
    aspects = {"device": "cuda:0", "dtype": "float32", "shape": [2, 3], "strides": [3, 1], "aliasing": 0}
    described = {name: [value] for name, value in (aspects | {"grad_fn": None} | changes).items()}
    return {"outcome": "ok", **described}


def raised(message="no", line=0):
    return {"outcome": "raises", "error": "RuntimeError", "message": message, "line": line}


@pytest.mark.parametrize(
    ("cuda", "virtual", "kinds"),
    [
        (passed(), passed(), []),
        (passed(), raised(), ["false alarm"]),
        (raised(), passed(), ["miss"]),
        (raised(line=2), raised(line=1), ["false alarm"]),
        (raised(line=1), raised(line=2), ["miss"]),
        (raised("one"), raised("other"), ["message"]),
        (passed(), passed(strides=[1, 2], dtype="float16"), ["dtype", "strides"]),
        (passed(), passed(shape=[6], strides=[1]), ["shape"]),
        (passed() | {"read_garbage": True}, passed(shape=[6], strides=[1]), []),
        (passed(), raised() | {"error": "CannotSimulate"}, ["limit"]),
        ({"outcome": "undefined"}, passed(), ["unchecked access"]),
        ({"outcome": "unknown"}, raised(), []),
    ],
)
def test_the_kind_of_a_difference(tool, cuda, virtual, kinds):
    tables = ({"key": {"key": "key", "op": "add", **row}} for row in (cuda, virtual))
    assert [each.kind for each in tool("comparison").compare(*tables).differences] == kinds


def chain(chance):
    """A program in which `bad` reads what `odd` has made, among lines that do not matter."""
    names = ["new", "odd", "bad"]
    for _ in range(4):
        names.insert(chance.randint(1, len(names)), chance.choice(("neg", "new")))
    lines, latest = [], None
    for number, name in enumerate(names):
        lines.append(f"v{number} = {name}({'' if name == 'new' else latest})")
        latest = latest if name == "new" and latest else f"v{number}"
    return lines


@pytest.mark.parametrize("seed", range(20))
def test_shrinking_keeps_only_what_the_difference_needs(tool, seed):
    def difference(program):
        return tool("comparison").Difference("miss", raised() | {"program": program}, passed())

    def differs(program):
        text = "\n".join(program)
        is_whole = set(re.findall(r"\((v\d+)", text)) <= set(re.findall(r"(v\d+) =", text))
        return is_whole and "odd" in text and "bad" in text

    def differences_of(programs):
        return [difference(program) for program in programs if differs(program)]

    (shrunk,) = tool("shrinking").shrink([difference(chain(random.Random(seed)))], differences_of)
    assert [re.search(r"(\w+)\(", line)[1] for line in shrunk.cuda["program"]] == ["new", "odd", "bad"]
