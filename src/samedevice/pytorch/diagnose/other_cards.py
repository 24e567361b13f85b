"""Saying that a finding depends on the card, and on which cards its line passes."""

from samedevice.model import cards
from samedevice.model.cards import Card
from samedevice.model.codes import Code
from samedevice.model.findings import Finding, Remark, RemarkKind
from samedevice.pytorch import card_dependence, gpu, kernel_table, messages
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.incidents import Shortage
from samedevice.runtime.membership import membership

_FAULTS_OF_MPS = (
    Code.FLOAT64_ON_MPS,
    Code.HARD_CODED_CUDA,
    Code.UNSUPPORTED_DTYPE,
    Code.UNSUPPORTED_OPERATOR,
)


def add_for_failure(finding: Finding, failure: Failure) -> None:
    if passing := passing_cards(failure):
        card = gpu.card()
        this_one = "MPS" if card.is_apples else f"compute capability {cards.version(card.capability)}"
        _add(finding, passing, f"this run has {this_one}, and the line passes on")


def add_for_shortage(finding: Finding, shortage: Shortage) -> None:
    """With `--memory`, the size is not the card's."""
    needed = shortage.allocated + shortage.requested
    roomier = card_dependence.other_cards(lambda card: card.memory > max(needed, shortage.capacity))
    if roomier and not membership.settings.memory:
        by_size = sorted(roomier, key=lambda card: card.memory)
        _add(finding, by_size, "the program may need more later, but so far it fits on")


def passing_cards(failure: Failure) -> list[Card]:
    """Empty if the failure is not known to depend on the card."""
    if membership.settings.real:
        return []
    if (noted := card_dependence.behind(failure.message)) is not None:
        return noted
    needed = messages.needed_capability(failure.message)
    if needed and needed > gpu.capability():
        return card_dependence.other_cards(lambda card: card.capability >= needed)
    if gpu.is_apples() and failure.code in _FAULTS_OF_MPS and _cuda_takes(failure):
        return card_dependence.other_cards()
    return []


def _cuda_takes(failure: Failure) -> bool:
    """CUDA has few kernels for integers, and does not have every operator either."""
    if failure.code is Code.UNSUPPORTED_DTYPE:
        return any(
            "float" in (dtype := operand.dtype or "") or "complex" in dtype for operand in failure.operands
        )
    operator = failure.reading.operator if failure.reading.lacks_operator else None
    return not operator or operator in _with_cuda_kernels()


def _with_cuda_kernels() -> set[str]:
    return {f"aten::{name}" for name in kernel_table.load("CUDA")["CUDA"]}


def _add(finding: Finding, passing: list[Card], lead: str) -> None:
    finding.passes_on = [card.label for card in passing]
    is_every_one = len(passing) == len(card_dependence.other_cards()) and gpu.is_apples()
    listed = (
        f"NVIDIA's cards, from {passing[0].label} to {passing[-1].label}"
        if is_every_one
        else ", ".join(finding.passes_on)
    )
    finding.remarks.append(Remark(RemarkKind.CARD, f"this depends on the card: {lead} {listed}"))
