"""CUDA has the operator, but no kernel for it in the mode that the program has chosen."""

from collections.abc import Iterator

from samedevice.model import cards
from samedevice.model.codes import Code
from samedevice.model.findings import FormerDiagnosis, Remark, RemarkKind, advice, note
from samedevice.pytorch import gpu, messages
from samedevice.pytorch.diagnose import replay
from samedevice.pytorch.diagnose.causes import source_clues
from samedevice.pytorch.diagnose.causes.cause import Cause
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals import unsupported
from samedevice.pytorch.diagnose.refusals.record import Recovery, Refusal, no_strays
from samedevice.runtime import source
from samedevice.syntax import gpu_conditions, handlers, nodes
from samedevice.syntax.sites import Site

_CHOOSING_KERNELS = ("sdpa_kernel", "sdp_kernel")


def _choices_of_kernel(failure: Failure) -> Iterator[Site]:
    """The calls that may have ruled out the attention kernel that takes everything, innermost first."""
    for site in source.user_sites(reversed(failure.stack)):
        managers = map(site.at, handlers.managers_around(site))
        yield from (manager for manager in managers if nodes.called_name(manager.node) in _CHOOSING_KERNELS)
    yield from source_clues.calls_to(failure, "enable_math_sdp", *_CHOOSING_KERNELS)


def _cpu_has_attention_kernel(failure: Failure) -> bool:
    """The choice of kernels binds the CPU too, unless the program makes it only on a GPU."""
    choice = next(_choices_of_kernel(failure), None)
    if choice and failure.call and not gpu_conditions.guards_of(choice):
        return replay.passes_on_cpu(failure.call)
    return failure.involves_gpu


def _where_kernels_are_chosen(evidence: Evidence) -> Cause:
    needs = "the flash kernel takes only float16 or bfloat16, no mask, and heads of at most 256"
    if gpu.capability() < cards.AMPERE:
        needs = "this card has neither the flash kernel nor cuDNN's, and its efficient kernel lacks bfloat16"
    remarks = [note(needs)]
    if choice := next(_choices_of_kernel(evidence.failure), None):
        text = "this rules out the math kernel, which takes any arguments"
        return Cause(Code.NO_ATTENTION_KERNEL, choice.place, text, remarks)
    return Cause(Code.NO_ATTENTION_KERNEL, evidence.failing_place, "the math kernel is turned off", remarks)


def _has_no_deterministic_kernel(evidence: Evidence) -> Cause:
    whose = "this line's backward pass" if evidence.failure.is_in_backward else "this line"
    cause = Cause(
        Code.NONDETERMINISTIC_OPERATOR, evidence.faulty_place, f"{whose} is deterministic only on the CPU"
    )
    cause.formerly = FormerDiagnosis(Code.UNSUPPORTED_OPERATOR, evidence.failing_place)
    if switch := source_clues.only_call(evidence.failure, "use_deterministic_algorithms"):
        cause.remarks.append(Remark(RemarkKind.SWITCH, "determinism is demanded here", switch))
    if messages.asks_for_cublas_workspace(evidence.failure.message):
        cause.remarks.append(advice("Set `CUBLAS_WORKSPACE_CONFIG=:4096:8` before the program starts."))
    return cause


def _kernel_is_not_deterministic(evidence: Evidence) -> str:
    if messages.asks_for_cublas_workspace(evidence.failure.message):
        return "cuBLAS is deterministic only if `CUBLAS_WORKSPACE_CONFIG` is set"
    return (
        f"CUDA's kernel `{messages.nondeterministic_kernel(evidence.failure.message)}` is not deterministic"
    )


NO_ATTENTION_KERNEL = Refusal(
    code=Code.NO_ATTENTION_KERNEL,
    is_confirmed=_cpu_has_attention_kernel,
    find_strays=no_strays,
    find_cause=_where_kernels_are_chosen,
    headline=lambda _evidence: (
        "none of the attention kernels that are allowed takes these arguments on a GPU"
    ),
    recovery=Recovery.ALLOW_MATH_KERNEL,
)

NONDETERMINISTIC_OPERATOR = Refusal(
    code=Code.NONDETERMINISTIC_OPERATOR,
    is_confirmed=unsupported.only_gpu_refuses,
    find_strays=no_strays,
    find_cause=_has_no_deterministic_kernel,
    headline=_kernel_is_not_deterministic,
    recovery=Recovery.RUN_ON_CPU,
)
