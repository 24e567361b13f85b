"""Operators that only some cards have. Attention has its own rules."""

from collections.abc import Callable

import torch

from samedevice.model import cards
from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.pytorch import architectures, card_dependence, gpu, releases
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import checks
from samedevice.runtime import stacks
from samedevice.runtime.journal import journal

# They move or hand out bytes, and launch no kernel.
_WITHOUT_KERNEL = ("_local_scalar_dense", "record_stream")


def _require(suits: Callable[[tuple[int, int]], bool], message: str) -> None:
    """Refuse the call unless the card's capability suits it."""
    if not suits(gpu.capability()):
        card_dependence.note(message, lambda: suits(gpu.capability()))
        raise Refused(message)


def _has_bfloat16(capability: tuple[int, int]) -> bool:
    return capability >= cards.AMPERE


def check_build(call: OperatorCall) -> None:
    """Refuse a call that launches a kernel, if the installed torch has none for the card."""
    is_plain_copy = call.family == "copy" and len({tensor.dtype for tensor in call.tensors}) == 1
    needs_kernel = not (is_plain_copy or call.family in _WITHOUT_KERNEL)
    if needs_kernel and not architectures.has_kernels():
        message = f"CUDA error: {architectures.NO_KERNEL_IMAGE}"
        card_dependence.note(message, architectures.has_kernels)
        raise Refused(message, releases.CudaError)


def note_if_usual_build_lacks_card() -> None:
    """A CPU build cannot tell which build the machine with the card will have. So this is no finding."""
    usual, card = releases.DEFAULT_WHEEL, gpu.card()
    if not architectures.of_build() and not architectures.suit(usual.architectures, card.capability):
        message = (
            f"PyPI's torch {torch.__version__.partition('+')[0]} is built for CUDA {usual.cuda}, and has no "
            f"kernels for the {card.label}: that card needs another build, which this run takes it to have"
        )
        journal.record_note(Note(Code.CARD_NEEDS_OTHER_BUILD, message, stacks.current_user_place()))


@checks("_scaled_mm", "_scaled_mm_v2")
def _check_float8_product(_call: Invocation) -> None:
    _require(
        lambda capability: capability >= cards.ADA,
        "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, "
        "or ROCm MI300+",
    )


def _widens_bfloat16(call: OperatorCall) -> bool:
    return ".dtype" in call.name and any(tensor.dtype == "BFloat16" for tensor in call.tensors)


@checks("mm", "bmm", "addmm", "baddbmm", when=_widens_bfloat16)
def _check_widening_product(call: Invocation) -> None:
    if call.out_dtype == torch.float:
        kernel = "bgemm" if "bmm" in call.operator else "gemm"
        _require(
            _has_bfloat16,
            f"{kernel} input type at::BFloat16 and output type float is only supported for CUDA devices "
            "with compute capability 8.0 or higher",
        )


def _is_bfloat16(call: OperatorCall) -> bool:
    return all(tensor.dtype == "BFloat16" for tensor in call.tensors)


@checks("mm", "addmm", "addmv", "mv", keys=("SparseCsrCUDA",), when=_is_bfloat16)
def _check_compressed_product(_call: Invocation) -> None:
    _require(
        _has_bfloat16,
        "Sparse operations with CUDA tensors of BFloat16 type are not supported on GPUs with compute "
        f"capability < 8.0 (current: {cards.version(gpu.capability())})",
    )


@checks("_sparse_sparse_matmul", keys=("SparseCUDA",), when=_is_bfloat16)
def _check_sparse_product(_call: Invocation) -> None:
    current = "{}{}".format(*gpu.capability())
    _require(
        _has_bfloat16, f"sparse_mm: CUDA BFloat16 requires compute capability >= 80 (current: {current})"
    )
