"""What every process of a run needs to know."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from samedevice.errors import SetupError
from samedevice.model.cards import MAX_GPUS, Card

if TYPE_CHECKING:
    from samedevice.model.report import Report

REAL_GPUS = "real"  # what users give in place of a number of GPUs


@dataclass(frozen=True)
class Settings:
    """An option of `options.py` fills the field that has its name."""

    gpus: int = 1
    real: bool = False  # use the machine's own GPUs, and simulate nothing
    card: list[str] | None = None  # as the user named them; a process is only ever given one
    cards: dict[str, dict[str, Any]] | None = None  # those that the project describes, by their labels
    keep_going: bool = False
    memory: int | None = None  # bytes on each GPU, if not the card's own
    profile: bool = False
    coverage: bool = False
    lift: bool = False
    lift_packages: list[str] | None = None  # the project's, unless they are to be found
    quick: bool = False
    supply: list[str] | None = None  # libraries that count as installed, such as `flash-attn==2.6.3`
    require_gpu: bool = False
    quiet: bool = False
    # Where test runners, which judge each test as it ends, find the findings that the project accepts.
    project_root: str | None = None
    baseline_file: str | None = None
    updating_baseline: bool = False

    def __post_init__(self) -> None:
        if type(self.gpus) is not int or not 1 <= self.gpus <= MAX_GPUS:
            raise SetupError(f"the number of GPUs must be from 1 to {MAX_GPUS}, not {self.gpus!r}")
        if self.lift and self.real:
            raise SetupError("lifting needs virtual GPUs, so it cannot be combined with `real`")
        if self.quick and self.real:
            raise SetupError("a quick run needs virtual GPUs, so it cannot be combined with `real`")
        if self.card and self.real:
            raise SetupError("a card is chosen for virtual GPUs, so it cannot be combined with `real`")
        if self.quick and self.lift:
            raise SetupError(
                "lifted tests need their real values, so lifting cannot be combined with --quick"
            )

    def overridden(self, choices: Mapping[str, Any]) -> "Settings":
        """These settings, with those of a user's `choices` that are settings and are not None."""
        names = [field.name for field in fields(self)]
        changes = {name: choices[name] for name in names if choices.get(name) is not None}
        if changes.get("gpus") == REAL_GPUS:
            changes |= {"gpus": 1, "real": True}
        elif "gpus" in changes:
            changes["real"] = False
        # What is asked for now overrides an earlier choice that it cannot be combined with.
        if changes.get("real") or changes.get("lift"):
            changes.setdefault("quick", False)
        if changes.get("quick"):
            changes.setdefault("lift", False)
        if changes.get("real"):
            changes.setdefault("card", None)
        if changes.get("card"):
            changes.setdefault("real", False)
        return replace(self, **changes)

    def is_quiet_about(self, report: "Report") -> bool:
        """Whether to leave out the closing line. It stays if nothing else would explain a status of 4."""
        return self.quiet and not (self.require_gpu and not report.device_ops)

    def for_each_card(self) -> "list[Settings]":
        """These settings with one card each. Raises `SetupError` for a name that is not known."""
        by_card = {self._card_named(name): replace(self, card=[name]) for name in self.card or ()}
        return list(by_card.values()) or [self]

    @functools.cached_property
    def chosen_card(self) -> Card | None:
        """None if the run offers each framework its default."""
        return self._card_named(self.card[0]) if self.card else None

    def card_or(self, default: Card) -> Card:
        """The card that this run offers to a framework with that default."""
        card = self.chosen_card or default
        return card._replace(memory=self.memory or card.memory)

    @property
    def has_cuda(self) -> bool:
        """Whether the run has virtual GPUs of NVIDIA's."""
        return not (self.real or (self.chosen_card and self.chosen_card.is_apples))

    def _card_named(self, name: str) -> Card | None:
        from samedevice.config import card_choice  # most runs choose none

        return card_choice.named(name, self.cards)
