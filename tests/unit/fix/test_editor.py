"""Edits change what they mean to, and no other byte."""

import ast
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samedevice.errors import SetupError
from samedevice.fix.editor import Editor
from samedevice.fix.workspace import Change, Workspace


def edited(path, edit):
    """The workspace after `edit(editor, call)`, where `call` is the file's `make(...)`."""
    workspace = Workspace()
    document = workspace.document(str(path))
    (call,) = (node for node in document.all(ast.Call) if getattr(node.func, "id", "") == "make")
    return workspace.after(Change("", edit(Editor(document), call)))


def add_device(editor, call):
    return editor.set_keyword(call, "device", "d")


# Each with the statement after it; `>` stands for one level of indentation.
EDITS = [
    (add_device, "é = ['ü', make(3, device=d)]  # ß"),
    (lambda e, call: e.chain(call, ".to(d)"), "é = ['ü', make(3).to(d)]  # ß"),
    (lambda e, call: e.surround(call, "wrap(", ")"), "é = ['ü', wrap(make(3))]  # ß"),
    (lambda e, call: e.insert_after(e.document.statement_of(call), "z()"), "é = ['ü', make(3)]  # ß\n>z()"),
]
NOISE = [
    "# é  ",
    "",
    "x  =  'ü' ;y=( 1 ,\n  2 )",
    "s = '''a\n\tb  '''",
    "\f",
    "z = 1 + \\\n  2",
    "t = 'a\x85b\x0bc'",
]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    before=st.lists(st.sampled_from(NOISE), max_size=4),
    after=st.lists(st.sampled_from(NOISE), max_size=4),
    indent=st.sampled_from(["\t", "  ", "    "]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]),
    final_newline=st.booleans(),
    edit=st.sampled_from(EDITS),
)
def test_every_other_byte_stays(
    tmp_path_factory, before, after, indent, newline, encoding, final_newline, edit
):
    def saved(statement):
        header = ["# coding: latin-1"] * (encoding == "latin-1")
        text = "\n".join([*header, *before, "def größe():", f">{statement}", *after]) + "\n" * final_newline
        return text.replace(">", indent).replace("\n", newline).encode(encoding)

    path = tmp_path_factory.mktemp("edit") / "modèle.py"
    path.write_bytes(saved("é = ['ü', make(3)]  # ß"))
    path.chmod(0o751)
    edited(path, edit[0]).write()
    assert path.read_bytes() == saved(edit[1])
    assert path.stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("without", "with_device"),
    [
        ("make()", "make(device=d)"),
        ("make(1, **k)", "make(1, **k, device=d)"),
        ("make(1,)", "make(1, device=d,)"),
        ("make(\n    1, 2\n)", "make(\n    1, 2, device=d\n)"),
        ("make(\n    1,\n    2,  # two\n)", "make(\n    1,\n    2,  # two\n    device=d,\n)"),
        ("make(1,\n     2)", "make(1,\n     2,\n     device=d)"),
    ],
)
def test_a_keyword_follows_the_layout_of_its_call(tmp_path, without, with_device, newline):
    path = tmp_path / "a.py"
    without, with_device = (f"{text}\n".replace("\n", newline).encode() for text in (without, with_device))
    path.write_bytes(without)
    edited(path, add_device).write()
    assert path.read_bytes() == with_device
    edited(path, lambda editor, call: editor.remove_keyword(call, "device")).write()
    assert path.read_bytes() == without


@pytest.mark.parametrize("ending", ["\n", "\r\n", ""])
def test_the_diff_applies(tmp_path, monkeypatch, ending):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "mon modèle.py"
    path.write_bytes(f"# coding: latin-1\né = make(3){ending}".encode("latin-1"))
    result = edited(path, add_device)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=result.diff(), check=True)
    assert path.read_bytes() == f"# coding: latin-1\né = make(3, device=d){ending}".encode("latin-1")


def test_a_file_that_changed_meanwhile_is_not_overwritten(tmp_path):
    path = tmp_path / "a.py"
    path.write_text("make(3)\n")
    result = edited(path, add_device)
    path.write_text("make(4)\n")
    with pytest.raises(SetupError, match="has changed"):
        result.write()
    assert path.read_text() == "make(4)\n"


def test_a_change_that_would_not_compile_is_dropped(tmp_path):
    path = tmp_path / "a.py"
    path.write_text("make(3)\n")
    assert edited(path, lambda editor, call: editor.surround(call, "(", "")) is None
