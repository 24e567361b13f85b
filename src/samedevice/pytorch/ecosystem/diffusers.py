"""diffusers' choice of attention: it gets xformers or flash-attn on request, and no hub's kernel."""

import sys
from types import ModuleType
from typing import Any

from samedevice.model.libraries import FLASH_ATTN, XFORMERS, Library
from samedevice.pytorch.ecosystem import hub_kernels
from samedevice.pytorch.ecosystem.supply import availability, latecomers, probes
from samedevice.runtime import limits, patches

_SWITCHES = ("set_use_memory_efficient_attention_xformers", "_set_use_memory_efficient_attention_xformers")
_BACKENDS = {"flash": FLASH_ATTN, "flash_varlen": FLASH_ATTN, "xformers": XFORMERS}
_CUDA_ONLY_BACKENDS = ("_flash_3", "_flash_varlen_3", "sage", "_sage")  # how their names start
_DISPATCH = "diffusers.models.attention_dispatch"
_FLAGS_OF_DISPATCH = {FLASH_ATTN: "_CAN_USE_FLASH_ATTN", XFORMERS: "_CAN_USE_XFORMERS_ATTN"}
_REASON = "xformers and flash-attn are supplied to a model that asks for them"


def supply_xformers_on_request(module: ModuleType) -> None:
    """Adapt the attention layers of a module, at which `enable_xformers_memory_efficient_attention` ends."""
    for name in "Attention", "AttentionModuleMixin":
        layer_class: Any = vars(module).get(name)
        if layer_class and layer_class.__module__ == module.__name__:
            for method in vars(layer_class).keys() & _SWITCHES:
                _adapt_switch(layer_class, method)


def _adapt_switch(layer_class: Any, method: str) -> None:
    switch = getattr(layer_class, method)

    @patches.wrapping(layer_class, method, _REASON)
    def supply_then_switch(
        layer: Any, use_memory_efficient_attention_xformers: bool, *args: Any, **kwargs: Any
    ) -> Any:
        if use_memory_efficient_attention_xformers:
            _supply(XFORMERS, ModuleNotFoundError(XFORMERS.package))
        return switch(layer, use_memory_efficient_attention_xformers, *args, **kwargs)


def adapt_backends(dispatch: ModuleType) -> None:
    """Adapt `set_attention_backend` and `attention_backend`."""
    if patches.is_present(dispatch, "_check_attention_backend_requirements", _REASON):
        _adapt_requirements(dispatch)
    reason = "a hub's kernels need the network and a real GPU"
    patches.replace_if_present(dispatch, "_maybe_download_kernel_for_backend", _use_native_for_hub, reason)


def _adapt_requirements(dispatch: Any) -> None:
    check = dispatch._check_attention_backend_requirements

    @patches.wrapping(dispatch, "_check_attention_backend_requirements", _REASON)
    def supply_then_check(backend: Any) -> None:
        name = getattr(backend, "value", backend)
        if name in _BACKENDS:
            _supply(_BACKENDS[name], RuntimeError(name))
        is_cuda_only = name.startswith(_CUDA_ONLY_BACKENDS) and not name.endswith("_hub")
        if is_cuda_only and not probes.would_survive(RuntimeError(name)):
            raise limits.cannot_simulate(f'diffusers\' attention backend "{name}"; use "native" or "flash"')
        check(backend)


def _use_native_for_hub(backend: Any) -> None:
    dispatch = sys.modules[_DISPATCH]
    if backend in dispatch._HUB_KERNELS_REGISTRY:
        registry, native = dispatch._AttentionBackendRegistry, dispatch.AttentionBackendName.NATIVE
        for name in "_backends", "_constraints", "_supported_arg_names":
            table = getattr(registry, name)
            patches.replace(registry, name, table | {backend: table[native]}, "a hub's kernel is left out")
        hub_kernels.note_plain_path(f"`{backend.value}`")


def _supply(library: Library, error_without_it: Exception) -> None:
    """A program that is ready for diffusers' error gets that."""
    if not availability.why_available(library) and probes.would_survive(error_without_it):
        probes.note_withheld(library)
        return
    latecomers.supply(library)
    import_utils = sys.modules["diffusers.utils.import_utils"]
    if availability.take_uninformed(library, import_utils.__name__):
        patches.supply(import_utils, f"_{library.package}_available", True, _REASON)
        patches.supply(import_utils, f"_{library.package}_version", availability.release(library), _REASON)
        if _DISPATCH in sys.modules:
            patches.replace_if_present(sys.modules[_DISPATCH], _FLAGS_OF_DISPATCH[library], True, _REASON)
        latecomers.repeat_imports(
            library, [name for name in sys.modules if name.startswith("diffusers.models.att")]
        )
