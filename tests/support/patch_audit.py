"""Comparing the patch registry with what really changed in a process.

    audit = patch_audit.run(project, ["os"], "import os, samedevice", "samedevice.enable()")
    assert audit.unlisted == []
    assert audit.ineffective == []

Let the preparation import whatever the action would: a module that is imported later is not looked at, and
one that changes others as it is imported would be blamed on us.
"""

import json
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import samedevice


class ListedPatch(NamedTuple):
    target: str
    action: str  # the name of a member of `patches.Action`
    reason: str


@dataclass
class Audit:
    changed: list[str]  # the attributes of modules and of their classes that were set or deleted
    listed: list[ListedPatch]

    @property
    def unlisted(self):
        """What changed, and is not in the registry."""
        return sorted(set(self.changed) - {patch.target for patch in self.listed})

    @property
    def ineffective(self):
        """The assignments in the registry that were not seen to change anything."""
        assigned = self.targets("REPLACED", "WRAPPED", "SUPPLIED")
        return sorted(set(assigned) - set(self.changed))

    def targets(self, *actions):
        return [patch.target for patch in self.listed if patch.action in actions]


def run(project, packages, preparation, action, env=None):
    """In a new Python, run the two programs, and see what `action` does to the modules of `packages`."""
    script = project.write("module_snapshots.py", Path(__file__).with_name("module_snapshots.py").read_text())
    programs = map(textwrap.dedent, (preparation, action))
    outcome = project.python(script, ",".join(packages), *programs, "audit.json", env=env)
    assert outcome.status == 0, outcome.stderr
    result = json.loads((project.folder / "audit.json").read_text())
    return Audit(result["changed"], [ListedPatch(*patch) for patch in result["listed"]])


def our_modules(package="samedevice"):
    """The names of the modules within one of our packages, found without importing any."""
    root = Path(samedevice.__file__).parents[1]
    files = [
        path
        for path in root.joinpath(*package.split(".")).rglob("*.py")
        if path.stem not in ("__main__", "sitecustomize")  # these are programs
    ]
    names = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__") for path in files
    }
    return sorted(names - {package})
