"""The places where a program first needs a process group or a shared GPU tensor."""

import multiprocessing.reduction
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.distributed import distributed_c10d

from samedevice.pytorch.cuda.collectives import declined, nccl_class
from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import
from samedevice.runtime.journal import journal

_IPC_REASON = "CUDA's IPC needs the driver"


def install() -> None:
    nccl_class.install()
    reason = "Gloo's own code for GPU tensors needs the driver"
    patches.call_after(distributed_c10d, "_new_process_group_helper", _after_new_group, reason)
    _offer_sharing()
    declined.install()


def _after_new_group(group_and_store: tuple[Any, Any], *_args: object, **_kwargs: object) -> None:
    from samedevice.pytorch.cuda.collectives import gloo, handler

    handler.install_once()  # whatever the backend, DistributedDataParallel needs its timer
    group, _store = group_and_store
    if isinstance(group, torch.distributed.ProcessGroup):
        gloo.serve_gpus(group)
        if not torch.distributed.is_initialized():  # so this is the group of all ranks
            journal.enter_rank(group.rank())


def _sharing() -> Any:
    from samedevice.pytorch.cuda.collectives import sharing

    return sharing


def _offer_sharing() -> None:
    methods: dict[str, Callable[..., Any]] = {
        "_share_cuda_": lambda storage: _sharing().share(storage),
        "_new_shared_cuda": staticmethod(lambda *args: _sharing().open_shared(*args)),
        "_release_ipc_counter_cuda": staticmethod(lambda *args: _sharing().release(*args)),
    }
    for name, method in methods.items():
        patches.replace(torch.UntypedStorage, name, method, _IPC_REASON)
    multiprocessing.reduction.register(torch.cuda.Event, torch.multiprocessing.reductions.reduce_event)
    patches.record_native(
        "multiprocessing's reducers", "torch registered the class of event that we replaced"
    )
    after_import("multiprocessing.queues", _share_before_queueing)


def _share_before_queueing(queues: ModuleType) -> None:
    put = queues.Queue.put
    reason = "a queue pickles in a thread of its own, and bytes must not move while the program writes them"

    @patches.wrapping(queues.Queue, "put", reason)
    def share_and_put(queue: Any, obj: object, *args: Any, **kwargs: Any) -> None:
        if torch.cuda.is_initialized():
            _sharing().prepare(obj)
        put(queue, obj, *args, **kwargs)
