"""What CUDA graphs refuse."""

from samedevice.model.codes import Code
from samedevice.model.findings import Remark, RemarkKind
from samedevice.pytorch import messages
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import (
    Recovery,
    Refusal,
    failing_line,
    no_strays,
    pytorchs_own_sentence,
    wording_is_certain,
)
from samedevice.runtime import source
from samedevice.syntax import handlers, nodes


def _what_is_forbidden(evidence: Evidence) -> str | None:
    if messages.waits_in_capture(evidence.failure.message):
        return "the host waits for the GPU while a CUDA graph is being captured"
    return None


def _forbidden_line(evidence: Evidence) -> Cause:
    failure = evidence.failure
    optimizer = messages.uncapturable_optimizer(failure.message)
    if optimizer and (built_at := source_clues.only_call(failure, optimizer)):
        return Cause(failure.code, built_at, "the optimizer is built here, without `capturable=True`")
    return Cause(failure.code, evidence.faulty_place, "a CUDA graph cannot hold or do this")


def _where_capture_began(failure: Failure) -> list[Remark]:
    for site in source.user_sites(reversed(failure.stack)):
        for manager in map(site.at, handlers.managers_around(site)):
            if nodes.called_name(manager.node) == "graph":
                return [Remark(RemarkKind.SWITCH, "the capture began here", manager.place)]
    return []


GRAPH_CAPTURE = Refusal(
    code=Code.GRAPH_CAPTURE,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=_forbidden_line,
    headline=_what_is_forbidden,
    remarks=_where_capture_began,
    recovery=Recovery.NONE,  # `keep_going/graphs.py` waives the refusal instead
)

# On a real GPU. A virtual one keeps an incident, which also knows where the result was made.
OVERWRITTEN_OUTPUT = Refusal(
    code=Code.OVERWRITTEN_GRAPH_OUTPUT,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=failing_line("this uses a result of a compiled function's earlier step"),
    headline=pytorchs_own_sentence,
    recovery=Recovery.NONE,
)
