"""Putting a finding together."""

import contextlib
import re
from collections.abc import Iterator

import torch

from samedevice.findings import wordings
from samedevice.findings.model import Argument, Error, Finding, Remark
from samedevice.pytorch.diagnose import causes, expressions, operands, surroundings
from samedevice.pytorch.diagnose.causes import statements
from samedevice.pytorch.diagnose.causes.evidence import Cause, Evidence, in_words
from samedevice.pytorch.diagnose.failure import Failure, frames_of, recognise
from samedevice.pytorch.diagnose.operands import Operand
from samedevice.pytorch.diagnose.tracking import origins

_MAX_ARGUMENTS, _MAX_NAME = 16, 48
_WHY_STOPPED = "_samedevice_why_stopped"
_HANDOFF_TEXTS = {"copied": "copied", "loaded": "loaded", "batched": "put in a batch by a DataLoader"}


def diagnose(error: BaseException, keep_going: bool) -> Finding | None:
    with undisturbed():
        failure = recognise(error, frames_of(error))
        finding = failure and describe(failure)[0]
    if finding and keep_going:
        why = vars(error).get(_WHY_STOPPED, "no move of a tensor would make this line work")
        finding.remarks.append(Remark("stopped", f"--keep-going stopped here: {why}"))
    return finding


def stop(error: BaseException, why: str) -> None:
    """Note why --keep-going lets an error be raised."""
    vars(error)[_WHY_STOPPED] = why


def summary(problem: Exception) -> str:
    return f"{type(problem).__name__}: {_first_sentence(str(problem))}"


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Keeps the program's tensor subclasses and modes from seeing what we ask of tensors."""
    with torch._C.DisableTorchFunction():
        yield


def describe(failure: Failure) -> tuple[Finding, Evidence | None, Cause | None]:
    """If working out the cause fails, the finding is still made, and says so."""
    error = Error(type(failure.error).__name__, str(failure.error))
    finding = Finding(
        failure.kind, _first_sentence(error.message), [each.place for each in failure.stack], error
    )
    try:
        evidence = Evidence(failure)
        cause = causes.explain(evidence)
        _fill(finding, evidence, cause)
    except Exception as problem:
        finding.remarks.append(Remark("note", f"samedevice failed to work out more: {summary(problem)}"))
        return finding, None, None
    return finding, evidence, cause


def _fill(finding: Finding, evidence: Evidence, cause: Cause) -> None:
    failure, verdict = evidence.failure, evidence.verdict
    finding.code, finding.cause = cause.code, cause.place
    known = cause.place or cause.text.startswith("not known")
    finding.cause_text = (
        cause.text if known else "not known: no line of your own code was running when it was made"
    )
    finding.operator = failure.call and operands.operator_name(failure.call)
    finding.wanted_device = verdict.wanted
    first = [*verdict.strays[:1], verdict.anchor, *verdict.strays[1:], *failure.operands]
    shown = set(list(dict.fromkeys(filter(None, first)))[:_MAX_ARGUMENTS])
    finding.arguments = [_argument(each, evidence) for each in failure.operands if each in shown]
    finding.message = _message(evidence) or finding.message
    finding.path = _path(evidence) + cause.steps
    finding.remarks = [*cause.remarks, *_remarks(failure)]
    if evidence.own_steps:
        finding.origin_stack = [position.place for position in evidence.own_steps[0].stack if position.user]
    finding.variables = surroundings.variables(evidence)
    finding.modules = surroundings.module_tree(evidence)


def _argument(operand: Operand, evidence: Evidence) -> Argument:
    argument = Argument(operand.name, operand.device, stray=operand in evidence.verdict.strays)
    if operand.is_tensor:
        argument.dtype = str(operand.value.dtype).removeprefix("torch.")
        shape = [] if operand.value.is_nested else list(operand.value.shape)
        argument.shape = (
            shape if all(type(size) is int for size in shape) and not operand.value.is_nested else None
        )
    holding = evidence.holding if operand is evidence.stray else evidence.holders.of(operand)
    argument.known_as = holding and holding.name
    part, _ = expressions.expression_of(operand, evidence.failure)
    argument.span = part and part.span
    return argument


