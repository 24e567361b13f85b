"""Repairs for a weight that Accelerate has offloaded."""

import ast
import re
from collections.abc import Iterator

from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.workspace import Change
from samedevice.syntax import torch_api

_ALIGN = "align_module_device"


def bring_weight_in(bug: LocatedBug) -> Iterator[Change]:
    """Read the weight under Accelerate's own context for that, in a file that imports Accelerate already."""
    for read in bug.causes:
        statements = read.document.tree.body
        anchors = [node for node in statements if re.match(r"(from|import) accelerate\b", read.at(node).text)]
        if not (anchors and isinstance(read.node, ast.Attribute)) or torch_api.is_device(read.node):
            continue
        line = f"from accelerate.utils import {_ALIGN}"
        imports = [] if _ALIGN in read.document.imports else read.editor.insert_after(anchors[-1], line)
        if block := read.editor.put_within(read.statement, f"{_ALIGN}({read.at(read.node.value).text})"):
            yield Change("bring the weight to the GPU while it is read", imports + block)


def leave_dispatched_model(bug: LocatedBug) -> Iterator[Change]:
    """Drop the move of a model whose parts `device_map` has placed."""
    if bug.failure and torch_api.is_move(bug.failure.node) and bug.failure in bug.causes:
        yield Change(
            "leave the model where `device_map` has put it", bug.failure.editor.unchain(bug.failure.node)
        )
