"""The refusals that other cards would not make, and which cards those are."""

from collections import deque
from collections.abc import Callable

from samedevice.config import card_choice
from samedevice.model.cards import Card
from samedevice.pytorch import gpu
from samedevice.runtime.membership import membership

# The first line of each recent error, and the cards on which its call passes.
_recent: deque[tuple[str, list[Card]]] = deque(maxlen=16)


def other_cards(passes: Callable[[Card], bool] = lambda _card: True) -> list[Card]:
    """Those of NVIDIA's cards, the project's own included, that pass a test. The run's card is left out."""
    known = sorted(card_choice.known(membership.settings.cards), key=lambda card: card.capability)
    return [card for card in known if not card.is_apples and card.label != gpu.card().label and passes(card)]


def note(message: str, passes: Callable[[], bool]) -> None:
    """Remember on which cards a call that is being refused would pass. `passes` asks `gpu` for the card."""

    def passes_on(card: Card) -> bool:
        with gpu.pretending_to_be(card):
            return passes()

    _recent.appendleft((message.partition("\n")[0], other_cards(passes_on)))


def behind(message: str) -> list[Card] | None:
    """The cards that would not raise an error, or None if no rule has noted it."""
    return next((cards for first_line, cards in tuple(_recent) if first_line in message), None)
