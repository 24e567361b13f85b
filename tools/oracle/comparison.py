"""Comparing CUDA's outcomes with those of virtual GPUs."""

import collections
from dataclasses import dataclass, field
from typing import NamedTuple

from recording import Record, Table

FALSE_ALARM, MISS, LIMIT = "false alarm", "miss", "limit"
_OF_RESULTS = ("device", "dtype", "shape", "strides", "aliasing", "grad_fn")
_GRAVE = (FALSE_ALARM, MISS, "device", "dtype", "shape")


class Difference(NamedTuple):
    kind: str  # an aspect of the outcome, or for the verdict `FALSE_ALARM`, `MISS` or `LIMIT`
    cuda: Record
    virtual: Record

    @property
    def is_grave(self) -> bool:
        return self.kind in _GRAVE

    def told(self) -> tuple[str, str]:
        """What each side gave. Of many results, that is the first which differs."""
        if self.kind not in _OF_RESULTS:
            return _brief(self.cuda), _brief(self.virtual)
        expected, actual = self.cuda[self.kind], self.virtual[self.kind]
        if len(expected) != len(actual):
            return f"{len(expected)} results", f"{len(actual)} results"
        first = next(number for number, each in enumerate(expected) if each != actual[number])
        return f"result {first}: {expected[first]}", f"result {first}: {actual[first]}"

    def __str__(self) -> str:
        expected, actual = self.told()
        what = "".join(f"\n    {line}" for line in self.cuda.get("program", [self.cuda["call"][:150]]))
        return f"{self.kind}: {self.cuda['key']}{what}\n  CUDA: {expected}\n  here: {actual}"


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)
    # By suite, then by aspect: whether each probe agreed.
    tallies: dict[str, dict[str, list[bool]]] = field(default_factory=dict)

    def totals(self) -> dict[str, dict[str, str]]:
        everything = collections.defaultdict(list)
        for suite, aspects in self.tallies.items():
            for aspect, agreed in aspects.items():
                everything[aspect] += agreed if suite not in ("fuzz", "listed") else []
        return {
            suite: {aspect: f"{sum(agreed)}/{len(agreed)}" for aspect, agreed in aspects.items() if agreed}
            for suite, aspects in [*sorted(self.tallies.items()), ("all but fuzz and listed", everything)]
            if any(aspects.values())
        }


def compare(expected: Table, actual: Table) -> Comparison:
    """Probes that only one side has run are left out, and so are those that CUDA's side cannot answer."""
    listed = {key: _as_listed(row) for key, row in actual.items() if "listed" in row}
    comparison = Comparison()
    for key, cuda in sorted((expected | listed).items()):
        if key not in actual or cuda.get("outcome", "unknown") == "unknown":
            continue
        tally = comparison.tallies.setdefault(suite_of(cuda), collections.defaultdict(list))
        for aspect, kind in agreement(cuda, actual[key]).items():
            tally[aspect].append(kind is None)
            if kind:
                comparison.differences.append(Difference(kind, cuda, actual[key]))
    return comparison


def suite_of(row: Record) -> str:
    return row["op"].partition("/")[0] if "/" in row["op"] else "forward"


def _as_listed(row: Record) -> Record:
    """The outcome that PyTorch's own tests demand of a GPU."""
    kept = {name: row[name] for name in ("key", "op", "probe", "call", "listed")}
    return kept | {"outcome": row["listed"], "why": f"listed as: {row['listed']}"}


def agreement(cuda: Record, virtual: Record) -> dict[str, str | None]:
    """For each aspect that can be compared, the kind of difference, or None."""
    if cuda["outcome"] == "undefined":
        return {"unchecked access": None if virtual["outcome"] == "raises" else "unchecked access"}
    if virtual.get("error") == "CannotSimulate":
        return {"verdict": LIMIT}
    if cuda["outcome"] != virtual["outcome"]:
        return {"verdict": MISS if virtual["outcome"] == "ok" else FALSE_ALARM}
    if "listed" in cuda:
        return {"verdict": None}
    if cuda["outcome"] == "ok":
        return {"verdict": None} | {
            aspect: None if cuda[aspect] == virtual[aspect] else aspect
            for aspect in _comparable(cuda, virtual)
        }
    if cuda.get("line") != virtual.get("line"):
        return {"verdict": FALSE_ALARM if virtual["line"] < cuda["line"] else MISS}
    is_same = (cuda["error"], cuda["message"]) == (virtual["error"], virtual["message"])
    return {"verdict": None, "message": None if is_same else "message"}


def _comparable(cuda: Record, virtual: Record) -> tuple[str, ...]:
    if cuda["shape"] == virtual["shape"]:
        return _OF_RESULTS
    if not cuda.get("read_garbage"):
        return "device", "dtype", "shape"
    # The sizes, and even the number of results, may depend on values that the stub never computed.
    return ("device", "dtype") if len(cuda["shape"]) == len(virtual["shape"]) else ()


def _brief(row: Record) -> str:
    if row.get("why") or row["outcome"] == "ok":
        return row.get("why", "ok")
    line = f"line {row['line'] + 1}: " if "line" in row else ""
    return f"{line}{row['error']}: {row['message']}"[:250]
