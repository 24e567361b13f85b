"""The causes of device errors that are not a meeting of two devices."""

from samedevice.model.codes import Code
from samedevice.pytorch.diagnose.causes import gpu_number, source_clues
from samedevice.pytorch.diagnose.evidence import Cause, Evidence, in_words, note
from samedevice.pytorch.tracking.origins import Position, Step, innermost_users

_AT_FAILING_LINE = {
    Code.OUT_OF_MEMORY: "this line asked for more memory than was left",
    Code.CUDA_IN_FORK: "this line uses CUDA in a process that was forked after CUDA had started",
    Code.LEGACY_CONSTRUCTOR: "this constructor makes tensors on one kind of device only",
    Code.MISSING_DEVICE_ATTRIBUTE: "a module may span several devices, so it has no `device`",
    Code.UNSUPPORTED_OPERATOR: "the CPU can do this, but CUDA cannot",
    Code.UNSUPPORTED_DTYPE: "the CPU has this operator for this dtype, but CUDA does not",
    Code.NUMPY_CONVERSION: "NumPy can read only the CPU's memory",
    Code.MUST_BE_ON_CPU: "this needs a tensor on the CPU",
    Code.MISSING_GPU: "this line asks for it",
    Code.CHECKPOINT_LOCATION: "this loads a tensor onto a GPU that this machine lacks",
}


def explain(evidence: Evidence) -> Cause:
    kind = evidence.failure.kind
    rule = {
        Code.NUMPY_CONVERSION: _numpy_conversion,
        Code.MUST_BE_ON_CPU: _must_be_on_cpu,
        Code.CUDA_IN_FORK: _must_be_on_cpu,
        Code.GENERATOR_DEVICE: _generator,
        Code.MISSING_GPU: _missing_gpu,
        Code.MOVED_PARAMETER: _moved_parameter,
    }.get(kind)
    if cause := rule and rule(evidence):
        return cause
    if kind in _AT_FAILING_LINE:
        return Cause(kind, evidence.failing_place, _AT_FAILING_LINE[kind])
    return Cause(kind, None, "not known: it was made where samedevice cannot see")


def _numpy_conversion(evidence: Evidence) -> Cause | None:
    """The failing line, unless it converts unasked what other code handed it."""
    failure, origin = evidence.failure, evidence.origin
    if not origin or not failure.user_frame or failure.stack[-1].user:
        return None
    made = _outside_models(origin.made)
    if not made or any(position.code is failure.user_frame.position.code for position in origin.made.stack):
        return None
    return Cause(
        Code.NUMPY_CONVERSION, made.place, _put_on_gpu(origin.made), [note(_AT_FAILING_LINE[failure.kind])]
    )


def _outside_models(step: Step) -> Position | None:
    """The line that called the model, for a tensor that a model made."""
    end = next((index for index, position in enumerate(step.stack) if position.runs_module), None)
    return innermost_users(step.stack[:end])


def _must_be_on_cpu(evidence: Evidence) -> Cause | None:
    origin = evidence.origin
    if not origin:
        return None
    if origin.handoff and origin.handoff.handoff_kind == "loaded":
        text = f"it was loaded onto {origin.handoff.device} here, along with everything else in the file"
        return Cause(Code.CHECKPOINT_LOCATION, origin.handoff.place, text)
    step = next((each for each in reversed(origin.steps) if each.place and not each.handoff_kind), None)
    return step and Cause(evidence.failure.kind, step.place, _put_on_gpu(step))


def _put_on_gpu(step: Step) -> str:
    return f"it was {'moved to' if step.is_move else 'made on'} {step.device} here"


def _generator(evidence: Evidence) -> Cause | None:
    made = evidence.origin and evidence.origin.made
    by_library = not made or not made.stack[-1].user
    setters = ("set_default_device", "set_default_tensor_type")
    if (
        by_library
        and evidence.verdict.wanted != "cpu"
        and (place := source_clues.only_call(evidence.failure, *setters))
    ):
        remarks = [note("the default device applies to new tensors, but not to generators")]
        return Cause(Code.GENERATOR_DEVICE, place, "this makes the GPU the default device", remarks)
    if not evidence.stray:
        return None
    if not made:  # one of PyTorch's own, as `torch.manual_seed` returns
        place = (
            source_clues.assignment_to(evidence.holding.name, evidence.failure) if evidence.holding else None
        )
        return Cause(Code.GENERATOR_DEVICE, place, f"this generator is for {in_words(evidence.stray.device)}")
    return Cause(
        Code.GENERATOR_DEVICE, made.place, f"it was made here, for {in_words(evidence.stray.device)}"
    )


def _missing_gpu(evidence: Evidence) -> Cause | None:
    place = gpu_number.find(evidence.failure)
    return Cause(Code.MISSING_GPU, place, "the GPU's number is given here") if place else None


def _moved_parameter(evidence: Evidence) -> Cause | None:
    remarks = [
        note("a move's result is computed from the leaf, so the gradient goes to the leaf and not to it")
    ]
    origin = evidence.origin
    return origin and Cause(
        Code.MOVED_PARAMETER, origin.made.place, "it was moved here, which made a copy", remarks
    )
