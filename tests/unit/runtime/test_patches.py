"""The patch registry, and what it says of the standard library."""

import inspect
import sys
from types import ModuleType

import pytest
from support import patch_audit

from samedevice.runtime import patches
from samedevice.runtime.patches import Action, Patch

PATCHED_MODULES = "concurrent.futures.process, multiprocessing.pool, subprocess, threading, unittest"


@pytest.fixture
def library(request):
    """A module of its own for each test, since the registry lasts as long as the process."""
    module = ModuleType(request.node.name)
    module.double = lambda number: number * 2
    return module


def listed_for(library):
    return [patch for patch in patches.made() if patch.target.startswith(f"{library.__name__}.")]


def test_a_replacement_is_listed_once_with_its_reason(library):
    for _ in range(2):
        patches.replace(library, "double", abs, "a reason")
    assert library.double is abs
    assert listed_for(library) == [Patch(f"{library.__name__}.double", Action.REPLACED, "a reason")]


@pytest.mark.parametrize(
    "patch",
    [
        lambda library: patches.replace(library, "triple", abs, "a reason"),
        lambda library: patches.wrapping(library, "triple", "a reason")(lambda: None),
        lambda library: patches.call_after(library, "triple", print, "a reason"),
    ],
    ids=["replace", "wrapping", "call_after"],
)
def test_a_missing_target_is_an_error(library, patch):
    with pytest.raises(AttributeError, match="triple"):
        patch(library)
    assert (hasattr(library, "triple"), listed_for(library)) == (False, [])


def test_a_name_that_may_be_missing_is_still_listed(library):
    patches.replace_if_present(library, "triple", abs, "a reason")
    patches.supply(library, "halve", abs, "a reason")
    assert (hasattr(library, "triple"), library.halve) == (False, abs)
    assert [patch.action for patch in listed_for(library)] == [Action.ABSENT, Action.SUPPLIED]


def test_an_observed_function_keeps_its_result_and_signature(library):
    seen = []
    patches.call_after(library, "double", lambda result, number: seen.append((result, number)), "a reason")
    assert (library.double(number=4), seen) == (8, [(8, 4)])
    assert str(inspect.signature(library.double)) == "(number)"


def test_a_passing_replacement_of_an_inherited_name_leaves_no_trace():
    class Names(list):
        pass

    undo = patches.replace_for_now(Names, "sort", None, "a reason")
    assert Names.sort is None
    undo()
    assert "sort" not in vars(Names)


def test_the_audit_notices_a_change_that_bypasses_the_registry(project):
    audit = patch_audit.run(project, ["json"], "import json", "json.loads = json.JSONEncoder.encode = None")
    assert audit.unlisted == ["json.encoder.JSONEncoder.encode", "json.loads"]


@pytest.fixture(scope="module")
def joining(module_project):
    """What joining a run does to the standard library, to pytest and to IPython."""
    preparation = f"""
        import {PATCHED_MODULES}, pytest, IPython, samedevice.plugins.embedded, tempfile
        tempfile.TemporaryDirectory().cleanup()  # the first use sets some of the module's variables
    """
    packages = [*sys.stdlib_module_names, "_pytest", "IPython"]
    return patch_audit.run(module_project, packages, preparation, "samedevice.enable()")


def test_joining_a_run_changes_nothing_that_is_not_listed(joining):
    assert joining.unlisted == []


def test_every_listed_target_exists_and_was_changed(joining):
    assert {"os._exit", "subprocess.Popen._execute_child", "builtins.SystemExit.code"} <= {*joining.changed}
    assert joining.targets("ABSENT", "SUPPLIED") == joining.ineffective == []
    assert all(patch.reason for patch in joining.listed)


def test_importing_our_modules_patches_nothing(project):
    """All but those that need a framework, which have this test beside their own."""
    names = [
        name for name in patch_audit.our_modules() if name.split(".")[1] not in ("pytorch", "tensorflow")
    ]
    preparation = f"import {PATCHED_MODULES}, libcst, pytest, rich.markdown"
    audit = patch_audit.run(
        project, [*sys.stdlib_module_names, "_pytest"], preparation, f"import {', '.join(names)}"
    )
    assert (audit.changed, audit.listed) == ([], [])
