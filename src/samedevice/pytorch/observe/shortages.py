"""Keeping the state of a GPU at the moment that it was full."""

from samedevice.pytorch import incidents, program_stack
from samedevice.pytorch.engine import ledger
from samedevice.pytorch.observe import memory_by_line


def install() -> None:
    ledger.on_full.add(_remember)


def _remember(error: Exception, gpu: int, requested: int) -> None:
    shortage = incidents.Shortage(
        gpu=gpu,
        requested=requested,
        allocated=ledger.allocated(gpu),
        capacity=ledger.capacity(gpu),
        stack=program_stack.places(),
        held=memory_by_line.largest(gpu),
        growth=memory_by_line.fastest_growth(gpu),
    )
    incidents.remember(error, shortage)
