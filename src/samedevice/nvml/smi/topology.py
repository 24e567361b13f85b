"""`nvidia-smi topo -m`. The cards share one PCIe switch, and have no NVLink."""

import itertools

from samedevice.nvml import machine
from samedevice.nvml.machine import Gpu

_LEGEND = (
    "  X    = Self",
    "  PIX  = Connection traversing at most a single PCIe bridge",
)


def lines(gpus: list[Gpu]) -> list[str]:
    names = [f"GPU{gpu.index}" for gpu in gpus]
    processors = _as_ranges(machine.nearby_processors())
    rows = [
        "\t".join([name, *(" X " if other == name else "PIX" for other in names), processors, "0", "", "N/A"])
        for name in names
    ]
    titles = "\t".join(["", *names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])
    return [titles, *rows, "", "Legend:", "", *_LEGEND]


def _as_ranges(numbers: list[int]) -> str:
    """Such as `0-3,8`."""
    ranges = []
    for _, group in itertools.groupby(enumerate(numbers), key=lambda entry: entry[1] - entry[0]):
        first, *rest = (number for _, number in group)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(ranges)
