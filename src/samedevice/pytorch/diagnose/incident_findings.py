"""Findings for what the virtual GPU saw for itself."""

from samedevice.model.codes import Code
from samedevice.model.findings import Error, Finding, note
from samedevice.model.places import innermost_user
from samedevice.pytorch import gpu, incidents
from samedevice.pytorch.diagnose import graph_findings, kernel_findings, out_of_memory
from samedevice.pytorch.diagnose.refusals import collectives
from samedevice.pytorch.incidents import EarlyUse
from samedevice.runtime import stacks

_RACES = {
    EarlyUse.READ: (Code.READ_DURING_COPY, "a tensor is read before anything has waited for {copy}"),
    EarlyUse.WRITE: (Code.WRITE_DURING_COPY, "a tensor is overwritten before anything has waited for {copy}"),
    EarlyUse.READ_ON_OTHER_STREAM: (
        Code.READ_DURING_COPY,
        "a tensor is read on a stream that has not waited for {copy}",
    ),
    EarlyUse.WRITE_ON_OTHER_STREAM: (
        Code.WRITE_DURING_COPY,
        "a tensor is overwritten on a stream that has not waited for {copy}",
    ),
    EarlyUse.HANDED_TO_NUMPY: (
        Code.READ_DURING_COPY,
        "a tensor is handed to NumPy, and nothing waits for {copy}",
    ),
    EarlyUse.WRITE_THROUGH_NUMPY: (
        Code.WRITE_DURING_COPY,
        "by this line, a tensor has been overwritten through NumPy, and nothing had waited for {copy}",
    ),
}


def of_raised(incident: incidents.Raised, error: BaseException) -> Finding:
    """The finding for an error that the virtual GPU raised, and has kept the facts of."""
    if isinstance(incident, incidents.Shortage):
        finding = out_of_memory.describe(incident, error)
    elif isinstance(incident, incidents.OverwrittenOutput):
        finding = graph_findings.overwritten_output(incident)
    else:
        finding = _device_assert(incident)
    # The stack at the raise lacks the callers in other threads, such as that of `backward`.
    callers = stacks.traceback_places(error)
    if not set(callers) & set(finding.stack):
        finding.stack = [*callers, *finding.stack]
    finding.error = Error(type(error).__name__, str(error))
    return finding


def of_silent(incident: incidents.Silent) -> Finding:
    if isinstance(incident, incidents.Race):
        return _race(incident)
    if isinstance(incident, incidents.StaleOptimizer):
        return _stale_optimizer(incident)
    if isinstance(incident, incidents.StaleGraphInput):
        return graph_findings.stale_input(incident)
    if isinstance(incident, incidents.StrayAccess):
        return kernel_findings.out_of_bounds(incident)
    return _dropped_message(incident)


def _device_assert(incident: incidents.DeviceAssert) -> Finding:
    count = f"{incident.bad_values:,} of the {incident.all_values:,} values are out of range"
    return Finding(
        code=Code.INDEX_OUT_OF_RANGE if incident.is_bad_index else Code.DEVICE_ASSERT,
        message=incident.complaint,
        stack=incident.stack,
        cause=innermost_user(incident.stack),
        cause_text="it is the failing line, although a GPU would report it at a later one",
        operator=incident.operator,
        remarks=[note(count)] if incident.bad_values > 1 else [],
    )


def _race(race: incidents.Race) -> Finding:
    code, message = _RACES[race.use]
    direction = "from" if race.is_download else "to"
    return Finding(
        code=code,
        message=message.format(copy=f"its copy {direction} {gpu.numbered(race.gpu)}"),
        stack=race.stack or ([race.copied_at] if race.copied_at else []),
        cause=race.copied_at,
        cause_text="this copy returns before it is complete, as it has `non_blocking=True`",
    )


def _stale_optimizer(stale: incidents.StaleOptimizer) -> Finding:
    if stale.copy_gets_gradients:
        fate = "gets the gradients, and nothing updates it"
    else:
        fate = "is the one in use, and still has the old values"
    message = (
        f"`{stale.optimizer_class}` steps a tensor of shape {stale.shape} on {stale.original_device}, "
        f"but its copy on {stale.copy_device} {fate}"
    )
    finding = Finding(Code.STALE_OPTIMIZER, message, stale.stack, wanted_device=str(stale.copy_device))
    if stale.copied_at:
        finding.cause = stale.copied_at
        finding.cause_text = "the copy was made here, and the optimizer keeps the original"
    return finding


def _dropped_message(dropped: incidents.DroppedMessage) -> Finding:
    error = Error(dropped.error_class, dropped.error_message)
    finding = Finding(Code.FORWARDED_GPU_TENSOR, collectives.FORWARDED_HEADLINE, dropped.queued_at, error)
    finding.cause, finding.cause_text = finding.location, collectives.FORWARDED_CAUSE
    return finding
