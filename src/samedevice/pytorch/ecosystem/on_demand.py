"""The hooks for libraries that a program may import before torch, or may not have at all.

Every process of a run loads this file, so each hook imports its work only when there is some.
"""

import functools
import importlib
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from samedevice.model import libraries
from samedevice.runtime import failures, patches
from samedevice.runtime.import_hooks import after_import

_SUPPLIED_PACKAGES = [library.package for library in libraries.SUPPLIED]

# A library's module, then our file and its function that adapts the module.
_ADAPTERS = (
    ("diffusers.models.attention", "diffusers", "supply_xformers_on_request"),
    ("diffusers.models.attention_dispatch", "diffusers", "adapt_backends"),
    ("diffusers.models.attention_processor", "diffusers", "supply_xformers_on_request"),
    ("kernels", "hub_kernels", "keep_from_hub"),
    ("transformers.dynamic_module_utils", "transformers", "supply_remote_code"),
    ("transformers.modeling_utils", "transformers", "adapt_choice_of_attention"),
)


def install() -> None:
    for name, file, function in _ADAPTERS:
        after_import(name, functools.partial(_adapt, file, function))
    sys.meta_path.insert(0, _Finder())
    patches.record_native("sys.meta_path", "flash-attn and xformers are supplied, as they need CUDA")
    failures.on_unexplained.add(_record_if_cuda_was_needed)


def _adapt(file: str, function: str, module: ModuleType) -> None:
    getattr(importlib.import_module(f"{__package__}.{file}"), function)(module)


def _record_if_cuda_was_needed(error: BaseException) -> None:
    if not isinstance(error, SystemExit | KeyboardInterrupt):
        from samedevice.pytorch.ecosystem import cuda_only

        cuda_only.record_if_unexplained(error)


class _Finder:
    """Answers `import` and `importlib.metadata` for the libraries that we supply."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in _SUPPLIED_PACKAGES:
            return None
        from samedevice.pytorch.ecosystem.supply import modules

        return modules.find_spec(name, path)

    def find_distributions(self, context: Any = None) -> Iterable[Any]:
        name = getattr(context, "name", None)
        if name is not None and name.lower().replace("-", "_") not in _SUPPLIED_PACKAGES:
            return ()
        from samedevice.pytorch.ecosystem.supply import metadata

        return metadata.distributions(name)
