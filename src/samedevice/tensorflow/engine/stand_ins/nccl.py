"""NCCL's operators. Each GPU runs one node, and the last to arrive answers for all."""

import functools

import numpy as np

from samedevice.tensorflow.engine.stand_ins.kernel_call import Call

OPERATORS = (
    "NcclAllReduce",
    "_NcclReduceSend",
    "_NcclReduceRecv",
    "_NcclBroadcastSend",
    "_NcclBroadcastRecv",
)
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}

_waiting: dict[tuple[str, bytes], list[Call]] = {}


def join(call: Call) -> None:
    key = (call.attribute("shared_name"), call.step)
    _waiting.setdefault(key, []).append(call)
    if len(_waiting[key]) < call.attribute("num_devices"):
        return
    party = sorted(_waiting.pop(key), key=lambda each: each.node.device)  # rounds alike in every run
    values = [each.inputs()[0] for each in party if each.node.op != "_NcclBroadcastRecv"]
    result = functools.reduce(_REDUCTIONS[call.attribute("reduction", "sum")], values[1:], values[0].copy())
    for each in party:
        each.finish([result] * len(each.output_dtypes))
