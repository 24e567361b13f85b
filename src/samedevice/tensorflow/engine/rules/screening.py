"""Which calls the core shows to Python before their kernel runs, and the answer to each.

Asking takes longer than a small kernel does, so the core asks only when a rule could apply.
"""

from samedevice.tensorflow import internals
from samedevice.tensorflow.engine.kernel_call import KernelCall
from samedevice.tensorflow.engine.rules import arguments, determinism
from samedevice.tensorflow.engine.stand_ins import scatters

# The core builds the real GPU kernel of these, which needs no CUDA, for the checks in its constructor.
# That of a scatter refuses `bad_indices_policy="ERROR"`, or a reference variable while determinism is on.
CHECKED_WHEN_BUILT = (
    *arguments.REFUSED_WHEN_BUILT,
    *determinism.REFUSED_WHEN_BUILT,
    *scatters.INTO_TENSORS,
    *scatters.INTO_VARIABLES,
)

ALWAYS = tuple(arguments.RULES)
IF_DETERMINISTIC = tuple(name for name in (*determinism.RULES, *scatters.INTO_TENSORS) if name not in ALWAYS)
IF_OUTSIDE_VARIABLE = scatters.INTO_VARIABLES  # if an index is out of range


def screen(call: KernelCall) -> None:
    """End the call with a GPU's refusal, or let its kernel run."""
    refusal = arguments.refusal(call) or scatters.refusal(call)
    if refusal is None and internals.is_deterministic():
        refusal = determinism.refusal(call)
    if refusal:
        call.fail(refusal.code, refusal.message)
    elif call.node.op in scatters.INTO_VARIABLES:
        call.proceed(*scatters.updates_to_apply(call))
    else:
        call.proceed()
