"""The functions that the core calls. Each returns its answer, or an exception for the core to throw."""

import sys
from typing import Any

import torch

from samedevice.pytorch import observe
from samedevice.pytorch.cuda.api.devices import (
    bad_fork,
    count_visible_gpus,
    cuda_error,
    generator_gpu,
    missing_gpu,
)
from samedevice.pytorch.cuda.api.memory import out_of_memory
from samedevice.pytorch.cuda.rules import determinism, dtypes, execution, placement, variants
from samedevice.pytorch.engine import routing, stand_ins
from samedevice.pytorch.engine.core import core
from samedevice.pytorch.engine.operator_call import Call, Refusal, Verdict

__all__ = [
    "bad_fork",
    "count_visible_gpus",
    "generator_gpu",
    "judge",
    "missing_gpu",
    "out_of_memory",
    "rescue",
]


def judge(*description: Any) -> Verdict | Exception:
    """The core remembers a verdict for calls with the same operands, and asks again after an error."""
    try:
        return _judge(Call.from_core(*description))
    except Refusal as refusal:
        return refusal.error


def _judge(call: Call) -> Verdict | Exception:
    gpus = [t.device for t in call.tensors if t.on_gpu]
    if call.key.startswith("Autograd") or execution.is_device_blind(call):
        index = int(gpus[0].partition(":")[2]) if gpus else -1
        return Verdict(index, on_host=False, stand_in=stand_ins.stand_in_for(call))
    if not gpus and call.device in (None, "cpu"):  # a GPU generator led here, and the CPU's kernel refuses it
        return Verdict(on_host=False)
    if core.in_bad_fork():
        return cuda_error("initialization error")
    if error := routing.refuse_unknown(call):
        return error
    if execution.decomposes(call):
        return Verdict(on_host=False)
    deciding = placement.check(call, routing.generated_check(call))
    if call.generator == "cpu":
        raise Refusal("Expected a 'cuda' device type for generator but found 'cpu'")
    dtypes.check(call)
    variants.check(call)
    determinism.check(call)
    stand_in = stand_ins.stand_in_for(call)
    if not stand_in and (error := routing.refuse_without_host_kernel(call)):
        return error
    return execution.verdict(call, deciding)._replace(stand_in=stand_in)


def rescue(message: str, *description: Any) -> str | Exception | None:
    """After a CPU kernel failed: a stand-in to try instead, another error, or None to let it stand."""
    call = Call.from_core(*description)
    return stand_ins.widened_stand_in(call, message) or observe.after_kernel_failure(call, message)


def install() -> None:
    core.set_policy(sys.modules[__name__], torch._C._dynamo.eval_frame.set_eval_frame)
