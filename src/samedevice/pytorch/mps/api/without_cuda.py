"""Making a CUDA build of torch behave as a Mac's, which has no CUDA at all."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from samedevice.runtime import patches

_REASON = "a Mac's torch is built without CUDA"


def _refusing(message: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise RuntimeError(message)

    return refuse


def _exchanging_devices() -> Callable[[int], int]:
    """A new function each time, since Dynamo keeps its rules by a function's identity."""
    refuse = _refusing("PyTorch was compiled without CUDA support")
    return lambda index: -1 if index < 0 else refuse()


def install() -> None:
    for name, value in list(vars(torch._C).items()):
        if name.startswith("_cuda_") and not isinstance(value, type):
            patches.remove(torch._C, name, _REASON)
    for flag in ("_has_cuda", "_has_cudnn", "_has_cusparselt"):
        patches.replace_if_present(torch._C, flag, False, _REASON)
    patches.replace(torch.version, "cuda", None, _REASON)
    patches.replace(torch.backends.cudnn.m, "_init", lambda: False, _REASON)
    for name in ("_exchange_device", "_maybe_exchange_device"):
        patches.replace(torch.cuda, name, _exchanging_devices(), _REASON)
    for name in ("Stream", "Event", "CUDAGraph"):
        refuse = _refusing(f"Tried to instantiate dummy base class {name}")
        patches.replace(getattr(torch.cuda, name), "__new__", staticmethod(refuse), _REASON)
    for module in (torch.autograd.profiler, torch.autograd):
        patches.replace(
            module, "_supported_activities", lambda: {torch.profiler.ProfilerActivity.CPU}, _REASON
        )
    if torch.distributed.is_available():
        patches.replace(torch.distributed.distributed_c10d, "_NCCL_AVAILABLE", False, _REASON)
