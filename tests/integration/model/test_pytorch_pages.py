"""Every PyTorch page's wrong example gives that code, and its right example is clean."""

import json
import re
import shlex

import pytest

from samedevice.model import codes

# Starting torch costs more than all the examples, so each runs in a fork of one process.
DRIVER = """
import json, multiprocessing, runpy, sys
import torch, torch._dynamo

statuses = {}
for file in sys.argv[1:]:
    options = {"run_name": "__main__"}
    child = multiprocessing.get_context("fork").Process(target=runpy.run_path, args=[file], kwargs=options)
    child.start()
    child.join()
    statuses[file] = child.exitcode
json.dump(statuses, open("statuses.json", "w"))
"""
FOUND_BY_CHECK = {"bare-device"}  # a run reports the tensor that strayed because of it


def examples_by_flags():
    groups = {}
    for code in codes.every():
        for heading in () if code.name.startswith("tf-") else ("Wrong", "Right"):
            program = re.search(r"```python\n(.*?)```", code.section(heading), re.DOTALL)[1]
            flags = re.match(r"(?:# samedevice run (.*))?", program)[1] or ""
            groups.setdefault(flags, {})[f"{heading.lower()}/{code.name}.py"] = program
    return groups


GROUPS = examples_by_flags()


def codes_in(findings, file):
    return {each["code"] for each in findings if any(p["file"].endswith(file) for p in each["stack"])}


def code_of(file):
    return file.split("/")[1].removesuffix(".py")


@pytest.mark.parametrize("flags", GROUPS, ids=lambda flags: flags or "default")
def test_running(flags, project):
    examples = GROUPS[flags]
    for file, program in examples.items():
        project.write(file, program)
    project.write("driver.py", DRIVER)
    outcome = project.reporting("run", *shlex.split(flags), "driver.py", *examples)
    statuses = json.loads((project.folder / "statuses.json").read_text())

    found = {file: codes_in(outcome.findings, file) for file in examples}
    expected = {file: {code_of(file)} if file.startswith("wrong") else set() for file in examples}
    for file in examples:
        if file.startswith("wrong") and code_of(file) in FOUND_BY_CHECK:
            assert found.pop(file) and expected.pop(file)
    assert found == expected
    assert [file for file in examples if file.startswith("right") and statuses[file]] == [], outcome.stderr
    assert outcome.report["device_ops"] and not outcome.report["limits"]


def test_checking(project):
    files = [project.write(file, program) for group in GROUPS.values() for file, program in group.items()]
    findings = project.reporting("check", ".").findings
    for name in FOUND_BY_CHECK:
        assert codes_in(findings, f"wrong/{name}.py") == {name}
    assert [file for file in files if file.parent.name == "right" and codes_in(findings, str(file))] == []
