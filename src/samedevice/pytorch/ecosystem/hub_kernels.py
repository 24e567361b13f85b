"""The `kernels` package, which fetches compiled kernels from a model hub. Here it fetches nothing."""

import functools
import importlib
import re
import sys
from types import ModuleType
from typing import Any

from samedevice.model import ownership
from samedevice.model.codes import Code
from samedevice.model.libraries import FLASH_ATTN
from samedevice.model.report import Note
from samedevice.pytorch.ecosystem.supply import latecomers, probes, stubs
from samedevice.runtime import patches, stacks
from samedevice.runtime.journal import journal

_REASON = "a hub's kernels need the network and a real GPU"
_FLASH_ATTN_2 = re.compile(r"kernels-community/flash-attn2?")


def keep_from_hub(package: ModuleType) -> None:
    if not hasattr(package, "get_kernel") or ownership.is_users(str(package.__file__)):
        return  # many projects have a module of this name
    own_modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "kernels"]
    replacements = {
        **dict.fromkeys(("get_kernel", "get_locked_kernel", "load_kernel"), _get_kernel),
        "has_kernel": _has_kernel,
        "kernelize_layer": functools.partial(_keep_own_forward, own_modules),
    }
    for module in own_modules:  # they import these from one another
        for name in replacements.keys() & vars(module).keys():
            patches.replace(module, name, replacements[name], _REASON)
        if "_DISABLE_KERNEL_MAPPING" in vars(module):  # older releases have no `kernelize_layer`
            patches.replace(module, "_DISABLE_KERNEL_MAPPING", True, _REASON)


def note_plain_path(kernel: str) -> None:
    message = f"no kernel was fetched from a hub for {kernel}, so the library's plain code ran in its place"
    journal.record_note(Note(Code.PLAIN_PATH, message, stacks.current_user_place()))


def _has_kernel(*_args: Any, **_kwargs: Any) -> bool:
    return False


def _keep_own_forward(own_modules: list[ModuleType], module: Any, *_args: Any, **_kwargs: Any) -> None:
    """transformers also calls this with nothing mapped, to undo an earlier call."""
    mappings = [
        vars(each)["_KERNEL_MAPPING"].get() for each in own_modules if "_KERNEL_MAPPING" in vars(each)
    ]
    if not mappings or str(getattr(module, "kernel_layer_name", None)) in mappings[0]:
        note_plain_path("the model's layers")


def _get_kernel(repo_id: str, *_args: Any, **_kwargs: Any) -> Any:
    """A caller that can do without the kernel is told that there is no build for its machine."""
    error = FileNotFoundError(f"Cannot find a build variant for this system in {repo_id}")
    if probes.would_survive(error):
        note_plain_path(f"`{repo_id}`")
        raise error
    if _FLASH_ATTN_2.fullmatch(repo_id):
        latecomers.supply(FLASH_ATTN)
        return importlib.import_module(FLASH_ATTN.package)
    return stubs.stub(repo_id, "a kernel from a hub; use torch's own operators in its place for this run")
