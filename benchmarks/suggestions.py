"""How many of the repairs that `samedevice run` suggests, untried, pass the proof of `samedevice fix`.

    python benchmarks/suggestions.py FOLDER...

Each folder holds cases: folders with a `bug.py`, and a `case.json` whose `gpus` says how many it needs.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NONE_SHOWN, PROVED, NOT_PROVED = "none shown", "proved", "not proved"


def samedevice(folder: str, *words: str) -> str:
    """What the command writes to standard error."""
    command = [sys.executable, "-m", "samedevice", *words, "main.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stderr


def outcome(program: Path) -> str:
    gpus = ["--gpus", str(json.loads(program.with_name("case.json").read_text())["gpus"])]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(program, Path(folder, "main.py"))
        samedevice(folder, "run", *gpus, "--report", "report.json")
        findings = json.loads(Path(folder, "report.json").read_text())["findings"]
        suggestion = findings[0]["suggestion"] if findings else None
        if suggestion is None:
            print(f"{program.parent.name}: {NONE_SHOWN}", flush=True)
            return NONE_SHOWN
        progress = samedevice(folder, "fix", *gpus)
    ruling = re.search(rf"trying for \S+ {re.escape(suggestion['description'])}\n +(.*)", progress)
    if ruling and ruling[1] == "kept":
        return PROVED
    print(f"{program.parent.name}: {suggestion['description']}: {ruling and ruling[1]}", flush=True)
    return NOT_PROVED


def main() -> None:
    programs = [program for folder in sys.argv[1:] for program in sorted(Path(folder).glob("*/bug.py"))]
    with ThreadPoolExecutor(2) as pool:
        counts = Counter(pool.map(outcome, programs))
    proved, shown = counts[PROVED], counts[PROVED] + counts[NOT_PROVED]
    print(f"{len(programs)} programs, {shown} suggestions, {proved} proved ({proved / shown:.1%})")


if __name__ == "__main__":
    main()
