"""Running plain Python with its loops shortened. `model()` and `update()` stand for a framework's work."""

import ast
import itertools
import textwrap
from dataclasses import dataclass, field

import pytest

from samedevice.quick import activity, hooks, record, rewriting, watching
from samedevice.quick.activity import Effort, Memory


class Counting(activity.Framework):
    """Counts the program's work, and keeps the books of a GPU with room for a million bytes."""

    def __init__(self):
        self.calls = self.steps = self.held = self.peak = 0

    def model(self, model=None):
        self.calls += 1
        assert self.calls < 200_000, "the program does not end"
        watching.note_model(model)
        return 0.5

    def update(self):
        self.steps += 1
        watching.note_optimizer(self)

    def train(self):
        loss = self.model()
        self.update()
        return loss

    def allocate(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)

    def effort(self):
        return Effort(self.calls, self.steps)

    def operators_run(self):
        return 100 * self.calls

    def allocated(self):
        return self.held

    def memory(self):
        return Memory(self.peak, 1_000_000)


@dataclass
class Run:
    variables: dict = field(repr=False)
    seen: list  # what the program gave `see`
    calls: int  # of the model
    peak: int
    loops: dict  # those that were shortened, by line

    def __getitem__(self, name):
        return self.variables[name]


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("quick"), itertools.count()

    def run(program, *, quick=True):
        path = folder / f"job{next(numbers)}.py"
        path.write_text(textwrap.dedent(program).lstrip("\n"))
        tree, framework, seen = ast.parse(path.read_text()), Counting(), []
        variables = {rewriting.built_in_name(name): getattr(hooks, name) for name in hooks.__all__}
        variables |= {name: getattr(framework, name) for name in ("model", "update", "train", "allocate")}
        variables |= {"itertools": itertools, "see": seen.append, "__name__": "job"}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(activity, "framework", framework)
            patch.setattr(record, "_sites", {})
            exec(compile(rewriting.rewritten(tree, str(path)) if quick else tree, path, "exec"), variables)
            loops = {loop.place.line: loop for loop in record.shortened_loops()}
        return Run(variables, seen, framework.calls, framework.peak, loops)

    return run
