"""The cards that a user names, and those that a project describes."""

import re
from collections.abc import Mapping
from typing import Any

from samedevice.config.reading import unknown
from samedevice.errors import SetupError
from samedevice.model import catalogue
from samedevice.model.cards import DEFAULT_LABEL, Card

# By label, each card's table in pyproject.toml, as `values.card_descriptions` gives it.
Descriptions = Mapping[str, Mapping[str, Any]]

KEYS = ("like", "name", "capability", "memory", "multiprocessors", "architectures")


def known(descriptions: Descriptions | None) -> list[Card]:
    """The project's own cards, and then the built-in ones that these do not replace."""
    own = [described(label, description) for label, description in (descriptions or {}).items()]
    taken = {catalogue.plain(card.label) for card in own}
    return [*own, *(card for card in catalogue.BUILT_IN if catalogue.plain(card.label) not in taken)]


def named(name: str, descriptions: Descriptions | None) -> Card | None:
    """The card of that name, or None for the default one."""
    if catalogue.plain(name) == DEFAULT_LABEL:
        return None
    cards = known(descriptions)
    if card := catalogue.find(name, cards):
        return card
    guesses = " or ".join(f"`{label}`" for label in catalogue.nearest(name, cards))
    hint = f"did you mean {guesses}? " if guesses else ""
    raise SetupError(f"unknown card `{name}`; {hint}`samedevice cards` lists them, and says how to add one")


def described(label: str, description: Mapping[str, Any]) -> Card:
    """A project's own card. What it leaves out is as on the card that it is like."""
    if not re.fullmatch(r"\w[\w .+-]{0,39}", label) or catalogue.plain(label) in ("", DEFAULT_LABEL):
        raise SetupError("a card's label is up to 40 letters, digits, spaces and dashes, and not `default`")
    for key in description:
        if key not in KEYS:
            raise SetupError(unknown("key", key, KEYS))
    card = _model_for(description)
    if "capability" in description:
        if card.is_apples:
            raise SetupError("only NVIDIA's cards have a `capability`")
        major, minor = description["capability"]
        card = catalogue.with_capability(card, (major, minor))
    return card._replace(
        label=label,
        name=description.get("name", label),
        memory=description.get("memory", card.memory),
        multiprocessors=description.get("multiprocessors", card.multiprocessors),
        architectures=description.get("architectures"),
    )


def _model_for(description: Mapping[str, Any]) -> Card:
    if "like" in description:
        if card := named(description["like"], None):
            return card
        raise SetupError("`like` needs one of the cards that `samedevice cards` lists")
    if "capability" not in description or "memory" not in description:
        raise SetupError("it needs `like`, or else both `capability` and `memory`")
    no_newer = [card for card in catalogue.NVIDIA if card.capability <= tuple(description["capability"])]
    return no_newer[-1] if no_newer else catalogue.NVIDIA[0]
