"""Carrying on past a mismatch inside TorchScript."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch.diagnose.causes import graphs
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.keep_going import relocation
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.failed_call import FailedCall


def choose(evidence: Evidence, call: FailedCall) -> Callable[[FailedCall], Any] | None:
    """Move the strays if they are inputs. If none is at hand, the graph itself holds or makes it."""
    if evidence.stray and evidence.strays.wanted:
        inputs = {id(operand.value) for operand in operands.of_call(call)}
        if all(id(stray.value) in inputs for stray in evidence.strays.operands):
            return functools.partial(relocation.gather, evidence.stray.device, evidence.strays.wanted)
        return None
    gpu = next((operand.device for operand in evidence.failure.operands if operand.on_gpu), None)
    return functools.partial(_run_graph_on, str(gpu)) if gpu else None


def _run_graph_on(device: str, call: FailedCall) -> Any:
    """Run a copy of the script's graph that has its constants, and makes its tensors, on `device`."""
    script, *args = call.args
    graph = script.inlined_graph.copy()
    for constant in list(graphs.cpu_constants(graph)):
        if constant.kindOf("value") == "s":
            constant.s_("value", device)
        else:
            constant.t_("value", constant.t("value").to(device))
    for factory in list(graphs.factories_without_device(graph)):
        value = graph.insertConstant(torch.device(device))
        value.node().moveBefore(factory)
        names = [argument.name for argument in torch._C.parse_schema(factory.schema()).arguments]
        factory.replaceInput(names.index("device"), value)
    function = torch._C._create_function_from_graph(script.name, graph)
    module = [script.owner] if hasattr(script, "owner") else []
    return function(*module, *args, **call.kwargs)
