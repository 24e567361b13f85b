"""A suggestion edits only the lines that its finding shows to have run."""

import pytest

from samedevice.fix import reach
from samedevice.fix.workspace import Change, Splice, Workspace
from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.places import Place

SOURCE = """\
class Net:
    def __init__(self):
        self.cache = None
    def unused(self):
        return 'method'
def prepare(model):
    before = 1
    if distributed:
        model = Distributed(model)
    else:
        model = Parallel(model)
    try:
        after = 2
    except OSError:
        handled = 3
outside = 4
"""


@pytest.mark.parametrize(
    ("edited", "has_run"),
    [
        *((word, True) for word in ("Parallel", "before", "after", "outside", "cache")),
        *((word, False) for word in ("Distributed", "handled", "method")),
    ],
)
def test_which_lines_are_known_to_have_run(tmp_path, edited, has_run):
    path = (tmp_path / "main.py").resolve()
    path.write_text(SOURCE)
    workspace, start = Workspace(), SOURCE.index(edited)
    workspace.document(str(path))
    finding = Finding(Code.WRONG_GPU, "", [Place(str(path), 11, "prepare")])
    change = Change("", [Splice(str(path), start, start + 1, "x")])
    assert reach.edits_what_ran(change, finding, workspace) is has_run
