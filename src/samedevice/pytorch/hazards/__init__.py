"""What a GPU hides: memory that runs out, races, silent mistakes, copies and waits."""

from samedevice.pytorch.hazards import asserts, exhaustion, holders, optimizers, profile, races, raised, waits
from samedevice.pytorch.rules.call import Call
from samedevice.session import failures
from samedevice.session.settings import Settings


def install(settings: Settings) -> None:
    failures.add_diagnoser(raised.diagnose)
    for part in (waits, races, exhaustion, optimizers):
        part.install()
    if settings.memory or settings.profile:
        holders.install()
    if settings.profile:
        profile.install()


def after_kernel_failure(call: Call, message: str) -> str | Exception | None:
    """A stand-in to run or an error to raise instead, if a GPU would fail differently."""
    return exhaustion.after_kernel_failure(call, message) or asserts.after_kernel_failure(call, message)
