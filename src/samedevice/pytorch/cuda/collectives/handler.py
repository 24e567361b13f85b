"""What the backends for GPU tensors have in common."""

import datetime
import socket
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from samedevice.pytorch.cuda.collectives.core import native
from samedevice.pytorch.cuda.collectives.worker_threads import Lane, Work
from samedevice.runtime import limits


def on_host(value: Any) -> Any:
    """`value` with each GPU tensor in it, at any depth of lists, seen as a CPU tensor."""
    if isinstance(value, list | tuple):
        return [on_host(item) for item in value]
    if not (isinstance(value, Tensor) and value.is_cuda):
        return value
    with torch.inference_mode(False):  # other threads may not write an inference tensor
        return torch.ops.samedevice.host_alias(value.detach())


def connect_gloo(store: Any, rank: int, size: int, timeout: datetime.timedelta) -> Any:
    """Ranks on one machine meet on loopback: a program for NCCL has not chosen a network for Gloo."""
    c10d = torch._C._distributed_c10d
    attempt = store.add(
        f"samedevice/attempts/{rank}", 1
    )  # a destroyed group leaves its addresses in the store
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
        self._lane = Lane()
        self._splits = 0

    def as_backend(self) -> Any:
        return native.Backend(self.backend_name, self._rank, self._size, self)

    def each(self, method: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor], options: Any) -> Work:
        works = [getattr(self, method)(*pair, options) for pair in zip(outputs, inputs, strict=True)]
        return self._after(works, outputs)

    def _after(self, works: Sequence[Work], results: Sequence[Tensor] = (), lane: Lane | None = None) -> Work:
        return (lane or self._lane).submit(lambda: list(map(native.wait_in_background, works)), results)

    def split(self, store: Any, ranks: list[int], timeout: datetime.timedelta) -> Any:
        self._splits += 1
        gloo = connect_gloo(store, ranks.index(self._rank), len(ranks), timeout)
        return type(self)(gloo, self.options).as_backend()

    def connect(self, device: torch.device) -> None:
        """The group is bound to a GPU, by `device_id`."""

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
