"""The one table of options. The commands, pytest and pyproject.toml all take theirs from it.

A notebook has no options of its own: it gets those of pyproject.toml, or of `samedevice run`.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from samedevice.config import values
from samedevice.model.cards import MAX_GPUS


class Surface(enum.Flag):
    """Where a user can give an option."""

    RUN = enum.auto()  # as `--keep-going`
    FIX = enum.auto()
    CHECK = enum.auto()
    PYTEST = enum.auto()  # as `--samedevice-keep-going`
    PYPROJECT = enum.auto()  # as `keep-going`, under `[tool.samedevice]`


class Option(NamedTuple):
    name: str
    surfaces: Surface
    help: str
    read: Callable[[Any], Any] = values.switch
    metavar: str | None = None  # what the help calls its value
    repeatable: bool = False
    default: object = None  # that of a setting is in `Settings`, so that None can mean "not given"

    @property
    def key(self) -> str:
        """Its name in Python: in `Settings`, and among parsed arguments."""
        return self.name.replace("-", "_")

    @property
    def is_switch(self) -> bool:
        return self.read is values.switch


_ANY_RUN = Surface.RUN | Surface.PYTEST | Surface.PYPROJECT
_ANY_VERDICT = Surface.RUN | Surface.CHECK | Surface.PYTEST

OPTIONS = (
    Option("gpus", _ANY_RUN | Surface.FIX, f"1 to {MAX_GPUS}, or `real` (default: 1)", values.gpu_count, "N"),
    Option(
        "card",
        _ANY_RUN | Surface.FIX,
        "the card, such as T4 or mps (see `samedevice cards`)",
        values.card_names,
        "NAME,...",
    ),
    Option("keep-going", _ANY_RUN, "carry on after a finding, to find them all"),
    Option("memory", _ANY_RUN, "each GPU's memory, such as 8GiB", values.size, "SIZE"),
    Option("profile", _ANY_RUN, "show copies, waits and peak memory by line"),
    Option("coverage", _ANY_RUN, "list the lines that never met a GPU tensor"),
    Option("lift", _ANY_RUN | Surface.FIX, "put on a GPU whatever test code gives to the project"),
    Option(
        "lift-packages",
        _ANY_RUN | Surface.FIX,
        "the project's packages, if they are not found",
        values.package_names,
        "NAME,...",
    ),
    Option(
        "quick",
        Surface.RUN | Surface.FIX | Surface.PYPROJECT,
        "take a full-size job to its end in seconds",
    ),
    Option(
        "supply",
        _ANY_RUN | Surface.FIX,
        "count flash-attn or xformers as installed",
        values.supplied_libraries,
        "NAME,...",
    ),
    Option("require-gpu", _ANY_RUN, "end with status 4 if nothing touched a GPU"),
    Option("quiet", _ANY_RUN, "leave out the closing line"),
    Option("write", Surface.FIX, "change the files, as well as printing the diff"),
    Option("allow-writes", Surface.RUN | Surface.FIX, "let a trial or a quick run change your files"),
    Option(
        "max-runs",
        Surface.FIX,
        "try nothing new after N runs (default: 40)",
        values.run_count,
        "N",
        default=40,
    ),
    Option(
        "report",
        _ANY_VERDICT | Surface.FIX,
        "also write a report; its ending is its format",
        values.path,
        "FILE",
        repeatable=True,
    ),
    Option(
        "baseline",
        _ANY_VERDICT | Surface.PYPROJECT,
        "known findings (default: samedevice-baseline.json)",
        values.path,
        "FILE",
    ),
    Option("update-baseline", _ANY_VERDICT, "accept what is found, by adding it to the baseline"),
    Option("cards", Surface.PYPROJECT, "the project's own cards", values.card_descriptions),
    Option("ignore", Surface.PYPROJECT, "the codes to accept everywhere", values.codes),
    Option("exclude", Surface.PYPROJECT, "the files whose findings are accepted", values.patterns),
)


def offered_by(surface: Surface) -> list[Option]:
    return [option for option in OPTIONS if surface in option.surfaces]
