"""The patch registry lists exactly what we change in torch, and the installed release has every target."""

import importlib.util
import json
import re
from pathlib import Path

import pytest
from support import patch_audit
from support.requirements import GPU_LIBRARIES, WITH_GPU_LIBRARIES, needs

pytestmark = needs(GPU_LIBRARIES)

# Those that are patched once they are imported, and those that our own modules import.
PREPARATION = """
    import multiprocessing.queues, sys, torch, torch._dynamo, torch.nn.attention.bias, torch.utils._triton
    import torch.utils.cpp_extension, torchgen.gen
    torch.manual_seed(0)
"""

ACTION = f"""
    import json, pathlib, {", ".join(patch_audit.our_modules("samedevice.pytorch"))}
    from samedevice.config.settings import Settings
    from samedevice.pytorch import releases
    from samedevice.pytorch.framework import FRAMEWORK
    from samedevice.runtime import patches

    assert patches.made() == [], "importing patched something"
    FRAMEWORK.start(Settings(keep_going=True, profile=True, coverage=True, lift=True))
    lacked = [patch.target for patch in patches.made() if releases.lacks(patch.target)]
    pathlib.Path("lacked.json").write_text(json.dumps(lacked))
"""


@pytest.fixture(scope="module")
def audit(module_project):
    return patch_audit.run(
        module_project, ["torch", "multiprocessing"], PREPARATION, ACTION, WITH_GPU_LIBRARIES
    )


def test_nothing_changes_that_is_not_listed(audit):
    assert len(audit.changed) > 100
    assert audit.unlisted == ["torch.utils.hooks.RemovableHandle.next_id"]  # torch counts its hooks


def test_every_patch_has_a_reason(audit):
    assert [patch.target for patch in audit.listed if len(patch.reason.split()) < 3] == []


def test_a_target_is_absent_only_if_the_release_is_known_to_lack_it(audit, module_project):
    lacked = json.loads((module_project.folder / "lacked.json").read_text())
    assert sorted(audit.targets("ABSENT")) == sorted(lacked)


def test_torch_uses_every_name_that_we_supply(audit):
    """A CPU build lacks these names, so only torch's Python and its type stubs can show that they exist."""
    unseen = {target.rpartition(".")[2] for target in audit.targets("SUPPLIED")}
    folder = Path(importlib.util.find_spec("torch").origin).parent
    for file in (*folder.glob("_C/*.pyi"), *folder.glob("cuda/*.py"), *folder.rglob("*.py")):
        if unseen:
            unseen -= set(re.findall(r"\w+", file.read_text("utf-8")))
    assert unseen == set()
