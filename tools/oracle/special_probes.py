"""Probes of what PyTorch's samples leave out: rare kinds of tensor, great sizes, and CUDA's own options.

They are written in `special_probes.txt`.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import programs
from calls import Probe

_CHOICE = re.compile(r"<<(.*?)>>")


def _expanded(text: str) -> Iterator[str]:
    """The text with each combination of its choices. Equal choices are made alike."""
    choices = list(dict.fromkeys(_CHOICE.findall(text)))
    for picked in itertools.product(*(choice.split("|") for choice in choices)):
        by_choice = dict(zip(choices, picked, strict=True))
        yield _CHOICE.sub(lambda found, by_choice=by_choice: by_choice[found[1]].strip(), text)


def _probes(section: str) -> Iterator[Probe]:
    for paragraph in section.strip().split("\n\n"):
        for text in _expanded(paragraph):
            yield programs.as_probe([line for line in text.splitlines() if line and line[0] != "#"])


def subjects() -> dict[str, Callable[[], Iterator[Probe]]]:
    _, *parts = re.split(r"^== (.*)\n", Path(__file__).with_suffix(".txt").read_text(), flags=re.MULTILINE)
    return {
        f"special/{name}": functools.partial(_probes, section)
        for name, section in zip(parts[::2], parts[1::2], strict=True)
    }
