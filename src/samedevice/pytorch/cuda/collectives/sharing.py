"""GPU tensors shared between processes, as by CUDA IPC.

A shared storage's bytes move to a file in the run's folder, which each process maps. Every time that it is
sent the file gets another hard link, which the receiver removes, so it lasts as long as anyone needs it.
"""

import contextlib
import ctypes
import functools
import gc
import os
import threading
import types
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from samedevice.model.places import Place
from samedevice.pytorch import incidents
from samedevice.pytorch.engine import core
from samedevice.runtime import limits, stacks
from samedevice.runtime.attachments import Attachment
from samedevice.runtime.membership import membership


@dataclass
class _Mapping:
    """The file that a shared storage's bytes are in."""

    address: int  # the storage is no longer shared once it has another, after `resize_`
    name: str | None  # None for one that was received


# These ride on storages, whose Python objects live as long as they do.
_MAPPING: Attachment[_Mapping] = Attachment("mapping")
_QUEUED_AT: Attachment[list[Place]] = Attachment("queued_at")

_NOT_SENT = (type, types.ModuleType, types.FunctionType, types.FrameType)  # pickled by name, or not at all
_moving = threading.Lock()


def share(storage: UntypedStorage) -> tuple[Any, ...]:
    """`_share_cuda_`. The link travels as the handle of CUDA's reference counter."""
    if not storage.nbytes():
        return storage.device.index, None, 0, 0, None, 0, None, False
    name = _move(storage).name
    if name is None:
        raise _forwarded(storage)
    link = _new_name()
    os.link(_path(name), _path(link))
    return storage.device.index, name.encode(), storage.nbytes(), 0, link.encode(), 0, b"", False


def open_shared(gpu: int, handle: bytes, size: int, _offset: int, link: bytes, *_: object) -> UntypedStorage:
    """`_new_shared_cuda`. A handle may be opened again, while its sender keeps the storage."""
    path = next((path for name in (link, handle) if (path := _path(name.decode())).exists()), None)
    if path is None:
        raise limits.cannot_simulate(
            "a GPU tensor that is shared by a process outside this run, or that has been freed"
        )
    with torch.cuda.device(gpu), torch._C.DisableTorchFunction():
        host = torch.from_file(str(path), shared=True, size=size, dtype=torch.uint8, device="cpu")
        storage = torch.ops.samedevice.gpu_alias(host, gpu).untyped_storage()
    release(link)
    _MAPPING.put(storage, _Mapping(storage.data_ptr(), None))
    return storage


def release(link: bytes, *_: object) -> None:
    _path(link.decode()).unlink(missing_ok=True)


def prepare(message: object) -> None:
    """Move the GPU tensors that `message` holds now. What fails here fails again when it is pickled."""
    seen: set[int] = set()
    pending: list[Any] = [message]
    while pending:
        item = pending.pop()
        if not gc.is_tracked(item) or id(item) in seen or issubclass(type(item), _NOT_SENT):
            continue
        seen.add(id(item))
        if not issubclass(type(item), Tensor):
            pending += gc.get_referents(item)  # unlike iterating, this runs none of the program's code
            continue
        with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError, OSError):
            if item.is_cuda and (storage := item.untyped_storage()).nbytes() and not _move(storage).name:
                _QUEUED_AT.put(storage, stacks.current_places())


def _forwarded(storage: UntypedStorage) -> Exception:
    error = RuntimeError(
        "Attempted to send CUDA tensor received from another process; this is not currently supported. "
        "Consider cloning before sending."
    )
    if stack := _QUEUED_AT.take(storage):
        incidents.on_silent.tell(incidents.DroppedMessage(type(error).__name__, str(error), stack))
    return error


def _move(storage: UntypedStorage) -> _Mapping:
    """Move a storage's bytes to a file, unless they are in one."""
    with _moving, torch._C.DisableTorchFunction():
        address = storage.data_ptr()
        if (known := _MAPPING.of(storage)) and known.address == address:
            return known
        move_to_file, name = _operator(), _new_name()
        # Written, not copied into the mapping, so that a full disk is an error rather than a signal.
        _path(name).write_bytes((ctypes.c_char * storage.nbytes()).from_address(address))
        move_to_file(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage), str(_path(name)))
        if storage.data_ptr() == address:
            raise limits.cannot_simulate("sharing GPU memory that another library owns")
        mapping = _Mapping(storage.data_ptr(), name)
        _MAPPING.put(storage, mapping)
        weakref.finalize(mapping, _remove, _path(name), os.getpid())
        return mapping


@functools.cache
def _operator() -> Any:
    from samedevice.pytorch.cuda.collectives import core as _defines_the_operator  # noqa: F401

    core.route("samedevice", "CUDA", ["move_to_file_"])
    return torch.ops.samedevice.move_to_file_


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child inherits the finalizer
        path.unlink(missing_ok=True)


def _new_name() -> str:
    return f"{os.urandom(8).hex()}.tensor"


def _path(name: str) -> Path:
    return membership.folder / name
