"""`samedevice cards`."""

import sys
from collections.abc import Sequence

from samedevice import reports
from samedevice.cli.parser import Parser
from samedevice.config import card_choice
from samedevice.config.project import Project
from samedevice.model import cards, catalogue
from samedevice.model.cards import Card
from samedevice.model.report import ExitStatus
from samedevice.reports import phrases
from samedevice.reports.escaping import visible
from samedevice.reports.finding_lines import columns

_HEADINGS = ("CARD", "NAME", "ARCHITECTURE", "CAPABILITY", "MEMORY", "MULTIPROCESSORS")
_ADVICE = """
Choose one with `--card T4`, or several with `--card T4,A100,mps`. To add one, put this in pyproject.toml:

    [tool.samedevice.cards.RTX-2080-Ti]
    capability = "7.5"
    memory = "11GiB"
"""


def main(arguments: Sequence[str]) -> int:
    parser = Parser(prog="samedevice cards", description="List the cards that `--card` takes.")
    parser.parse_args(arguments)
    known = card_choice.known(Project.load().table.values.get("cards"))
    built_in_first = sorted(known, key=lambda card: card not in catalogue.BUILT_IN)
    table = columns([_HEADINGS, *map(_row, built_in_first)])
    reports.emit("".join(f"{visible(line)}\n" for line in table) + _ADVICE, sys.stdout)
    return ExitStatus.OK


def _row(card: Card) -> tuple[str, ...]:
    capability = "" if card.is_apples else cards.version(card.capability)
    size = phrases.size(card.memory)
    return card.label, card.name, cards.architecture_of(card), capability, size, str(card.multiprocessors)
