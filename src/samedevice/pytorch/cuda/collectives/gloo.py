"""The `gloo` backend for GPU tensors. Its own code for them needs the driver, so it is shown their bytes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from samedevice.pytorch.cuda.collectives import core
from samedevice.pytorch.cuda.collectives.handler import Handler, on_host
from samedevice.pytorch.cuda.collectives.worker_threads import Work


def _forwarded(method: str) -> Callable[..., Work]:
    """A method that passes its call to Gloo, with each GPU tensor seen as a CPU tensor."""

    def start(self: "Gloo", written: Any, *rest: Any) -> Work:
        aliases = on_host(written)
        work = getattr(self._gloo, method)(aliases, *on_host(rest))
        results = tree_leaves(written)
        for device in {tensor.device for tensor in results if tensor.is_cuda}:
            torch.cuda.current_stream(device).synchronize()  # Gloo works on copies in the host's memory
        if not any(tensor.is_sparse for tensor in results):
            return self._after([work], results)

        @torch.inference_mode()
        def copy_back() -> None:  # a sparse result has parts of its own
            core.wait_in_background(work)
            for tensor, alias in zip(results, aliases, strict=True):
                tensor.copy_(alias.to(tensor.device))

        return self._lane.submit(copy_back, results)

    return start


class Gloo(Handler):
    backend_name = "gloo"

    broadcast = _forwarded("broadcast")
    allreduce = _forwarded("allreduce")
    allreduce_coalesced = _forwarded("allreduce_coalesced")
    reduce = _forwarded("reduce")
    allgather = _forwarded("allgather")
    _allgather_base = _forwarded("_allgather_base")
    allgather_coalesced = _forwarded("allgather_coalesced")
    gather = _forwarded("gather")
    gather_into_tensor = _forwarded("gather_into_tensor")
    scatter = _forwarded("scatter")
    reduce_scatter = _forwarded("reduce_scatter")
    _reduce_scatter_base = _forwarded("_reduce_scatter_base")
    alltoall = _forwarded("alltoall")
    alltoall_base = _forwarded("alltoall_base")

    def barrier(self, options: Any) -> Work:
        return self._after([self._gloo.barrier(options)])

    def send(self, tensors: list[Tensor], *_: int) -> Work:
        raise RuntimeError(
            f"Gloo cannot send or receive a tensor on {tensors[0].device} "
            "(it does not check this: it would give the GPU's address to a socket)"
        )

    recv = recv_anysource = send


def serve_gpus(group: Any) -> None:
    """Stand between `group` and Gloo, if that is its backend for GPU tensors."""
    gpu = torch.device("cuda")
    backend = group._get_backend(gpu) if gpu in group._device_types else None
    if backend is not None and not isinstance(backend, core.Backend) and backend.name() == "gloo":
        relay = Gloo(backend, getattr(backend, "options", None)).as_backend()
        # A group holds one backend of each type, and the CPU's tensors keep theirs.
        group._register_backend(gpu, type(group).BackendType.CUSTOM, relay)
