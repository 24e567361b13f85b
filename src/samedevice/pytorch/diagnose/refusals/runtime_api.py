"""What `torch.cuda`'s own functions refuse, with no tensor at fault."""

import ast

from samedevice.model.codes import Code
from samedevice.pytorch import messages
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
from samedevice.syntax import nodes, sites


def _where_allocator_is_set(evidence: Evidence) -> Cause:
    """The line that names the environment variable, if the settings are from one and the program sets it."""
    failure = evidence.failure
    variable = messages.allocator_variable(failure.message)
    if variable is None:
        return Cause(failure.code, evidence.failing_place, "this line asks it of the allocator")
    mentions = [
        site
        for document in source.all_user_documents(failure.stack, [variable])
        for site in sites.sites_of(document, ast.Constant)
        if site.node.value == variable and _gives_a_value(site)
    ]
    if len(mentions) == 1:
        return Cause(failure.code, mentions[0].place, f"`{variable}` is set here, and read when CUDA starts")
    return Cause(failure.code, evidence.failing_place, f"CUDA starts here, and reads `{variable}`")


def _gives_a_value(name: sites.Site) -> bool:
    """Whether a string is the key in `os.environ[key] = ...`, `setdefault`, `putenv` or a dict."""
    parent = name.parent
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.ctx, ast.Store)
    return isinstance(parent, ast.Dict) or nodes.method(parent) in ("setdefault", "putenv")


def event_on_other_gpu(evidence: Evidence) -> Cause | None:
    """For a mismatch of devices that no tensor has a part in."""
    if not evidence.failure.reading.about_events:
        return None
    return Cause(
        Code.WRONG_GPU, evidence.failing_place, "an event belongs to the GPU on which it was first recorded"
    )


def _asks_for_elapsed_time(failure: Failure) -> bool:
    return failure.site is not None and nodes.method(failure.site.node) == "elapsed_time"


ALLOCATOR_SETTING = Refusal(
    code=Code.ALLOCATOR_SETTING,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=_where_allocator_is_set,
    headline=pytorchs_own_sentence,
    recovery=Recovery.NONE,
)

UNFINISHED_EVENT = Refusal(
    code=Code.UNFINISHED_EVENT,
    is_confirmed=lambda failure: failure.reading.certain or _asks_for_elapsed_time(failure),
    find_strays=no_strays,
    find_cause=failing_line("this asks for the time, and nothing has waited for the later event"),
    headline=lambda _evidence: "an event's time is read while the GPU may not have come to it",
    recovery=Recovery.NONE,
)
