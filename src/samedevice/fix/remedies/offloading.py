"""Repairs for a weight that Accelerate has offloaded."""

import ast
from collections.abc import Iterator

from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.workspace import Change
from samedevice.syntax import torch_api


def bring_weight_in(bug: LocatedBug) -> Iterator[Change]:
    """Read the weight under Accelerate's own context for that, in a file that imports Accelerate already."""
    for read in (cause for cause in bug.causes if not torch_api.is_device(cause.node)):
        if isinstance(read.node, ast.Attribute) and any(
            name.startswith("accelerate") for name in read.document.imports.values()
        ):
            align, imports = read.editor.spell_or_import("accelerate.utils.align_module_device")
            if block := read.editor.put_within(read.statement, f"{align}({read.at(read.node.value).text})"):
                yield Change("bring the weight to the GPU while it is read", imports + block)


def leave_dispatched_model(bug: LocatedBug) -> Iterator[Change]:
    """Drop the move of a model whose parts `device_map` has placed."""
    if bug.failure and torch_api.is_move(bug.failure.node) and bug.failure in bug.causes:
        yield Change(
            "leave the model where `device_map` has put it", bug.failure.editor.unchain(bug.failure.node)
        )
