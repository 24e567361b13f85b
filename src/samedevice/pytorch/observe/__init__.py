"""What a GPU hides: memory that runs out, races, silent mistakes, copies and waits."""

from samedevice.config.settings import Settings
from samedevice.pytorch import incidents
from samedevice.pytorch.cuda import device_asserts, host_memory
from samedevice.pytorch.cuda.api import waits
from samedevice.pytorch.engine.operator_call import Call
from samedevice.pytorch.observe import memory_by_line, profile, races, stale_optimizers
from samedevice.runtime import failures


def install(settings: Settings) -> None:
    failures.add_diagnoser(incidents.diagnose)
    for part in (waits, races, host_memory, stale_optimizers):
        part.install()
    if settings.memory or settings.profile:
        memory_by_line.install()
    if settings.profile:
        profile.install()


def after_kernel_failure(call: Call, message: str) -> str | Exception | None:
    """A stand-in to run or an error to raise instead, if a GPU would fail differently."""
    return host_memory.after_kernel_failure(call, message) or device_asserts.after_kernel_failure(
        call, message
    )
