"""Making the programs on which CUDA and virtual GPUs differ as short as they can be."""

import re
from collections.abc import Callable, Iterator

from comparison import Difference

Program = list[str]

_VARIABLE = re.compile(r"\bv\d+\b")
_MOST_ROUNDS = 6


def shrink(
    differences: list[Difference], differences_of: Callable[[list[Program]], list[Difference]]
) -> list[Difference]:
    """The same differences, in shorter programs, without repeats.

    Starting the two sides takes seconds, so each round tries the candidates of all programs at once.
    """
    final: dict[tuple[str, ...], Difference] = {}
    shrinking = list(differences)
    for _ in range(_MOST_ROUNDS):
        candidates = [_candidates(difference.cuda["program"]) for difference in shrinking]
        tried = [program for programs in candidates for program in programs]
        found = (
            {_identity(each.kind, each.cuda["program"]): each for each in differences_of(tried)}
            if tried
            else {}
        )
        still_shrinking = []
        for difference, programs in zip(shrinking, candidates, strict=True):
            shorter = (found.get(_identity(difference.kind, program)) for program in programs)
            kept = [each for each in shorter if each and _errors(each) == _errors(difference)]
            if kept:
                still_shrinking.append(min(kept, key=lambda each: len(each.cuda["program"])))
            else:
                final[_identity(difference.kind, difference.cuda["program"])] = difference
        shrinking = still_shrinking
    final |= {_identity(each.kind, each.cuda["program"]): each for each in shrinking}
    return list(final.values())


def _identity(kind: str, program: Program) -> tuple[str, ...]:
    return kind, *program


def _errors(difference: Difference) -> tuple[str | None, ...]:
    """Enough of the two messages to tell that a shorter program still shows the same thing."""
    return tuple(
        re.sub(r"\d+", "", row.get("message", ""))[:40] for row in (difference.cuda, difference.virtual)
    )


def _candidates(program: Program) -> list[Program]:
    return [each for each in _variants(program) if 0 < len(each) < len(program)]


def _variants(program: Program) -> Iterator[Program]:
    for number, line in enumerate(program):
        yield _needed_by(program[: number + 1])
        yield _without(program, number)
        made, used = _made(line), _used(line)
        if made and used:  # let what it read stand for what it made
            later = [re.sub(rf"\b{made}\b", used[0], each) for each in program[number + 1 :]]
            yield program[:number] + later


def _made(line: str) -> str | None:
    found = re.match(r"(v\d+) = ", line)
    return found[1] if found else None


def _used(line: str) -> list[str]:
    return [name for name in _VARIABLE.findall(line) if name != _made(line)]


def _without(program: Program, number: int) -> Program:
    """Without one line, and without those that need it."""
    kept, lost = program[:number], {_made(program[number])}
    for line in program[number + 1 :]:
        if lost.intersection(_used(line)):
            lost.add(_made(line))
        else:
            kept.append(line)
    return kept


def _needed_by(program: Program) -> Program:
    """The last line, what it reads, and the lines that set a mode."""
    kept, needed = [program[-1]], set(_used(program[-1]))
    for line in reversed(program[:-1]):
        if _made(line) in needed or not _VARIABLE.search(line):
            kept.insert(0, line)
            needed.update(_used(line))
    return kept
