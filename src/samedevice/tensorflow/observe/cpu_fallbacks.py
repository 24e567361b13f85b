"""Notes on the operators that soft placement quietly sent to the CPU."""

import re
import threading

from tensorflow.python.eager import context

from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.runtime.journal import journal
from samedevice.tensorflow.tracking import origins


def notice(operator: bytes, node: bytes, inputs: bytes, outputs: bytes) -> None:
    """A kernel was built for the CPU, and no GPU kernel would have matched."""
    # Only arithmetic is worth a note: text, tables, datasets and Python belong on the CPU.
    dtype = re.search(r"b?float\w*|half|double|complex\w*", inputs.decode())
    if (
        not dtype
        or not outputs
        or b"PyFunc" in operator
        or re.search(b"string|variant|resource", inputs + outputs)
    ):
        return
    op, place = origins.running(operator.decode(), node.decode(), threading.get_ident())
    requested = (op.device if op else "") or context.context().device_name
    in_input_pipeline = op and getattr(op.graph, "name", "").startswith("Dataset_")
    if place and "CPU" not in requested.upper() and not in_input_pipeline:
        name = {"float": "float32", "half": "float16", "double": "float64"}.get(dtype[0], dtype[0])
        message = f"`{operator.decode()}` has no GPU kernel for {name}, so TensorFlow ran it on the CPU"
        journal.record_note(Note(Code.TF_CPU_FALLBACK, message, place))
