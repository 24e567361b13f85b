"""A finding's one sentence."""

import re

import torch

from samedevice.model.codes import Code
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose import expressions
from samedevice.pytorch.diagnose.evidence import Evidence, in_words
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.operands import Operand

_MAX_NAME, _MAX_SENTENCE = 48, 300


def from_evidence(evidence: Evidence) -> str | None:
    failure, stray, anchor = evidence.failure, evidence.stray, evidence.verdict.anchor
    function = failure.call and (operands.operator_name(failure.call) or failure.call.name)
    operator = f"`{function.removeprefix('aten::')}`" if function else "an operator"
    if stray:
        unnamed = f"{'the generator' if stray.is_generator else 'a tensor'} given to {operator}"
        name, where = _name(stray, evidence) or unnamed, in_words(stray.device)
        if failure.kind == Code.MOVED_PARAMETER:
            return f"{name} is no longer a leaf, since it was moved to {where}"
        if failure.kind == Code.NUMPY_CONVERSION:
            return f"{name} is on {where}, where NumPy cannot read it"
        if failure.kind == Code.CUDA_IN_FORK:
            return f"{name} is on {where}, which a forked process cannot use"
        if anchor and (other := _name(anchor, evidence)):
            return f"{name} is on {where}, but {other} is on {in_words(anchor.device)}"
        return f"{name} is on {where}, but is needed on {in_words(evidence.verdict.wanted)}"
    tensor = next((each for each in failure.operands if each.is_tensor and each.on_gpu), None)
    match failure.kind:
        case Code.UNSUPPORTED_DTYPE if tensor and function:
            return f"CUDA has no {operator} for {tensor.dtype}"
        case Code.UNSUPPORTED_OPERATOR if function and "Could not run" in str(failure.error):
            return f"CUDA has no {operator}"
        case Code.LEGACY_CONSTRUCTOR if function:
            return f"{operator} takes tensors and devices of its own kind only"
        case Code.MISSING_GPU:
            last = torch.cuda.device_count() - 1
            present = f"cuda:0 to cuda:{last}" if last else "only cuda:0"
            return f"the program asks for a GPU that is not there: this machine has {present}"
    return None


def from_message(message: str) -> str:
    """PyTorch's own sentence, without the advice and the tracebacks around it."""
    lines = [line for line in message.splitlines() if line.strip()] or [""]
    line = next((each for each in lines if messages.read(each)), lines[0]).removeprefix("RuntimeError: ")
    return re.split(r"(?<=\w)[.!] ", line, maxsplit=1)[0].rstrip(".!")[:_MAX_SENTENCE]


def _name(operand: Operand, evidence: Evidence) -> str | None:
    part, exact = expressions.expression_of(operand, evidence.failure)
    text = part.text if part and len(part.text) <= _MAX_NAME else None
    holding = None if text and exact else evidence.holders.of(operand)
    name = holding.name if holding else text
    return name and f"`{name}`"
