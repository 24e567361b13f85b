"""The card is too old for something, or the installed torch was not built for it."""

import torch

from samedevice.model import cards
from samedevice.model.codes import Code
from samedevice.pytorch import architectures, gpu, messages
from samedevice.pytorch.diagnose import headline
from samedevice.pytorch.diagnose.evidence import Evidence
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.diagnose.refusals.record import (
    Recovery,
    Refusal,
    failing_line,
    no_strays,
    wording_is_certain,
)


def _card_is_too_old(failure: Failure) -> bool:
    """Libraries say the same where there is no GPU, or where another of their conditions fails."""
    needed = messages.needed_capability(failure.message)
    if needed is None or not (gpu.is_apples() or torch.cuda.is_available()):
        return False
    return gpu.is_apples() or torch.cuda.get_device_capability() < needed


def _needs_newer_card(evidence: Evidence) -> str | None:
    needed = messages.needed_capability(evidence.failure.message)
    what = headline.operator_name(evidence.failure) or "this"
    return f"{what} needs a card of compute capability {cards.version(needed)} or more" if needed else None


def _has_no_kernels(_evidence: Evidence) -> str:
    card, built_for = torch.cuda.get_device_name(), ", ".join(architectures.listed().split())
    return f"torch {torch.__version__} has no kernels for the {card}, only for {built_for}"


UNSUPPORTED_CARD = Refusal(
    code=Code.UNSUPPORTED_CARD,
    is_confirmed=_card_is_too_old,
    find_strays=no_strays,
    find_cause=failing_line("this line asks for what the card lacks"),
    headline=_needs_newer_card,
    recovery=Recovery.RUN_ON_NEWER_CARD,
)

MISSING_ARCHITECTURE = Refusal(
    code=Code.MISSING_ARCHITECTURE,
    is_confirmed=wording_is_certain,
    find_strays=no_strays,
    find_cause=failing_line("this is the first line to launch a kernel, and any other would fail too"),
    headline=_has_no_kernels,
    recovery=Recovery.OVERLOOK_BUILD,
)