def _message(evidence: Evidence) -> str | None:
    failure, stray, anchor = evidence.failure, evidence.stray, evidence.verdict.anchor
    operator = failure.call and operands.operator_name(failure.call)
    operator = f"`{operator.removeprefix('aten::')}`" if operator else "this operator"
    tensor = next((each for each in failure.operands if each.is_tensor and each.on_gpu), None)
    is_there = stray and f"{_name(stray, evidence)} is on {in_words(stray.device)}"
    match failure.kind:
        case wordings.MISMATCH | "generator-device" if is_there and anchor:
            return f"{is_there}, but {_name(anchor, evidence)} is on {in_words(anchor.device)}"
        case wordings.MISMATCH | "generator-device" | "must-be-on-cpu" if is_there:
            return f"{is_there}, but is needed on {in_words(evidence.verdict.wanted)}"
        case "numpy-conversion" if is_there:
            return f"{is_there}, where NumPy cannot read it"
        case "moved-parameter" if stray:
            return f"{_name(stray, evidence)} is no longer a leaf, since it was moved to {in_words(stray.device)}"
        case "unsupported-dtype" if tensor:
            return f"CUDA has no {operator} for {str(tensor.value.dtype).removeprefix('torch.')}"
        case "unsupported-operator" if tensor and "Could not run" in str(failure.error):
            return f"CUDA has no {operator}"
        case "legacy-constructor" if failure.call:
            return f"`{failure.call.name}(...)` cannot take a tensor or a device of another kind than its own"
        case "missing-gpu":
            count = torch.cuda.device_count()
            return f"the program asks for a GPU that is not there: this machine has {'only cuda:0' if count == 1 else f'cuda:0 to cuda:{count - 1}'}"
    return None


def _name(operand: Operand, evidence: Evidence) -> str:
    part, exact = expressions.expression_of(operand, evidence.failure)
    short = part and len(part.text) <= _MAX_NAME
    holding = None if short and exact else evidence.holders.of(operand)
    if part and short and not holding:
        return f"`{part.text}`"
    return f"`{holding.name}`" if holding else f"the argument `{operand.name}`"


def _first_sentence(message: str) -> str:
    lines = [line for line in message.splitlines() if line.strip()] or [""]
    line = next((each for each in lines if wordings.read(each)), lines[0])
    return re.split(r"(?<=\w)[.!] ", line.removeprefix("RuntimeError: "), maxsplit=1)[0].rstrip(".!")[:300]


def _path(evidence: Evidence) -> list[Remark]:
    origin = evidence.origin
    if not origin:
        return []
    roots = {origin.root, *origin.other_roots}
    path: dict[object, Remark] = {}
    for step in sorted(origin.history, key=lambda each: -((origin.made.time - each.time) % 2**32)):
        if place := step.place:
            remark = _remark(step, step in roots)
            key = (place.file, place.line, place.span if step in roots else None)
            if step in roots or step.handoff_kind or not any(known[:2] == key[:2] for known in path):  # type: ignore[index]
                path.setdefault(key, remark)
    return list(path.values())


def _remark(step: origins.Step, is_root: bool) -> Remark:
    device = in_words(step.device)
    if step.handoff_kind:
        return Remark(step.handoff_kind, f"{_HANDOFF_TEXTS[step.handoff_kind]}, on {device}", step.place)
    if step.is_move:
        return Remark("moved", f"moved from {in_words(step.source_device)} to {device}", step.place)
    return (
        Remark("made", f"made on {device}", step.place)
        if is_root
        else Remark("derived", "used to compute another tensor", step.place)
    )


def _remarks(failure: Failure) -> Iterator[Remark]:
    if failure.autograd_node is not None:
        forward = origins.innermost_users(origins.forward_stack(failure.autograd_node))
        if forward:
            yield Remark("forward", "the error is in the backward pass of this line", forward.place)
    if failure.kind == wordings.MISMATCH:
        yield from statements.bare_devices(failure)
