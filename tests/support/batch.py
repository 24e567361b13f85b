"""Running many small programs under one `samedevice run`, each in a fork made after importing torch."""

import textwrap
from dataclasses import dataclass

_IMPORTS = (
    "import copy, dataclasses, io, numpy as np, torch, torch.nn.functional as F; from torch import nn; "
    "from torch.utils.data import DataLoader, TensorDataset"
)

# Kept in a folder named site-packages, so that it is not the user's code.
_DRIVER = """
    import gc, multiprocessing, runpy, sys
    import torch, torch._dynamo
    from samedevice.runtime import journal

    def run(name):
        journal.enter_test(name)
        sys.stderr = open(f"{name}.log", "w")
        runpy.run_path(f"{name}.py", run_name="__main__")

    gc.freeze()
    for name in sys.argv[1:]:
        process = multiprocessing.get_context("fork").Process(target=run, args=[name])
        process.start()
        process.join(120)
        process.kill()
        print(name, process.exitcode, flush=True)
"""


@dataclass
class Result:
    lines: list[str]  # of the program, from line 1
    finished: bool
    findings: list[dict]
    log: str

    def line_at(self, place):
        return place and self.lines[place["line"] - 1].strip()


def run_all(project, programs, *flags):
    """Each program's result, and the whole report."""
    sources = {name: _IMPORTS + textwrap.dedent(text) for name, text in programs.items()}
    for name, source in sources.items():
        (project.folder / f"{name}.py").write_text(source, encoding="utf-8")
    driver = project.write("site-packages/driver.py", _DRIVER)
    outcome = project.reporting("run", "--gpus", "2", *flags, driver, *programs)
    statuses = dict(line.split() for line in outcome.stdout.splitlines())
    assert statuses.keys() == programs.keys(), outcome.stderr
    texts = [note["message"] for note in outcome.report["notes"]]
    texts += [remark["text"] for finding in outcome.findings for remark in finding["remarks"]]
    assert [text for text in texts if text.startswith("samedevice failed")] == []
    results = {
        name: Result(
            source.splitlines(),
            statuses[name] == "0",
            [finding for finding in outcome.findings if name in finding["tests"]],
            (project.folder / f"{name}.log").read_text(),
        )
        for name, source in sources.items()
    }
    return results, outcome.report
