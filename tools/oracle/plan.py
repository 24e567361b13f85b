"""Which probes a worker is to run."""

import dataclasses
import json
import random
import re
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Plan:
    only: str = ""  # a regular expression for subjects
    share: float = 1.0  # of the operators, modules and collectives
    seed: int = 0  # chooses that share, and the fuzzer's programs
    programs: int = 0  # how many the fuzzer writes
    gpus: int = 2
    given: list[list[str]] = field(default_factory=list)  # programs to run in place of all else
    done: list[str] = field(default_factory=list)  # subjects whose outcomes are known

    def wants(self, subject: str) -> bool:
        return subject not in self.done and bool(re.search(self.only, subject))

    def lot_of(self, subject: str) -> float:
        """A number below 1 that is the same on every machine, for choosing and ordering subjects."""
        return random.Random(f"{self.seed} {subject}").random()

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(dataclasses.asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "Plan":
        return cls(**json.loads(path.read_text()))
