"""The optional parts of a report, merged from the entries that its processes wrote."""

import itertools
from dataclasses import dataclass

from samedevice.model.devices import Device
from samedevice.model.report import LINE_COSTS, Report
from samedevice.reports import paths, phrases


@dataclass
class Coverage:
    """By file, the lines that handled a tensor, and those of them that did and did not meet a GPU's."""

    tensor_lines: dict[str, list[int]]
    gpu_lines: dict[str, list[int]]
    cpu_only_lines: dict[str, list[int]]

    @property
    def sentence(self) -> str:
        total, missed = (sum(map(len, lines.values())) for lines in (self.tensor_lines, self.cpu_only_lines))
        if not total:
            return "no line of your code handled a tensor"
        return f"{total - missed:,} of the {total:,} lines that handled tensors met a GPU tensor"


@dataclass
class LineCost:
    """What one line of the user's code copied, and how often it waited for a GPU."""

    file: str
    line: int
    function: str
    source: str | None
    to_gpu_bytes: int = 0
    to_cpu_bytes: int = 0
    between_gpus_bytes: int = 0
    waits: int = 0

    @property
    def copied_bytes(self) -> int:
        return self.to_gpu_bytes + self.to_cpu_bytes + self.between_gpus_bytes


@dataclass
class GpuMemory:
    """One GPU's memory over the run."""

    index: int
    peak_bytes: int
    timeline: list[list[int]]  # pairs: operators run so far, bytes allocated
    device_type: str

    @property
    def device(self) -> Device:
        return Device(self.device_type, self.index)


@dataclass
class Profile:
    """What `--profile` measured."""

    lines: list[LineCost]  # most bytes copied first
    gpus: list[GpuMemory]


def coverage(report: Report) -> Coverage | None:
    """The coverage of all the run's processes together, if it was asked for."""
    if "coverage" not in report.sections:
        return None

    def union(*keys: str) -> dict[str, list[int]]:
        merged: dict[str, set[int]] = {}
        for entry, key in itertools.product(report.sections["coverage"], keys):
            for file, lines in entry[key].items():
                merged.setdefault(file, set()).update(lines)
        return {file: sorted(merged[file]) for file in sorted(merged) if merged[file]}

    handled, on_gpu = union("tensor_lines", "gpu_lines"), union("gpu_lines")
    missed = {file: sorted({*lines} - {*on_gpu.get(file, ())}) for file, lines in handled.items()}
    return Coverage(handled, on_gpu, {file: lines for file, lines in missed.items() if lines})


def line_ranges(lines: list[int]) -> str:
    """Sorted line numbers as `3, 7-9`."""
    groups = itertools.groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    runs = [[line for _, line in group] for _, group in groups]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def profile(report: Report) -> Profile | None:
    """The profile of all the run's processes together, if it was asked for.

    Lines add up. Processes share no clock, so a GPU shows the one process that used most of it.
    """
    if "profile" not in report.sections:
        return None
    lines: dict[tuple[str, int], LineCost] = {}
    gpus: dict[int, GpuMemory] = {}
    for entry in report.sections["profile"]:
        for row in entry["lines"]:
            empty = LineCost(row["file"], row["line"], row["function"], row["source"])
            total = lines.setdefault((empty.file, empty.line), empty)
            for cost in LINE_COSTS:
                setattr(total, cost, getattr(total, cost) + row[cost])
        for gpu in entry["gpus"]:
            memory = GpuMemory(
                gpu["index"], gpu["peak_bytes"], gpu["timeline"], gpu.get("device_type", "cuda")
            )
            if memory.index not in gpus or memory.peak_bytes > gpus[memory.index].peak_bytes:
                gpus[memory.index] = memory
    ordered = sorted(lines.values(), key=lambda cost: (-cost.copied_bytes, -cost.waits, cost.file, cost.line))
    return Profile(ordered, [gpus[index] for index in sorted(gpus)])


def cost_table(lines: list[LineCost]) -> list[tuple[str, ...]]:
    """A row of headings, then one row for each line."""

    def row(cost: LineCost) -> tuple[str, ...]:
        copies = (cost.to_gpu_bytes, cost.to_cpu_bytes, cost.between_gpus_bytes)
        return (
            *(phrases.size(count) if count else "-" for count in copies),
            f"{cost.waits:,}" if cost.waits else "-",
            f"{paths.file_name(cost.file)}:{cost.line}",
            phrases.shortened(cost.source or "", 80),
        )

    return [("to GPU", "to CPU", "GPU to GPU", "waits", "line", "source"), *map(row, lines)]
