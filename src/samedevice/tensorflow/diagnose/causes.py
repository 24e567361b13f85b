"""For each code, the lines of the user's that brought its error about.

A cause finder yields its leads, likeliest first. The first whose line is known becomes the finding's cause.
"""

from collections.abc import Callable, Iterator
from typing import Any

from samedevice.model.codes import Code
from samedevice.model.findings import Finding, note
from samedevice.model.places import Place
from samedevice.tensorflow.diagnose import source_clues
from samedevice.tensorflow.diagnose.inquiry import Inquiry, Lead
from samedevice.tensorflow.messages import ParsedError, short_device
from samedevice.tensorflow.tracking import autograph, origins
from samedevice.tensorflow.tracking.snapshots import ErrorSnapshot

_CPU = "CPU:0"
_DETERMINISM_VARIABLE = "TF_DETERMINISTIC_OPS"
_MEMORY_FRACTION = "per_process_gpu_memory_fraction"


def add_cause(finding: Finding, parsed: ParsedError, snapshot: ErrorSnapshot) -> None:
    """Give the finding its cause, and a remark for each other line that has a part in it."""
    text_by_place: dict[Place, str] = {}
    for lead in CAUSE_FINDERS[parsed.code](Inquiry(finding, parsed, snapshot)):
        if lead.place:
            text_by_place.setdefault(lead.place, lead.text)
    for place, text in text_by_place.items():
        if finding.cause:
            finding.remarks.append(note(text, place))
        else:
            finding.cause, finding.cause_text = place, text


def _missing_gpu(inquiry: Inquiry) -> Iterator[Lead]:
    device = inquiry.parsed.device
    if not inquiry.graph_operator and inquiry.parsed.omits_graph_node:
        operators = (operator for graph in origins.graphs() for operator in graph.get_operations())
        asking = (operator for operator in operators if short_device(operator.device) == device)
        inquiry.graph_operator = next(asking, None)
    scope = inquiry.device_scope()
    yield Lead(f"this scope asks for {device}", scope)
    yield from inquiry.operator_leads()
    if not inquiry.graph_operator and not scope:
        yield Lead(f"this call asks for {device}", inquiry.finding.location)


def _no_gpu_kernel(inquiry: Inquiry) -> Iterator[Lead]:
    inquiry.note_gpu_dtypes()
    yield Lead(f"this scope pins it to {inquiry.parsed.device}", inquiry.device_scope())
    yield from inquiry.operator_leads()
    yield from inquiry.variable_leads(inquiry.colocated_handles())


def _colocation(inquiry: Inquiry) -> Iterator[Lead]:
    if inquiry.parsed.variable_nodes:  # the operator has no GPU kernel, and its variables are on a GPU
        inquiry.note_gpu_dtypes()
        inquiry.finding.wanted_device = _CPU
        handles = inquiry.colocated_handles()
    else:  # its variables are on two devices. The CPU's come first, as the rest went to the GPU by default.
        handles = sorted(inquiry.input_handles(), key=lambda handle: short_device(handle.device))
    yield from inquiry.variable_leads(handles)
    yield from inquiry.operator_leads()


def _resource_on_other_device(inquiry: Inquiry) -> Iterator[Lead]:
    parsed, snapshot = inquiry.parsed, inquiry.snapshot
    # Many variables share a name, which TensorFlow makes unique in the handle alone.
    strays = [handle for handle in snapshot.resources.values() if f'name="{parsed.resource}"' in str(handle)]
    strays = strays[:1]

    def captures_stray(graph: Any) -> bool:
        return any(handle is stray for handle in graph.external_captures for stray in strays)

    variables = list(inquiry.variable_leads(strays))
    scope = Lead(
        f"this scope runs the function on {parsed.device}", source_clues.device_scope(snapshot.stack)
    )
    xla = inquiry.xla_lead(captures_stray)
    if parsed.is_replica:
        inquiry.add_note("a strategy keeps a copy of each variable on every GPU, and `run` uses them all")
        yield from (xla, *variables)
    elif parsed.variable_device == _CPU:
        yield from (*variables, scope, xla)
    else:  # the variable is where it went by default
        yield from (scope, *variables, xla)


def _xla_unsupported(inquiry: Inquiry) -> Iterator[Lead]:
    operator = inquiry.graph_operator
    yield from inquiry.operator_leads()
    yield inquiry.xla_lead(lambda graph: operator is not None and graph is operator.graph)


def _uncopyable_tensor(inquiry: Inquiry) -> Iterator[Lead]:
    yield inquiry.xla_lead(lambda graph: False)
    yield Lead("this scope asks for the device", inquiry.device_scope())
    yield from inquiry.operator_leads()


def _conflicting_devices(inquiry: Inquiry) -> Iterator[Lead]:
    yield Lead(f"this scope runs it on {inquiry.parsed.device}", inquiry.device_scope())


def _late_configuration(_inquiry: Inquiry) -> Iterator[Lead]:
    yield Lead("TensorFlow started here", autograph.user_place(origins.where_devices_were_fixed()))


def _nondeterministic_op(inquiry: Inquiry) -> Iterator[Lead]:
    if stack := origins.where_determinism_was_enabled():
        place = autograph.user_place(stack)
    else:
        inquiry.add_note(f"determinism is on because `{_DETERMINISM_VARIABLE}` is set")
        place = source_clues.line_that_sets(_DETERMINISM_VARIABLE, inquiry.snapshot.stack)
    yield Lead("determinism was turned on here", place)
    yield from inquiry.forward_leads()
    yield from inquiry.operator_leads()


def _unsupported_argument(inquiry: Inquiry) -> Iterator[Lead]:
    yield from inquiry.forward_leads()
    yield from inquiry.operator_leads()
    if _MEMORY_FRACTION in inquiry.parsed.text:
        yield _memory_fraction_lead(inquiry)
    elif inquiry.parsed.ran_eagerly:
        yield Lead("this call passes the argument", inquiry.finding.location)


def _out_of_memory(inquiry: Inquiry) -> Iterator[Lead]:
    yield from inquiry.operator_leads()
    yield _memory_fraction_lead(inquiry)


def _memory_fraction_lead(inquiry: Inquiry) -> Lead:
    place = source_clues.line_that_sets(_MEMORY_FRACTION, inquiry.snapshot.stack)
    return Lead("this asks for only a fraction of the GPU's memory", place)


CAUSE_FINDERS: dict[Code, Callable[[Inquiry], Iterator[Lead]]] = {
    Code.TF_COLOCATION: _colocation,
    Code.TF_CONFLICTING_DEVICES: _conflicting_devices,
    Code.TF_CUDNN_MASK: Inquiry.operator_leads,
    Code.TF_LATE_CONFIGURATION: _late_configuration,
    Code.TF_MEMORY_GROWTH: Inquiry.operator_leads,
    Code.TF_MISSING_GPU: _missing_gpu,
    Code.TF_NO_GPU_KERNEL: _no_gpu_kernel,
    Code.TF_NONDETERMINISTIC_OP: _nondeterministic_op,
    Code.TF_OUT_OF_MEMORY: _out_of_memory,
    Code.TF_RESOURCE_ON_OTHER_DEVICE: _resource_on_other_device,
    Code.TF_UNCOPYABLE_TENSOR: _uncopyable_tensor,
    Code.TF_UNSUPPORTED_ARGUMENT: _unsupported_argument,
    Code.TF_XLA_UNSUPPORTED: _xla_unsupported,
}
