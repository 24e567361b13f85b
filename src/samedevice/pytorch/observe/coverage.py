"""Which of the user's lines handled tensors, and which of those met a GPU tensor.

Operators are observed from C++. A torch function mode would be simpler, but PyTorch leaves its fast paths
while one is on, so the run would no longer prove what it proves without coverage.
"""

import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from samedevice.model import ownership
from samedevice.pytorch import toolchain
from samedevice.runtime import stacks
from samedevice.runtime.journal import journal

_met_gpu: dict[tuple[str, int], bool] = {}


def load_core() -> Any:
    return toolchain.load_extension("samedevice_coverage", "GPU coverage", Path(__file__).with_name("core"))


def start() -> None:
    load_core().observe(_after_operator)


def _after_operator(on_gpu: bool) -> None:
    frame: FrameType | None = sys._getframe().f_back
    while frame and not ownership.is_users(frame.f_code.co_filename):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return  # a library is setting itself up, and the user's line merely imports it
        frame = frame.f_back
    if frame and frame.f_lineno:
        name, line = frame.f_code.co_filename, frame.f_lineno
        if _met_gpu.get((name, line)) not in (True, on_gpu):
            _met_gpu[name, line] = on_gpu
            _record(name, line, on_gpu)


def _record(name: str, line: int, on_gpu: bool) -> None:
    """At once, since a worker is often killed and runs no exit handler."""
    if stacks.is_cell(name) or os.path.isfile(name):
        lines = {stacks.file_label(name): [line]}
        journal.record_section("coverage", {"tensor_lines": lines, "gpu_lines": lines if on_gpu else {}})
