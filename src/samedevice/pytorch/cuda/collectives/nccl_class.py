"""`ProcessGroupNCCL`, the class by which torch makes and recognises the `nccl` backend."""

import datetime
import types
from typing import Any

import torch
from torch.distributed import distributed_c10d

from samedevice.runtime import patches

_c10d = torch._C._distributed_c10d
_NCCL_TIMEOUT = datetime.timedelta(minutes=10)


class _Options(getattr(_c10d.Backend, "Options", object)):  # type: ignore[misc]
    """The options of a group, of which only the timeout has an effect."""

    def __init__(self, is_high_priority_stream: bool = False) -> None:
        if hasattr(_c10d.Backend, "Options"):
            super().__init__("nccl")
        self._timeout = _NCCL_TIMEOUT
        self.is_high_priority_stream = is_high_priority_stream
        self.config = types.SimpleNamespace()

    def __deepcopy__(self, _memo: object) -> "_Options":
        copy = _Options(self.is_high_priority_stream)
        copy._timeout = self._timeout
        return copy


class _MakesNccl(type):
    """Makes and recognises backends, whose own class exists only once its core has been compiled."""

    def __call__(
        cls, store: Any, rank: int, size: int, options: Any = None, timeout: Any = _NCCL_TIMEOUT
    ) -> Any:
        if options is None or isinstance(options, datetime.timedelta):
            timeout, options = options or timeout, ProcessGroupNCCL.Options()
            options._timeout = timeout
        if not torch.cuda.device_count():
            raise ValueError("ProcessGroupNCCL is only supported with GPUs, no GPUs found!")
        from samedevice.pytorch.cuda.collectives import handler, nccl

        handler.install_once()
        nccl.install_once()
        return nccl.Nccl(handler.connect_gloo(store, rank, size, options._timeout), options).as_backend()

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _c10d.Backend) and getattr(value, "backend_name", None) == "nccl"


class ProcessGroupNCCL(metaclass=_MakesNccl):
    Options, NCCLConfig = _Options, types.SimpleNamespace
    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)


def install() -> None:
    reason = "NCCL needs the driver, and CPU builds lack it"
    variants = [name for name in ("ProcessGroupNCCL2", "ProcessGroupNCCLLazy") if hasattr(_c10d, name)]
    for module in (_c10d, distributed_c10d, torch.distributed):
        for name in ("ProcessGroupNCCL", *variants):
            patches.supply(module, name, ProcessGroupNCCL, reason)
    patches.replace(distributed_c10d, "_NCCL_AVAILABLE", True, reason)
    for module in (distributed_c10d, torch.distributed.constants):
        patches.replace(module, "default_pg_nccl_timeout", _NCCL_TIMEOUT, reason)
