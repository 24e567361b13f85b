"""What a quick run left out. Its processes record that in one section of the report."""

from dataclasses import dataclass, field

from samedevice.model import codec
from samedevice.model.places import Place
from samedevice.model.report import Report

SECTION = "quick"  # of `Shortening`s. It is there, perhaps with only an empty one, whenever a run is quick.
FAILURES_SECTION = "quick-failures"  # of `Limit`s, which count only if the program ends by failing

EVERY_ROUND_COMMENT = "# samedevice: every-round"


@dataclass
class ShortenedLoop:
    """One loop of the source. The counts are of all the times that it was shortened."""

    place: Place
    rounds_run: int = 0
    rounds_skipped: int = 0
    was_ended: bool = False  # no end was in sight, so it was left when its rounds did nothing new
    unbooked_bytes: int = 0  # what the skipped rounds would have added to a GPU, at the rate of the others


@dataclass
class Peak:
    """The most that was allocated on one GPU."""

    index: int
    peak_bytes: int
    capacity_bytes: int
    device_type: str = "cuda"


@dataclass
class Shortening:
    """The `quick` field of the JSON report, or one process's part of it."""

    loops: list[ShortenedLoop] = field(default_factory=list)
    placeholders: int = 0  # the calls whose results were not computed
    gpus: list[Peak] = field(default_factory=list)

    @property
    def highest(self) -> Peak | None:
        return max(self.gpus, key=lambda gpu: gpu.peak_bytes, default=None)


def of(report: Report) -> Shortening | None:
    """That of all the run's processes together, if it was quick.

    Ranks do the same work side by side, so each figure is the highest of any process.
    """
    if SECTION not in report.sections:
        return None
    parts = [codec.decode(Shortening, entry) for entry in report.sections[SECTION]]
    all_loops = sorted((loop for part in parts for loop in part.loops), key=lambda loop: loop.rounds_run)
    loops = {(not loop.place.user, loop.place.file, loop.place.line): loop for loop in all_loops}
    all_gpus = sorted((gpu for part in parts for gpu in part.gpus), key=lambda gpu: gpu.peak_bytes)
    gpus = {gpu.index: gpu for gpu in all_gpus}
    return Shortening(
        [loops[place] for place in sorted(loops)],
        max(part.placeholders for part in parts),
        [gpus[index] for index in sorted(gpus)],
    )
