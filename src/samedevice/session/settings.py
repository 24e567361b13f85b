"""What every process of a run needs to know."""

from dataclasses import dataclass

from samedevice.errors import SetupError

MAX_GPUS = 16


@dataclass(frozen=True)
class Settings:
    gpus: int = 1
    real: bool = False  # use the machine's own GPUs, and simulate nothing
    keep_going: bool = False
    memory: int | None = None  # bytes on each GPU
    profile: bool = False
    coverage: bool = False

    def __post_init__(self) -> None:
        if type(self.gpus) is not int or not 1 <= self.gpus <= MAX_GPUS:
            raise SetupError(f"the number of GPUs must be from 1 to {MAX_GPUS}, not {self.gpus!r}")
