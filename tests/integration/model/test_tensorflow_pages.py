"""The examples on the pages of TensorFlow's codes."""

import json
import re
from pathlib import Path

import pytest

from samedevice.model import codes

EACH = Path(__file__).with_name("inside") / "each.py"
NOTES = ("tf-cpu-fallback", "tf-index-out-of-range")


def example(code, heading):
    return re.search(r"```python\n(.*?)```", codes.lookup(code).section(heading), re.DOTALL)[1]


def flags(code):
    found = re.match(r"# samedevice run (.*)", example(code, "Wrong"))
    return found[1] if found else ""


CODES = [code for code in codes.names() if code.startswith("tf-")]


@pytest.mark.parametrize("needed", sorted(set(map(flags, CODES))))
def test_examples(project, needed):
    chosen = [code for code in CODES if flags(code) == needed]
    programs = [
        project.write(f"{code}.{heading}.py", example(code, heading)).name
        for code in chosen
        for heading in ("Wrong", "Right")
    ]
    outcome = project.reporting("run", *needed.split(), EACH, *programs)

    failing = [f"{code}.Wrong.py" for code in chosen if code not in NOTES]
    statuses = json.loads(outcome.stdout.splitlines()[-1])
    assert statuses == {program: int(program in failing) for program in programs}, outcome.stderr
    seen = [(each["code"], [p for p in each["stack"] if p["user"]][-1]) for each in outcome.findings]
    seen += [(each["code"], each["place"]) for each in outcome.report["notes"]]
    assert sorted((code, Path(place["file"]).name) for code, place in seen) == [
        (code, f"{code}.Wrong.py") for code in chosen
    ]
    assert outcome.report["limits"] == []
