"""Notes on the operators that soft placement quietly sent to the CPU."""

import threading
from typing import Any

from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.runtime import internal_errors
from samedevice.runtime.journal import journal
from samedevice.tensorflow import dtypes, internals
from samedevice.tensorflow.engine import installation
from samedevice.tensorflow.tracking import origins


def install() -> None:
    installation.on_cpu_only_kernel.add(_examine)


def _examine(operator: bytes, node: bytes, input_dtypes: bytes, output_dtypes: bytes) -> None:
    with internal_errors.contained("examine an operator that ran on the CPU"):
        _note_fallback(operator.decode(), node.decode(), _listed(input_dtypes), _listed(output_dtypes))


def _listed(names: bytes) -> list[str]:
    """The dtypes in a list such as `float_ref, int32`. `_ref` marks a variable of TensorFlow 1."""
    return [name.removesuffix("_ref") for name in names.decode().split(", ") if name]


def _note_fallback(operator: str, node: str, inputs: list[str], outputs: list[str]) -> None:
    # Only arithmetic is worth a note: text, tables, datasets and Python belong on the CPU.
    dtype = next(filter(dtypes.is_floating_or_complex, inputs), None)
    if not dtype or not outputs or "PyFunc" in operator or any(map(dtypes.is_opaque, inputs + outputs)):
        return
    graph_operator, place = origins.running_operator(operator, node, threading.get_ident())
    if place and not _is_meant_for_cpu(graph_operator):
        name = dtypes.python_name(dtype)
        message = f"`{operator}` has no GPU kernel for {name}, so TensorFlow ran it on the CPU"
        journal.record_note(Note(Code.TF_CPU_FALLBACK, message, place))


def _is_meant_for_cpu(graph_operator: Any) -> bool:
    """Whether the program asked for the CPU, or the operator is part of an input pipeline."""
    if graph_operator is None:
        return "CPU" in internals.requested_device().upper()
    in_input_pipeline = getattr(graph_operator.graph, "name", "").startswith("Dataset_")
    return in_input_pipeline or "CPU" in (graph_operator.device or internals.requested_device()).upper()
