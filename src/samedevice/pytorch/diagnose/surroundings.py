"""The modules and variables around a failure."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from samedevice.model.findings import ModuleNode, Variable
from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Frame
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.operands import is_a, memory_of

_MAX_VARIABLES, _MAX_NODES, _MAX_ITEMS = 40, 2_000, 100


def module_tree(evidence: Evidence) -> ModuleNode | None:
    """That of the module that holds the stray, or else of the outermost one that was running."""
    holding = evidence.holding
    running = [frame.f_locals.get("self") for frame in evidence.failure.module_calls]
    top = next(iter((holding and holding.modules) or running), None)
    strays = _stray_memory(evidence)
    seen: set[int] = set()

    def describe(name: str, value: Any, role: str) -> Iterator[ModuleNode]:
        if is_a(value, torch.Tensor):
            yield ModuleNode(name, role, str(value.device), memory_of(value) in strays)
        elif id(value) in seen or len(seen) > _MAX_NODES:
            return
        elif is_a(value, torch.nn.Module):
            seen.add(id(value))
            roles = dict.fromkeys(value._parameters.keys(), "parameter") | dict.fromkeys(
                value._buffers.keys(), "buffer"
            )
            members = [
                (key, item) for key, item in syntax.attributes_of(value).items() if key != "_flat_weights"
            ]
            children = [
                node for key, item in members for node in describe(key, item, roles.get(key, "attribute"))
            ]
            yield ModuleNode(name, type(value).__name__, children=children)
        elif type(value) in (list, tuple, dict) and value:
            seen.add(id(value))
            for key, item in itertools.islice(
                value.items() if type(value) is dict else enumerate(value), _MAX_ITEMS
            ):
                yield from describe(f"{name}[{key if type(key) in (str, int) else '…'}]", item, role)

    return next(describe(evidence.holders.name_of(top), top, "attribute"), None) if top is not None else None


def variables(evidence: Evidence) -> list[Variable]:
    strays = _stray_memory(evidence)
    kept = [each.value for each in evidence.verdict.strays] + (
        [evidence.holding.tensor] if evidence.holding else []
    )
    holders = evidence.holders.all_above(kept)
    found = []
    for index, frame in enumerate(evidence.failure.frames):
        described = [
            Variable(index, name, *placement, stray=id(value) in holders or memory_of(value) in strays)
            for name, value in (_named_values(frame) if frame.position.user else ())
            if (placement := _placement(value, id(value) in holders))
        ]
        found += sorted(described, key=lambda each: (not each.stray, each.kind != "device"))[:_MAX_VARIABLES]
    return found


def _stray_memory(evidence: Evidence) -> set[int]:
    held = [evidence.holding.tensor] if evidence.holding else []
    return {memory_of(value) for value in (*held, *(each.value for each in evidence.verdict.strays))}


def _named_values(frame: Frame) -> list[tuple[str, Any]]:
    live = frame.live
    used = {
        name: live.f_globals[name] for name in (*live.f_code.co_names, "device") if name in live.f_globals
    }
    named = used | dict(live.f_locals)
    own = {f"self.{name}": value for name, value in syntax.attributes_of(named.get("self")).items()}
    return [
        (name, value)
        for name, value in (named | own).items()
        if type(name) is str and not name.startswith((".", "__"))
    ]


def _placement(value: Any, holds_stray: bool) -> tuple[str, str | None] | None:
    if is_a(value, torch.Tensor):
        return "tensor", str(value.device)
    if is_a(value, torch.nn.Module):
        return "module", next((each.device for each in operands.of_module(value)), None)
    if type(value) is torch.device or (type(value) is str and value.partition(":")[0] in ("cpu", "cuda")):
        return "device", str(value)
    return ("container", None) if holds_stray else None
