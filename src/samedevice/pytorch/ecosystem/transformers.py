"""transformers' choice of attention: it gets flash-attn 2 on request, and no kernel from a hub."""

import sys
from types import ModuleType
from typing import Any

from samedevice.model import libraries
from samedevice.model.libraries import FLASH_ATTN
from samedevice.pytorch.ecosystem import hub_kernels
from samedevice.pytorch.ecosystem.supply import availability, latecomers, probes
from samedevice.runtime import limits, patches

_FLASH_2 = "flash_attention_2"
_LATER_FLASH = ("flash_attention_3", "flash_attention_4")
_MISSING = (
    "FlashAttention2 has been toggled on, but it cannot be used due to the following error: "
    "the package for FlashAttention2 doesn't seem to be installed."
)
_REASON = "flash-attn is supplied to a model that asks for it, and a hub's kernels are left out"


def adapt_choice_of_attention(modeling_utils: ModuleType) -> None:
    model_class = getattr(modeling_utils, "PreTrainedModel", None)
    if hasattr(model_class, "_check_and_adjust_attn_implementation"):
        _adapt_choice(model_class)
    elif hasattr(model_class, "_check_and_enable_flash_attn_2"):  # before release 4.54
        _adapt_older_check(model_class)


def supply_remote_code(dynamic_module_utils: ModuleType) -> None:
    """Before it loads a model's own code, transformers tries the imports that this code does not guard."""

    def supply_those_needed(packages: list[str], *_args: Any, **_kwargs: Any) -> None:
        for library in libraries.SUPPLIED:
            if library.package in packages and not probes.would_survive(ImportError(library.package)):
                latecomers.supply(library)

    reason = "a model's own code may insist on flash-attn or xformers"
    if patches.is_present(dynamic_module_utils, "get_imports", reason):
        patches.call_after(dynamic_module_utils, "get_imports", supply_those_needed, reason)


def _adapt_choice(model_class: Any) -> None:
    choose = model_class._check_and_adjust_attn_implementation

    @patches.wrapping(model_class, "_check_and_adjust_attn_implementation", _REASON)
    def choose_what_runs(model: Any, attn_implementation: Any, *args: Any, **kwargs: Any) -> Any:
        return choose(model, _runnable(model, attn_implementation), *args, **kwargs)


def _adapt_older_check(model_class: Any) -> None:
    check = model_class._check_and_enable_flash_attn_2.__func__

    def supply_then_check(asking_class: type, *args: Any, **kwargs: Any) -> Any:
        _supply_flash_attn(asking_class)
        return check(asking_class, *args, **kwargs)

    patches.replace(model_class, "_check_and_enable_flash_attn_2", classmethod(supply_then_check), _REASON)


def _runnable(model: Any, requested: Any) -> Any:
    """The implementation to use in place of the one that is asked for. None is the model's default."""
    if not isinstance(requested, str):
        return requested
    name = requested.rpartition("|")[2]
    # A model that lists what it can use is given the first of those for any other flash attention.
    usable = getattr(model, "_compatible_flash_implementations", None)
    if "flash" in name and usable and name not in usable:
        name = _FLASH_2 if _FLASH_2 in usable and name not in _LATER_FLASH else usable[0]
    if name == _FLASH_2:
        _supply_flash_attn(type(model))
        return requested
    if name in _LATER_FLASH and probes.would_survive(ImportError(name)):
        raise ImportError(_MISSING.replace("2", name[-1]))
    if name in _LATER_FLASH and not _has_hub_kernels():
        raise limits.cannot_simulate(
            f'flash-attn {name[-1]}; ask for attn_implementation="{_FLASH_2}" or "sdpa"'
        )
    if (name in _LATER_FLASH or "/" in name) and (
        _has_hub_kernels() or not probes.would_survive(ImportError())
    ):
        hub_kernels.note_plain_path(f"`{name}`")
        return None
    return requested


def _has_hub_kernels() -> bool:
    return hasattr(sys.modules.get("kernels"), "get_kernel")  # transformers has imported it if it can


def _supply_flash_attn(model_class: type) -> None:
    if not availability.why_available(FLASH_ATTN) and probes.would_survive(ImportError(_MISSING)):
        probes.note_withheld(FLASH_ATTN)
        raise ImportError(_MISSING)
    latecomers.supply(FLASH_ATTN)
    _forget_answers()
    own_modules = [base.__module__ for base in model_class.__mro__]
    latecomers.repeat_imports(FLASH_ATTN, ["transformers.modeling_flash_attention_utils", *own_modules])


def _forget_answers() -> None:
    """transformers remembers what it has found installed."""
    import_utils = sys.modules["transformers.utils.import_utils"]
    if not availability.take_uninformed(FLASH_ATTN, import_utils.__name__):
        return
    for name, value in list(vars(import_utils).items()):
        if ("flash_attn" in name or "distribution" in name) and hasattr(value, "cache_clear"):
            value.cache_clear()
    if isinstance(names := getattr(import_utils, "PACKAGE_DISTRIBUTION_MAPPING", None), dict):
        names[FLASH_ATTN.package] = [FLASH_ATTN.name]
    patches.record_native("what transformers has found installed", _REASON)
