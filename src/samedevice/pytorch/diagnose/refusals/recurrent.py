"""What cuDNN's recurrent layers refuse, and the CPU's accept."""

import ast

from samedevice.model.codes import Code
from samedevice.model.places import innermost_user
from samedevice.pytorch.diagnose import backward, expressions, headline
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import (
    Recovery,
    Refusal,
    failing_line,
    no_strays,
    wording_is_certain,
)
from samedevice.pytorch.diagnose.strays import LazyHolders, Strays
from samedevice.pytorch.tracking import operands, switches
from samedevice.syntax import definitions, nodes
from samedevice.syntax.sites import Site

# The views that may leave gaps or repeats in their memory.
_REARRANGING = ("t", "transpose", "permute", "expand", "expand_as", "narrow", "chunk", "split", "unbind")


def _where_put_in_eval_mode(evidence: Evidence) -> Cause:
    """Of several layers in eval mode, one whose weights lie behind the failing node comes first."""
    weights = {id(weight) for weight in backward.weights_behind(evidence.failure.autograd_node)}
    layers = switches.layers_in_eval_mode()
    in_graph = [
        stack for layer, stack in layers if any(id(own.value) in weights for own in operands.of_module(layer))
    ]
    stack = next(iter(in_graph or [stack for _, stack in layers]), [])
    position = innermost_user(stack)
    if position is None:
        return Cause(Code.RNN_EVAL_BACKWARD, evidence.faulty_place, "the layer ran here, in eval mode")
    text = "the layer was put in eval mode here, and was still in it for the forward pass"
    return Cause(Code.RNN_EVAL_BACKWARD, position.place, text, stack=stack)


def _find_states(failure: Failure, _holders: LazyHolders) -> Strays:
    states = (operand for operand in failure.operands[1:] if operand.is_tensor and operand.value.dim() == 3)
    return Strays([state for state in states if not state.value.is_contiguous()])


def _where_state_is_rearranged(evidence: Evidence) -> Cause:
    """A view has no origin of its own, so this reads what the source gives to the state's name."""
    written = expressions.source_of(evidence.stray, evidence.failure) if evidence.stray else None
    views = []
    if written and (name := definitions.name_read_by(written.site.node)):
        values = definitions.values_given_to(name, written.site.document)
        views = list(filter(_rearranges, map(written.site.at, values)))
    if len(views) == 1:
        return Cause(Code.RNN_STATE_LAYOUT, views[0].place, "this gives a view that is not contiguous")
    return Cause(Code.RNN_STATE_LAYOUT, evidence.failing_place, "the state is given to the layer here")


def _rearranges(value: Site) -> bool:
    return any(
        nodes.method(part) in _REARRANGING
        or (isinstance(part, ast.Subscript) and isinstance(part.slice, ast.Tuple))
        for part in ast.walk(value.node)
    )


def _is_not_contiguous(evidence: Evidence) -> str:
    name = headline.name_of(evidence.stray, evidence) if evidence.stray else None
    return f"{name or 'the initial state'} is not contiguous, and cuDNN takes no other state"


EVAL_BACKWARD = Refusal(
    code=Code.RNN_EVAL_BACKWARD,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=_where_put_in_eval_mode,
    headline=lambda _evidence: "cuDNN has no backward pass for a recurrent layer that ran in eval mode",
    recovery=Recovery.NONE,
)

DOUBLE_BACKWARD = Refusal(
    code=Code.RNN_DOUBLE_BACKWARD,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=failing_line("the layer ran here with cuDNN, and its gradient was then differentiated"),
    headline=lambda _evidence: "cuDNN has no second derivative for a recurrent layer",
    recovery=Recovery.NONE,
)

STATE_LAYOUT = Refusal(
    code=Code.RNN_STATE_LAYOUT,
    is_confirmed=wording_is_certain,
    find_strays=_find_states,
    find_cause=_where_state_is_rearranged,
    headline=_is_not_contiguous,
    recovery=Recovery.MAKE_CONTIGUOUS,
)
