"""Recording a table of outcomes, and comparing two."""

import collections
import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Record = dict[str, Any]
Table = dict[str, Record]

_WORKER = Path(__file__).with_name("worker.py")


def _records(journal: Path) -> list[Record]:
    return [json.loads(line) for line in journal.read_text().splitlines()]


def record(launcher: Sequence[str], journal: Path, pattern: str) -> Table:
    """Run the probes that `journal` lacks. A new worker resumes after the probe that killed the last."""
    journal.touch()
    seen = len(_records(journal))
    while status := subprocess.call([*launcher, str(_WORKER), str(journal), pattern]):
        records = _records(journal)
        if records and records[-1].keys() == {"key"} and status in (1, 3):
            break  # every probe ran, and samedevice's status is about what they met
        if len(records) == seen:
            sys.exit("the worker made no progress")
        last, seen = records[-1], len(records)
        print(f"the worker ended with {status} at {last['key'] or last['op']}", file=sys.stderr)
        if last["outcome"] == "started":
            with open(journal, "a") as log:
                log.write(json.dumps(_after_death(last, status)) + "\n")
            seen += 1
    return {row["key"]: row for row in _records(journal) if "probe" in row}


def _after_death(started: Record, status: int) -> Record:
    if started["key"] is None:  # died while choosing samples: give up the subject
        return {"key": started["op"], "outcome": "unknown"}
    if started["stub"] and status == 128 + signal.SIGSEGV:
        return {**started, "outcome": "undefined", "why": "host code follows a device pointer"}
    return {
        **started,
        "outcome": "unknown",
        "why": "timed out" if status == -signal.SIGALRM else f"crashed ({status})",
    }


def _brief(row: Record) -> str:
    if row["outcome"] == "ok":
        return f"ok {','.join(row['devices'])} {','.join(row['dtypes'])}"[:200]
    return (row.get("why") or f"{row['error']}: {row['message']}")[:200]


def _agreement(want: Record, got: Record) -> dict[str, bool]:
    if want["outcome"] == "undefined":
        return {"unchecked access refused": got["outcome"] == "raises"}
    if want["outcome"] != got["outcome"]:
        return {"verdict": False}
    if want["outcome"] == "ok":
        return {
            "verdict": True,
            "device": want["devices"] == got["devices"],
            "dtype": want["dtypes"] == got["dtypes"],
        }
    return {"verdict": True, "message": (want["error"], want["message"]) == (got["error"], got["message"])}


def compare(expected: Table, actual: Table) -> bool:
    """Print the differences and the agreement of each suite. True if no verdict or device differs."""
    tallies: dict[str, dict[str, list[bool]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for key in sorted(expected.keys() & actual.keys()):
        want, got = expected[key], actual[key]
        if want["outcome"] == "unknown":
            continue
        for aspect, same in _agreement(want, got).items():
            tallies[want["op"].rpartition("/")[0] or "forward"][aspect].append(same)
            if not same:
                print(
                    f"{aspect}: {key} ({want['call'][:100]})\n  CUDA: {_brief(want)}\n  here: {_brief(got)}"
                )
    for suite, aspects in tallies.items():
        print(
            f"{suite}:",
            ", ".join(f"{aspect} {sum(same)}/{len(same)}" for aspect, same in sorted(aspects.items())),
        )
    return bool(tallies) and all(all(tally["verdict"] + tally["device"]) for tally in tallies.values())
