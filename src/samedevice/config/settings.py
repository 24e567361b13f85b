"""What every process of a run needs to know."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from samedevice.errors import SetupError

MAX_GPUS = 16

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


@dataclass(frozen=True)
class Settings:
    gpus: int = 1
    real: bool = False  # use the machine's own GPUs, and simulate nothing
    keep_going: bool = False
    memory: int | None = None  # bytes on each GPU
    profile: bool = False
    coverage: bool = False
    # Where test runners, which judge each test as it ends, find the findings that the project accepts.
    project: str | None = None
    baseline: str | None = None
    update_baseline: bool = False

    def __post_init__(self) -> None:
        if type(self.gpus) is not int or not 1 <= self.gpus <= MAX_GPUS:
            raise SetupError(f"the number of GPUs must be from 1 to {MAX_GPUS}, not {self.gpus!r}")

    def overridden(self, choices: Mapping[str, Any]) -> "Settings":
        """These settings, with those of a user's `choices` that are not None."""
        names = ("gpus", "keep_going", "memory", "profile", "coverage")
        changes = {name: choices[name] for name in names if choices.get(name) is not None}
        if "gpus" in changes:
            real = changes["gpus"] == "real"
            changes |= {"gpus": 1 if real else changes["gpus"], "real": real}
        return replace(self, **changes)


def parse_gpus(value: object) -> int | str:
    """A number of GPUs, or `real`, as a user wrote it."""
    if value == "real":
        return "real"
    if not re.fullmatch(r"[0-9]{1,2}", str(value)) or not 1 <= int(str(value)) <= MAX_GPUS:
        raise SetupError(f"expected a number of GPUs from 1 to {MAX_GPUS}, or `real`, not {value!r}")
    return int(str(value))


def parse_size(value: object) -> int:
    """The bytes in a size such as `8GiB`."""
    found = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?([kmgt]i?)?b?", str(value).strip().lower())
    size = int(float(found[1]) * _UNITS[found[2] or ""]) if found else 0
    if not 0 < size < 2**62:
        raise SetupError(f"expected a size such as 8GiB or 500MB, not {value!r}")
    return size
