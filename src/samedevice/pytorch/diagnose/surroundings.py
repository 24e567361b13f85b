"""The modules and variables around a failure."""

from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch

from samedevice.model.findings import ModuleNode, Variable, VariableKind
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.members import members_of
from samedevice.pytorch.tracking.operands import memory_of
from samedevice.runtime.objects import is_a, variables_of

_MAX_VARIABLES, _MAX_NODES, _MAX_ITEMS = 40, 2_000, 100


def module_tree(evidence: Evidence) -> ModuleNode | None:
    """The tree of the module that holds the stray, or else of the outermost one that was running."""
    modules = evidence.holding.modules if evidence.holding else []
    modules = modules or [frame.f_locals.get("self") for frame in evidence.failure.module_calls]
    if not modules:
        return None
    walk = _TreeWalk(set(map(memory_of, _stray_tensors(evidence))))
    return next(walk.nodes(evidence.holders.name_of(modules[0]), modules[0], "attribute"), None)


class _TreeWalk:
    def __init__(self, stray_memory: set[int]) -> None:
        self._stray_memory = stray_memory
        self._seen: set[int] = set()

    def nodes(self, name: str, value: Any, role: str) -> Iterator[ModuleNode]:
        """A node for a tensor or module, and one for each of those in a list, tuple or dict."""
        if is_a(value, torch.Tensor):
            yield ModuleNode(name, role, str(value.device), memory_of(value) in self._stray_memory)
        elif id(value) in self._seen or len(self._seen) > _MAX_NODES:
            return
        elif is_a(value, torch.nn.Module):
            self._seen.add(id(value))
            yield ModuleNode(name, type(value).__name__, children=list(self._children(value)))
        elif type(value) in (list, tuple, dict) and value:
            self._seen.add(id(value))
            for member in members_of(value, _MAX_ITEMS):
                key = member.key if type(member.key) in (str, int) else "…"
                yield from self.nodes(f"{name}[{key}]", member.value, role)

    def _children(self, module: Any) -> Iterator[ModuleNode]:
        stored = vars(module)  # it has no tables yet, if its constructor has still to call `Module`'s
        roles = dict.fromkeys(stored.get("_parameters", {}).keys(), "parameter")
        roles |= dict.fromkeys(stored.get("_buffers", {}).keys(), "buffer")
        for member in members_of(module):
            yield from self.nodes(str(member.key), member.value, roles.get(member.key, "attribute"))


def variables(evidence: Evidence) -> list[Variable]:
    """The tensors, modules and devices that each of the user's frames can name, the strays first."""
    strays = _stray_tensors(evidence)
    stray_memory, holder_ids = set(map(memory_of, strays)), evidence.holders.all_above(strays)
    found = []
    for index, frame in enumerate(evidence.failure.frames):
        # `fix` can use a global `device` in a function that does not yet.
        named = variables_of(frame.live, also_globals=("device",)) if frame.user else {}
        described = []
        for name, value in named.items():
            if type(value) is FunctionType:
                continue
            kind, device = _placement(value)
            holds_stray = id(value) in holder_ids
            if kind is not VariableKind.CONTAINER or holds_stray:
                described.append(
                    Variable(index, name, kind, device, holds_stray or memory_of(value) in stray_memory)
                )
        described.sort(key=lambda variable: (not variable.stray, variable.kind is not VariableKind.DEVICE))
        found += described[:_MAX_VARIABLES]
    return found


def _stray_tensors(evidence: Evidence) -> list[Any]:
    held = [evidence.holding.tensor] if evidence.holding else []
    return [*(operand.value for operand in evidence.strays.operands), *held]


def _placement(value: Any) -> tuple[VariableKind, str | None]:
    if is_a(value, torch.Tensor):
        return VariableKind.TENSOR, str(value.device)
    if is_a(value, torch.nn.Module):
        return VariableKind.MODULE, next((str(operand.device) for operand in operands.of_module(value)), None)
    names_cpu = type(value) is str and value.partition(":")[0] == "cpu"
    if type(value) is torch.device or names_cpu or operands.is_gpu_name(value):
        return VariableKind.DEVICE, str(value)
    return VariableKind.CONTAINER, None
