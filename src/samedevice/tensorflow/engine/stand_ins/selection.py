"""Which operators the core hands to Python, and which stand-in computes each."""

import tensorflow as tf

from samedevice.runtime import debug
from samedevice.tensorflow.engine.kernel_call import Array, KernelCall, NoStandIn, Refusal
from samedevice.tensorflow.engine.stand_ins import (
    composed,
    counting,
    indexing,
    pooling,
    rnn,
    scatters,
    segments,
    tolerance,
    xla,
)

_OWN_STAND_INS = {**composed.OPERATORS, **rnn.OPERATORS}
_TOLERANCES = {**counting.OPERATORS, **indexing.OPERATORS, **scatters.OPERATORS, **segments.OPERATORS}
_WITH_LAYOUTS = (*xla.LAYOUT_OPERATORS, "_FusedConv2D")

# The core hands these over when their CPU kernel fails, and any other operator when it has none.
RETRIED = (*_WITH_LAYOUTS, *_TOLERANCES)
# These never reach their CPU kernel, which would not always refuse what it cannot compute.
# `NAME:LAYOUT` means an operator whose `data_format` is that layout.
REPLACED = (
    "_FusedBatchNormEx",
    *(f"{name}:{layout}" for name in _WITH_LAYOUTS for layout in xla.CHANNELS_FIRST),
)


def compute(call: KernelCall) -> list[Array] | Refusal:
    """The call's outputs, or the error with which a GPU ends it."""
    cpu_would_run_it = call.cpu_code == tf.errors.OK or call.cpu_message == pooling.ACROSS_CHANNELS
    if cpu_would_run_it and pooling.is_across_channels(call):
        return Refusal(tf.errors.UNIMPLEMENTED, pooling.ACROSS_CHANNELS)
    outputs = _outputs(call)
    return Refusal(call.cpu_code, call.cpu_message) if outputs is None else outputs


def _outputs(call: KernelCall) -> list[Array] | None:
    """The call's outputs, or None if a GPU would fail as the CPU did."""
    operator, cpu_failed = call.node.op, call.cpu_code != tf.errors.OK
    if call.cpu_code == tf.errors.RESOURCE_EXHAUSTED:
        return None
    if operator in _OWN_STAND_INS:
        return _OWN_STAND_INS[operator](call)
    if cpu_failed and operator in _TOLERANCES:
        return tolerance.tolerate(call, _TOLERANCES[operator])
    if operator in pooling.MAX_OPERATORS and call.attribute("data_format") == "NCHW":
        return pooling.channels_first_max(call)
    if not cpu_failed or "CPU" in call.cpu_message:  # it has no such kernel, or says that it is the limit
        return xla.run(call.node, call.inputs())
    if operator.startswith("Conv"):  # the CPU refuses groups and dilations in many ways, some as bad shapes
        try:
            return xla.run(call.node, call.inputs())
        except (tf.errors.OpError, NoStandIn) as error:
            debug.show_error(f"run `{operator}` through XLA, so the CPU's error stands", error)
    return None
