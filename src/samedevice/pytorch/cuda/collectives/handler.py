"""What the backends for GPU tensors have in common."""

import datetime
import functools
import socket
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samedevice.pytorch.cuda.collectives import core, worker_threads
from samedevice.pytorch.cuda.collectives.worker_threads import Lane, Work
from samedevice.pytorch.engine.aliases import host_alias
from samedevice.runtime import limits, patches


@functools.cache
def install_once() -> None:
    """Make the patches that need the core, which is compiled when the program makes its first group."""
    core.install_timer()
    patches.record_native("DistributedDataParallel's timer for CUDA", "it uses the driver's events")
    worker_threads.install()


def on_host(value: Any) -> Any:
    """`value` with each GPU tensor in it, at any depth of lists, seen as a CPU tensor."""
    with torch.inference_mode(False):  # other threads may not write an inference tensor
        return tree_map_only(Tensor, host_alias, value)


def connect_gloo(store: Any, rank: int, size: int, timeout: datetime.timedelta) -> Any:
    """A Gloo backend for these ranks.

    Ranks on one machine meet on loopback, since a program for NCCL has not chosen a network for Gloo.
    """
    c10d = torch._C._distributed_c10d
    # A destroyed group leaves its addresses in the store, so each attempt gets keys of its own.
    attempt = store.add(f"samedevice/attempts/{rank}", 1)
    store = c10d.PrefixStore(f"samedevice/{attempt}", store)
    store.set(f"host/{rank}", socket.gethostname())
    if len({store.get(f"host/{peer}") for peer in range(size)}) > 1:
        return c10d.ProcessGroupGloo(store, rank, size, timeout)
    options = c10d.ProcessGroupGloo._Options()
    options._devices, options._timeout = [c10d.ProcessGroupGloo.create_device(hostname="127.0.0.1")], timeout
    return c10d.ProcessGroupGloo(store, rank, size, options)


class Handler:
    """Answers the calls of a native backend, whose attributes are also looked up here."""

    backend_name: str

    def __init__(self, gloo: Any, options: Any) -> None:
        self.options = options
        self._gloo, self._rank, self._size = gloo, gloo.rank(), gloo.size()
        self._lane = Lane(backend_errors=self.backend_name == "nccl")
        self._splits = 0

    def as_backend(self) -> Any:
        return core.Backend(self.backend_name, self._rank, self._size, self)

    def each(self, method: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor], options: Any) -> Work:
        """Run a collective for each pair of tensors, which is what its coalesced form does."""
        works = [getattr(self, method)(*pair, options) for pair in zip(outputs, inputs, strict=True)]
        return self._after(works, outputs)

    def _after(self, works: Sequence[Work], results: Sequence[Tensor] = (), lane: Lane | None = None) -> Work:
        """Work that is complete when all of `works` are."""
        return (lane or self._lane).submit(lambda: list(map(core.wait_in_background, works)), results)

    def split(self, store: Any, ranks: list[int], timeout: datetime.timedelta) -> Any:
        self._splits += 1
        gloo = connect_gloo(store, ranks.index(self._rank), len(ranks), timeout)
        return type(self)(gloo, self.options).as_backend()

    def connect(self, device: torch.device) -> None:
        """Called when the group is bound to a GPU, by `device_id`."""

    def drain(self) -> None:
        self._lane.drain()

    def decline(self, needed: str) -> NoReturn:
        raise limits.cannot_simulate(needed)

    def comm_split_count(self) -> int:
        return self._splits

    def perform_nocolor_split(self, _device: torch.device) -> None:
        """Ranks outside a new group have no part in making it."""

    def _set_default_timeout(self, timeout: datetime.timedelta) -> None:
        self._gloo._set_default_timeout(timeout)
