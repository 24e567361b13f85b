"""`torch.cuda` and its relatives. Most of it is torch's own Python, over natives supplied here."""

from samedevice.config.settings import Settings
from samedevice.pytorch.cuda.api import (
    backends,
    compiler,
    declined,
    devices,
    memory,
    parallel,
    storage,
    streams,
)


def install(settings: Settings) -> None:
    devices.install(settings.gpus)
    memory.install(settings.memory)
    for part in (streams, storage, parallel, backends, compiler, declined):
        part.install()
