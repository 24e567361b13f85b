"""Undoing a part of an earlier change."""

from hypothesis import given
from hypothesis import strategies as st

from samedevice.fix.workspace import Change, Splice, Workspace
from samedevice.syntax.document import Document

PATH, NAMES = "/project/main.py", "abcdef"
SOURCE = "".join(f"{name} = 1\n" for name in NAMES)


def started():
    workspace = Workspace()
    workspace.originals[PATH] = Document(PATH, SOURCE)
    return workspace


def text_of(workspace):
    return workspace.contents().get(PATH, SOURCE.encode()).decode()


def setting(workspace, name, value):
    start = text_of(workspace).index(f"{name} = ") + len(f"{name} = ")
    return Splice(PATH, start, text_of(workspace).index("\n", start), str(value))


@given(
    st.permutations(NAMES), st.lists(st.integers(2, 10**6), min_size=6, max_size=6), st.permutations(range(6))
)
def test_edits_can_be_undone_in_any_order(names, values, order):
    workspace, made, expected = started(), [], dict(zip(names, values, strict=True))
    for pair in (names[:2], names[2:4], names[4:]):
        change = Change("set", [setting(workspace, name, expected[name]) for name in pair])
        made += [(name, change, splice) for name, splice in zip(pair, change.splices, strict=True)]
        workspace = workspace.after(change)
    for name, change, splice in (made[index] for index in order):
        workspace, expected[name] = workspace.without(change, [splice]), 1
        assert text_of(workspace) == "".join(f"{each} = {expected[each]}\n" for each in NAMES)
    assert workspace.contents() == {}


def test_an_edit_that_a_later_one_has_rewritten_stays():
    first = Change("set", [setting(started(), "a", 22)])
    workspace = started().after(first)
    workspace = workspace.after(Change("set again", [setting(workspace, "a", 333)]))
    assert workspace.without(first, first.splices) is None
