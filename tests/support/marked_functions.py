"""Each file in programs/ holds many small programs, as functions, that share one process.

A comment `# CODE` marks the line of a finding, and `# cause` its cause if that is another line. A function
without a mark must have no finding.
"""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import Outcome, Project

from samedevice.model import codes

# An error ends only its own thread. Functions whose names start with `_` are helpers.
RUNNER = """

import gc, threading

gc.freeze()
threading.excepthook = lambda e: print("ended", e.thread.name, e.exc_type.__name__, repr(str(e.exc_value)))
for name, function in list(globals().items()):
    if getattr(function, "__module__", "") == "__main__" and name[0].islower():
        thread = threading.Thread(target=function, name=name)
        thread.start()
        thread.join()
        for gpu in range(torch.cuda.device_count()):
            torch.cuda.synchronize(gpu)
        gc.collect()
        torch.cuda.empty_cache()
"""


@dataclass
class Programs:
    source: str
    outcome: Outcome

    def function_at(self, line):
        return next(n.name for n in ast.parse(self.source).body if n.lineno <= line <= n.end_lineno)

    def marked(self, *marks):
        """Each mark with its line."""
        comments = (
            (re.search(r"  # ([a-z, -]+)$", text), n) for n, text in enumerate(self.source.splitlines(), 1)
        )
        return {(mark, n) for found, n in comments if found for mark in found[1].split(", ") if mark in marks}

    def errors(self):
        """By function: the type and text of the error that ended it."""
        ended = re.findall(r"^ended (\w+) (\w+) (.*)", self.outcome.stdout, re.MULTILINE)
        return {name: (kind, ast.literal_eval(text)) for name, kind, text in ended}

    def finding(self, function):
        (found,) = [f for f in self.outcome.findings if self.function_at(_location(f)) == function]
        return found

    def assert_findings_as_marked(self):
        causes = {self.function_at(line): line for _, line in self.marked("cause")}
        expected = {
            (self.function_at(line), code, line, causes.get(self.function_at(line), line))
            for code, line in self.marked(*codes.names())
        }
        found = {
            (self.function_at(_location(f)), f["code"], _location(f), f["cause"] and f["cause"]["line"])
            for f in self.outcome.findings
        }
        assert found == expected, self.outcome.stdout


def _location(finding):
    return [place for place in finding["stack"] if place["user"]][-1]["line"]


@pytest.fixture(scope="session")
def run_programs(tmp_path_factory):
    def run(name, *flags):
        source = (Path(__file__).with_name("programs") / f"{name}.py").read_text()
        return Programs(source, Project(tmp_path_factory.mktemp(name)).run(source + RUNNER, *flags))

    return run
