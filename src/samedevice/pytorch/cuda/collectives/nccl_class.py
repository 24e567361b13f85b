"""`ProcessGroupNCCL`, the class by which torch makes and recognises the `nccl` backend."""

import datetime
from typing import Any

import torch
from torch.distributed import distributed_c10d

from samedevice.pytorch.cuda.collectives import nccl_options
from samedevice.runtime import patches

_c10d = torch._C._distributed_c10d
# What the real class has besides a `Backend`'s members. The handler in `nccl.py` answers them.
_METHODS = """
    abort comm_split_count perform_nocolor_split register_mem_pool deregister_mem_pool get_error _comm_ptr
    _group_start _group_end _start_time_estimate _end_time_estimate _set_default_timeout _is_initialized
    _set_enable_nan_check"""


class _MakesNccl(type):
    """Makes and recognises backends, whose own class exists only once its core has been compiled."""

    def __call__(
        cls, store: Any, rank: int, size: int, options: Any = None, timeout: Any = nccl_options.TIMEOUT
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

    def __getattr__(cls, name: str) -> Any:
        if name in _METHODS.split():
            return lambda backend, *args, **kwargs: getattr(backend, name)(*args, **kwargs)
        return getattr(_c10d.Backend, name)


class ProcessGroupNCCL(metaclass=_MakesNccl):
    Options, NCCLConfig = nccl_options.Options, nccl_options.NCCLConfig
    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)

    @staticmethod
    def get_build_nccl_version() -> tuple[int, int, int]:
        packed = torch._C._nccl_version()
        return packed >> 32, packed >> 16 & 0xFFFF, packed & 0xFFFF

    get_runtime_nccl_version = get_build_nccl_version


def install() -> None:
    reason = "NCCL needs the driver, and CPU builds lack it"
    variants = [name for name in ("ProcessGroupNCCL2", "ProcessGroupNCCLLazy") if hasattr(_c10d, name)]
    for module in (_c10d, distributed_c10d, torch.distributed):
        for name in ("ProcessGroupNCCL", *variants):
            patches.supply(module, name, ProcessGroupNCCL, reason)
    patches.replace(distributed_c10d, "_NCCL_AVAILABLE", True, reason)
    for module in (distributed_c10d, torch.distributed.constants):
        patches.replace(module, "default_pg_nccl_timeout", nccl_options.TIMEOUT, reason)
