"""NCCL's operators. Each GPU runs one node, and the last to arrive answers for all."""

import functools

import numpy as np

from samedevice.tensorflow.engine.kernel_call import KernelCall

OPERATORS = (
    "NcclAllReduce",
    "_NcclReduceSend",
    "_NcclReduceRecv",
    "_NcclBroadcastSend",
    "_NcclBroadcastRecv",
)
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}

_waiting: dict[tuple[str, bytes], list[KernelCall]] = {}  # by the collective's name and the step


def join(call: KernelCall) -> None:
    """Add one GPU's call to its collective. If it is the last, compute the result and end all the calls."""
    key = (call.attribute("shared_name"), call.step)
    _waiting.setdefault(key, []).append(call)
    if len(_waiting[key]) < call.attribute("num_devices"):
        return
    party = sorted(_waiting.pop(key), key=lambda member: member.node.device)  # rounds alike in every run
    values = [member.inputs()[0] for member in party if member.node.op != "_NcclBroadcastRecv"]
    result = functools.reduce(_REDUCTIONS[call.attribute("reduction", "sum")], values[1:], values[0].copy())
    for member in party:
        member.finish([result] * len(member.output_dtypes))
