"""What a quick run has left out in this process, for the report."""

import os
from dataclasses import dataclass

from samedevice.model import codec, shortening
from samedevice.model.places import Place
from samedevice.model.shortening import ShortenedLoop
from samedevice.runtime.journal import journal


@dataclass
class Site:
    """One loop of the source, over all the times that it has run."""

    starts: int = 0
    runs: int = 0  # only those in which it did a model's work
    operators_spent: int = 0  # on rounds that were run only because they build something
    is_endless: bool = False  # its iterator was drawn from for a while, and did not end
    shortened: ShortenedLoop | None = None

    def shortened_at(self, place: Place) -> ShortenedLoop:
        if not self.shortened:
            self.shortened = ShortenedLoop(place)
            _write([self.shortened])  # now too, in case the process is killed
        return self.shortened


_sites: dict[str, Site] = {}


def install() -> None:
    journal.before_report.add(lambda: _write(shortened_loops()))
    os.register_at_fork(after_in_child=_sites.clear)  # a loader's worker has shortened nothing


def site(name: str) -> Site:
    return _sites.get(name) or _sites.setdefault(name, Site())


def shortened_loops() -> list[ShortenedLoop]:
    return [each.shortened for each in list(_sites.values()) if each.shortened]


def _write(loops: list[ShortenedLoop]) -> None:
    if loops:
        journal.record_section(shortening.SECTION, codec.encode(shortening.Shortening(loops)))
