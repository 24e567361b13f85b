"""What a GPU hides: memory that runs out, races, silent mistakes, copies and waits."""

from samedevice.pytorch.rules.call import Call
from samedevice.session.settings import Settings


def install(settings: Settings) -> None:
    pass


def after_kernel_failure(call: Call, message: str) -> str | Exception | None:
    """A stand-in to run or an error to raise instead, if a GPU would fail differently."""
    return None
