"""Memory that runs out: a GPU's, which is a finding, or this machine's, which is a limit of ours."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils._pytree import tree_leaves, tree_map

from samedevice.model.codes import Code
from samedevice.model.findings import Finding, Remark, RemarkKind, note
from samedevice.model.places import Place
from samedevice.pytorch import incidents
from samedevice.pytorch.cuda.api import memory
from samedevice.pytorch.cuda.api.memory import format_size
from samedevice.pytorch.diagnose import graph_leaks
from samedevice.pytorch.engine.core import core
from samedevice.pytorch.engine.operator_call import Call
from samedevice.pytorch.engine.stand_ins.registry import as_operator, overload
from samedevice.pytorch.observe import line_numbers, memory_by_line
from samedevice.pytorch.observe.memory_by_line import Growth, Holder
from samedevice.runtime import limits

_HOLDERS_SHOWN = 5
_LEAST_SHARE = 0.01
_GROWTH_SHARE = 0.1


def install() -> None:
    memory.on_full.append(_remember)
    core.on_host_exhausted(_host_exhausted)


class _Shortage(NamedTuple):
    """A GPU at the moment that it was full. It holds no tensor, as the program may free some and go on."""

    gpu: int
    requested: int
    allocated: int
    capacity: int
    stack: list[Place]
    holders: list[Holder]
    growth: Growth | None


def _remember(error: Exception, gpu: int, requested: int) -> None:
    sizes = (requested, memory.allocated(gpu), memory.capacity(gpu))
    shortage = _Shortage(
        gpu, *sizes, line_numbers.stack(), memory_by_line.largest(gpu), memory_by_line.fastest_growth(gpu)
    )
    incidents.remember(error, functools.partial(_explain, shortage))


def _explain(shortage: _Shortage, error: BaseException) -> Finding:
    gpu, requested, allocated, capacity, stack, held, growth = shortage
    use = f"tensors hold {format_size(allocated)} of its {format_size(capacity)}"
    finding = Finding(
        Code.OUT_OF_MEMORY, f"cuda:{gpu} has no room for {format_size(requested)}: {use}", stack
    )
    keeper = graph_leaks.find(error.__traceback__)
    if requested > allocated:
        _add(finding, "request", "{line} asks for more than all the other tensors hold", finding.location)
    if growth and growth.size >= _GROWTH_SHARE * allocated:
        if keeper:  # only growth shows that it is a mistake
            _add(finding, "keeper", *keeper)
            keeper = None
        kept = f"{format_size(growth.size)} is kept from {growth.rises:,} runs"
        _add(finding, "growth", f"memory grows steadily: {kept} of {{line}}", growth.place)
    for place, size in held[:_HOLDERS_SHOWN]:
        if size >= _LEAST_SHARE * allocated:
            _add(finding, "holder", f"{format_size(size)} is held by tensors made at {{line}}", place)
    if keeper:
        _add(finding, "keeper", *keeper)
    if allocated + requested <= capacity:
        finding.remarks.append(note("there are enough free bytes, but not in one piece"))
    if allocated and not held:
        finding.remarks.append(note("with --memory, the lines that hold the most are listed"))
    return finding


def _add(finding: Finding, kind: str, text: str, place: Place | None) -> None:
    """The first thing that is said about a line gives the cause."""
    if place and place.user and not finding.cause:
        finding.cause, finding.cause_text = place, text.replace("{line}", "this line")
    else:
        shown = {finding.cause: "the line of the cause", finding.location: "the failing line"}
        finding.remarks.append(
            Remark(RemarkKind(kind), text.replace("{line}", shown.get(place, "this line")), place)
        )


def _host_exhausted(size: int) -> NoReturn:
    raise limits.cannot_simulate(
        f"an allocation of {format_size(size)}, for which this machine lacks the memory"
    )


def after_kernel_failure(call: Call, message: str) -> str | None:
    refused = re.search(r"DefaultCPUAllocator: .*you tried to allocate (\d+) bytes", message)
    return as_operator(call.operator, _allocating(call.operator, int(refused[1]))) if refused else None


@functools.cache
def _allocating(operator: str, refused: int) -> Callable[..., NoReturn]:
    """The CPU's kernel may have wanted room for its own work, so only the results can fill the GPU."""

    def without_data(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("meta")
        return value.to("meta") if isinstance(value, torch.Tensor) else value

    def stand_in(*args: Any, **kwargs: Any) -> NoReturn:
        try:
            results = overload(operator)(*tree_map(without_data, args), **tree_map(without_data, kwargs))
        except RuntimeError:  # their sizes depend on the values
            results = ()
        size = sum(result.nbytes for result in tree_leaves(results) if isinstance(result, torch.Tensor))
        if not overload(operator)._schema.is_mutable:  # or its results were there already
            torch.empty(size, dtype=torch.uint8, device="cuda")
        _host_exhausted(refused)

    return stand_in
