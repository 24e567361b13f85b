"""The places where a program first needs a process group or a shared GPU tensor."""

import datetime
import functools
import importlib
import multiprocessing.reduction
import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.distributed import distributed_c10d

from samedevice.runtime import limits
from samedevice.runtime.import_hooks import after_import
from samedevice.runtime.journal import journal

_c10d = torch._C._distributed_c10d
_NCCL_TIMEOUT = datetime.timedelta(minutes=10)


def _part(name: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}")


class _Options(getattr(_c10d.Backend, "Options", object)):  # type: ignore[misc]
    """Nothing but the timeout has an effect."""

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
    """The class of the backends themselves exists only once it has been compiled."""

    def __call__(
        cls, store: Any, rank: int, size: int, options: Any = None, timeout: Any = _NCCL_TIMEOUT
    ) -> Any:
        if options is None or isinstance(options, datetime.timedelta):
            timeout, options = options or timeout, ProcessGroupNCCL.Options()
            options._timeout = timeout
        if not torch.cuda.device_count():
            raise ValueError("ProcessGroupNCCL is only supported with GPUs, no GPUs found!")
        gloo = _part("handler").connect_gloo(store, rank, size, options._timeout)
        return _part("nccl").Nccl(gloo, options).as_backend()

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _c10d.Backend) and getattr(value, "backend_name", None) == "nccl"


class ProcessGroupNCCL(metaclass=_MakesNccl):
    Options, NCCLConfig = _Options, types.SimpleNamespace
    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)


def _offer_nccl() -> None:
    variants = [name for name in ("ProcessGroupNCCL2", "ProcessGroupNCCLLazy") if hasattr(_c10d, name)]
    for module in (_c10d, distributed_c10d, torch.distributed):
        for name in ("ProcessGroupNCCL", *variants):
            setattr(module, name, ProcessGroupNCCL)
    distributed_c10d._NCCL_AVAILABLE = True
    distributed_c10d.default_pg_nccl_timeout = torch.distributed.constants.default_pg_nccl_timeout = (
        _NCCL_TIMEOUT
    )


def _watch_groups() -> None:
    make_group = distributed_c10d._new_process_group_helper

    @functools.wraps(make_group)
    def make_group_for_gpus(*args: Any, **kwargs: Any) -> Any:
        _part("core")  # whatever the backend, DDP needs its timer
        group, store = make_group(*args, **kwargs)
        if isinstance(group, _c10d.ProcessGroup):
            _part("gloo").serve_gpus(group)
            if not torch.distributed.is_initialized():
                journal.enter_rank(group.rank())
        return group, store

    distributed_c10d._new_process_group_helper = make_group_for_gpus


def _sharing(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(_part("sharing"), name)(*args)


def _offer_sharing() -> None:
    storage = torch.UntypedStorage
    storage._share_cuda_ = _sharing("share")
    storage._new_shared_cuda = staticmethod(_sharing("open_shared"))
    storage._release_ipc_counter_cuda = staticmethod(_sharing("release"))
    multiprocessing.reduction.register(torch.cuda.Event, torch.multiprocessing.reductions.reduce_event)
    after_import("multiprocessing.queues", _share_before_queueing)


def _share_before_queueing(queues: Any) -> None:
    """A queue pickles in a thread of its own, and bytes must not move while the program writes them."""
    put = queues.Queue.put

    @functools.wraps(put)
    def share_and_put(queue: Any, obj: object, *args: Any, **kwargs: Any) -> None:
        if torch.cuda.is_initialized():
            _part("sharing").prepare(obj)
        put(queue, obj, *args, **kwargs)

    queues.Queue.put = share_and_put


def _declining(needed: str) -> Callable[..., NoReturn]:
    def decline(*_args: object, **_kwargs: object) -> NoReturn:
        raise limits.cannot_simulate(needed)

    return decline


def _decline_the_rest() -> None:
    if symmetric := getattr(_c10d, "_SymmetricMemory", None):
        decline = _declining("symmetric memory")
        symmetric.empty_strided_p2p = symmetric.rendezvous = staticmethod(decline)
        after_import("torch.distributed._symmetric_memory", lambda m: setattr(m, "empty", decline))
    if hasattr(distributed_c10d, "shrink_group"):
        distributed_c10d.shrink_group = torch.distributed.shrink_group = _declining("shrinking an NCCL group")
    if torch.distributed.rpc.is_available():
        registry = torch.distributed.rpc.backend_registry
        validate = registry._tensorpipe_validate_devices

        def validate_none(gpus: list[torch.device], count: int) -> bool:
            if any(device.type == "cuda" for device in gpus):
                raise limits.cannot_simulate("RPC that carries GPU tensors")
            return validate(gpus, count)

        registry._tensorpipe_validate_devices = validate_none


def install() -> None:
    _offer_nccl()
    _watch_groups()
    _offer_sharing()
    _decline_the_rest()
