"""What the supervisor is told, and what it leaves for its owner. Both pass through the scratch folder."""

import json
import os
from typing import NamedTuple


class Plan(NamedTuple):
    """Every path is a real one, without links."""

    folder: str  # holds the copies
    memory_folder: str | None  # holds those of /dev/shm, which must stay in memory
    run_folder: str  # really written, as the caches are
    caches: list[str]

    @property
    def scratch(self) -> list[str]:
        return [self.folder, self.memory_folder] if self.memory_folder else [self.folder]

    @property
    def writable(self) -> list[str]:
        """Every folder in which a write may really happen."""
        return [*self.scratch, self.run_folder, *self.caches]


class Refusal(NamedTuple):
    """A write that could not be redirected."""

    path: str
    reason: str  # completes "since"


def save(plan: Plan) -> None:
    with open(os.path.join(plan.folder, "plan"), "w", encoding="ascii") as file:
        json.dump(plan, file)
    for name in ("refusals", "failure", "program"):  # made now, while the disk has room
        open(os.path.join(plan.folder, name), "x").close()


def load(folder: str) -> Plan:
    with open(os.path.join(folder, "plan"), encoding="ascii") as file:
        return Plan(*json.load(file))


def record_refusal(folder: str, refusal: Refusal) -> None:
    _append(folder, "refusals", refusal)


def refusals(folder: str) -> list[Refusal]:
    return [Refusal(*entry) for entry in _entries(folder, "refusals")]


def record_program(folder: str, process: int) -> None:
    _append(folder, "program", [str(process)])


def program(folder: str) -> int | None:
    """The id of the process that runs the command, once there is one."""
    return next((int(process) for (process,) in _entries(folder, "program")), None)


def record_failure(folder: str, message: str) -> None:
    """Say why the command could not be run to its end."""
    _append(folder, "failure", [message])


def failure(folder: str) -> str | None:
    return next((message for (message,) in _entries(folder, "failure")), None)


def _append(folder: str, name: str, entry: object) -> None:
    with open(os.path.join(folder, name), "a", encoding="ascii") as file:
        file.write(json.dumps(entry) + "\n")


def _entries(folder: str, name: str) -> list[list[str]]:
    with open(os.path.join(folder, name), encoding="ascii") as file:
        return [json.loads(line) for line in file]


def unavailable(cause: str) -> str:
    """The message for a machine that cannot have a scratch file system."""
    return (
        f"the program's writes cannot be held back here, since {cause}. "
        "With --allow-writes it runs on your real files"
    )
