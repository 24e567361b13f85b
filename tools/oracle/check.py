"""Compare samedevice with the installed torch's own CUDA code, probe by probe. See docs/fidelity.md."""

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import recording
import shrinking
from comparison import Comparison, Difference, compare
from plan import Plan
from recording import Side, Table

_REAL_MINUTES = 7.5
_SHARE_FOR_PROBES = 0.8  # of the time. The rest is for shrinking.
_MOST_SHRUNK = 300
_DESCRIBE_CARD = """
import json, torch
print(json.dumps({
    "card": torch.cuda.get_device_name(), "capability": torch.cuda.get_device_capability(),
    "gpus": torch.cuda.device_count(), "torch": torch.__version__, "cudnn": torch.backends.cudnn.version(),
}))
"""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", metavar="REGEX", default="", help="subjects to probe, such as `^module/` or `^fuzz/`")
    add(
        "--share",
        type=float,
        default=1.0,
        help="probe only this share of the operators, modules and collectives",
    )
    add("--programs", type=int, default=2000, metavar="N", help="how many programs the fuzzer writes")
    add("--seed", type=int, default=0, help="chooses the share and the programs")
    add("--card", default="default", help="the NVIDIA card that both sides are to be, such as T4")
    add("--table", type=Path, metavar="FILE", help="keep CUDA's outcomes here, and reuse them")
    add("--recorded", action="store_true", help="ask only the table, which needs no CUDA wheel")
    add("--real", action="store_true", help="ask this machine's GPU rather than the stub")
    add("--minutes", type=float, help=f"stop by then (default: {_REAL_MINUTES} with --real)")
    add("--out", type=Path, metavar="FILE", help="write the differences here (with --real: differences.json)")
    add("--replay", type=Path, metavar="FILE", help="run only the programs in a file of differences")
    add("--no-shrinking", action="store_true", help="show programs as they were written")
    add("--jobs", type=int, default=max(len(os.sched_getaffinity(0)) // 2, 1), help="processes for each side")
    options = parser.parse_args()
    if options.recorded and not (options.table and options.table.exists()):
        parser.error("--recorded needs a --table that exists")
    if options.real:
        options.minutes = options.minutes or _REAL_MINUTES
        options.out = options.out or Path("differences.json")
    return options


@dataclass(frozen=True)
class Sides:
    cuda: Side
    virtual: Side

    def record(self, plan: Plan, known: Table, jobs: int, deadline: float | None) -> tuple[Table, Table]:
        """The outcomes on both sides, which run at the same time. CUDA's is asked only what is not known."""
        rest = dataclasses.replace(plan, done=[key for key, row in known.items() if "probe" not in row])
        with ThreadPoolExecutor() as pool:
            expected = pool.submit(recording.record, self.cuda, rest, jobs, deadline)
            actual = pool.submit(recording.record, self.virtual, plan, jobs, deadline)
            return known | expected.result(), actual.result()


def describe_card(side: Side) -> dict[str, object]:
    answer = subprocess.run([*side.launcher, "-c", _DESCRIBE_CARD], capture_output=True, text=True)
    if answer.returncode:
        sys.exit(f"torch cannot use a GPU here: {answer.stderr.strip().splitlines()[-1]}")
    return json.loads(answer.stdout)


def shrunk(comparison: Comparison, sides: Sides, plan: Plan, deadline: float | None) -> list[Difference]:
    """The differences, with short programs for those that matter to a verdict."""

    def differences_of(programs: list[list[str]]) -> list[Difference]:
        return compare(*sides.record(Plan(gpus=plan.gpus, given=programs), {}, 1, deadline)).differences

    in_programs = [each for each in comparison.differences if "program" in each.cuda]
    worst_first = sorted(in_programs, key=lambda each: not each.is_grave)
    chosen = [each for each in worst_first if each.is_grave or each.kind == "strides"][:_MOST_SHRUNK]
    others = [each for each in comparison.differences if not any(each is one for one in chosen)]
    return shrinking.shrink(chosen, differences_of) + others


def write(
    path: Path, about: dict[str, object], comparison: Comparison, differences: list[Difference]
) -> None:
    rows = [difference._asdict() for difference in differences]
    path.write_text(json.dumps(about | {"totals": comparison.totals(), "differences": rows}, indent=1) + "\n")
    print(f"{len(rows)} differences are in {path}")


def main() -> int:
    options, started = parse_options(), time.monotonic()
    seconds = options.minutes and options.minutes * 60
    cuda = recording.real_card() if options.real else recording.oracle(options.card)
    card = describe_card(cuda) if options.real else {"gpus": 2}
    plan = Plan(options.only, options.share, options.seed, options.programs, min(card["gpus"], 2))
    if options.replay:
        rows = [row["cuda"] for row in json.loads(options.replay.read_text())["differences"]]
        plan = Plan(gpus=plan.gpus, given=[row["program"] for row in rows if "program" in row] or [["pass"]])
    sides = Sides(cuda, recording.virtual_gpus(plan.gpus, options.card))
    known = recording.load(options.table) if options.table and options.table.exists() else {}

    deadline = seconds and started + seconds * _SHARE_FOR_PROBES
    if options.recorded:
        expected, actual = known, recording.record(sides.virtual, plan, options.jobs, deadline)
    else:
        expected, actual = sides.record(plan, known, options.jobs, deadline)
        if options.table:
            recording.save(expected, options.table)
    is_complete = not recording.stop.is_set() and not (deadline and time.monotonic() > deadline)
    if not is_complete:
        print("stopped early: only the probes that both sides have run are compared")
    comparison = compare(expected, actual)
    differences = comparison.differences
    if not (options.recorded or options.no_shrinking):
        differences = shrunk(comparison, sides, plan, seconds and started + seconds)

    if options.out:
        write(options.out, card | {"seed": options.seed, "complete": is_complete}, comparison, differences)
    else:
        print(*differences, sep="\n")
    for suite, aspects in comparison.totals().items():
        print(f"{suite}:", ", ".join(f"{aspect} {figure}" for aspect, figure in aspects.items()))
    return 0 if comparison.tallies and not any(each.is_grave for each in differences) else 1


if __name__ == "__main__":
    for interruption in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interruption, lambda *_: recording.stop.set())
    try:
        sys.exit(main())
    except recording.NoProgress as error:
        sys.exit(str(error))
