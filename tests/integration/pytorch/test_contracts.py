"""Tables and stubs that must agree with other code. They import torch, so one process reads them all."""

import ast
import json
from pathlib import Path

import pytest

import samedevice

CORES = ["lift.core", "quick.core", "engine.core", "tracking.core", "observe.core", "cuda.collectives.core"]

PROGRAM = f"""
    import importlib, json
    from samedevice.pytorch import messages
    from samedevice.pytorch.diagnose import refusals
    from samedevice.pytorch.diagnose.refusals.record import Recovery

    print(json.dumps({{
        "exports": {{name: dir(importlib.import_module(f"samedevice.pytorch.{{name}}")) for name in {CORES}}},
        "worded": sorted(messages.CODES),
        "known_by_cause": [code for code, _ in refusals.BY_CAUSE],
        "recorded": sorted(refusals.BY_CODE),
        "recoveries": [recovery.name for recovery in Recovery],
        "chosen_recoveries": [refusal.recovery.name for refusal in refusals.BY_CODE.values()],
    }}))
"""


@pytest.fixture(scope="module")
def facts(module_project):
    outcome = module_project.python(module_project.write("facts.py", PROGRAM))
    assert outcome.status == 0, outcome.stderr
    return json.loads(outcome.stdout)


@pytest.mark.parametrize("core", CORES)
def test_a_stub_declares_what_its_core_exports(facts, core):
    stub = Path(samedevice.__file__).parent.joinpath("pytorch", *core.split("."), "__init__.pyi")
    declared = set()
    for node in ast.parse(stub.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.AnnAssign):
            declared.add(node.target.id if isinstance(node, ast.AnnAssign) else node.name)
    assert {name for name in facts["exports"][core] if not name.startswith("_")} - {"toolchain"} == declared


def test_every_record_is_reached_by_a_wording_or_by_its_cause(facts):
    """These three are known by a mark on a tensor, by a trial without replicas, and by CUDA's absence."""
    reached = {
        *facts["worded"],
        *facts["known_by_cause"],
        "half-overflow",
        "replica-split",
        "hard-coded-cuda",
    }
    assert sorted(reached) == facts["recorded"]


def test_every_recovery_is_chosen_by_a_record(facts):
    assert set(facts["chosen_recoveries"]) == set(facts["recoveries"])
