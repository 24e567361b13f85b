"""The `gloo` backend for GPU tensors. Its own code for them needs the driver, so it is shown their bytes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from samedevice.pytorch.cuda.collectives import copy_rules, core
from samedevice.pytorch.cuda.collectives import gloo_rules as rules
from samedevice.pytorch.cuda.collectives.handler import Handler, on_host
from samedevice.pytorch.cuda.collectives.worker_threads import Work

Tensors = list[Tensor]


class Gloo(Handler):
    """Most real calls copy their tensors to pinned memory and back, and so refuse what `copy_` does."""

    backend_name = "gloo"

    def broadcast(self, tensors: Tensors, options: Any) -> Work:
        return self._forward("broadcast", tensors, options)

    def allreduce(self, tensors: Tensors, options: Any) -> Work:
        return self._forward("allreduce", tensors, options)

    def allreduce_coalesced(self, tensors: Tensors, _options: Any) -> Work:
        raise rules.coalesced_reduction(tensors)

    def reduce(self, tensors: Tensors, options: Any) -> Work:
        return self._forward("reduce", tensors, options)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, options: Any) -> Work:
        _check_copied_inputs("allgather", inputs, tree_leaves(outputs), inputs[0])
        return self._forward("allgather", outputs, inputs, options)

    def _allgather_base(self, whole: Tensor, part: Tensor, options: Any) -> Work:
        _check_copied_inputs("allgather", [part], [whole], part)
        return self._forward("_allgather_base", whole, part, options)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, options: Any) -> Work:
        if any(tensor.is_cuda and tensor.numel() for tensor in inputs):
            raise rules.unchecked("gather", next(tensor for tensor in inputs if tensor.is_cuda))
        return self._forward("allgather_coalesced", outputs, inputs, options)

    def each(self, method: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor], options: Any) -> Work:
        on_gpu = [tensor for tensor in inputs if tensor.is_cuda and tensor.numel()]
        if method == "_allgather_base" and on_gpu:  # Gloo makes one `allgather_coalesced` of them
            raise rules.unchecked("gather", on_gpu[0])
        return super().each(method, outputs, inputs, options)

    def gather(self, outputs: list[Tensors], inputs: Tensors, options: Any) -> Work:
        _check_copied_inputs("gather", inputs, tree_leaves(outputs), inputs[0])
        return self._forward("gather", outputs, inputs, options)

    def gather_into_tensor(self, whole: Tensor, part: Tensor, options: Any) -> Work:
        """Gloo lacks this call, and says so."""
        return self._after([self._gloo.gather_into_tensor(*on_host([whole, part]), options)], [whole])

    def scatter(self, outputs: Tensors, inputs: list[Tensors], options: Any) -> Work:
        _check_copied_inputs("scatter", tree_leaves(inputs), tree_leaves(inputs), outputs[0])
        return self._forward("scatter", outputs, inputs, options)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], options: Any) -> Work:
        return self._forward("reduce_scatter", outputs, inputs, options)

    def _reduce_scatter_base(self, output: Tensor, whole: Tensor, options: Any) -> Work:
        return self._forward("_reduce_scatter_base", output, whole, options)

    def alltoall(self, outputs: Tensors, inputs: Tensors, options: Any) -> Work:
        rules.exchanged_lists([*outputs, *inputs])
        copy_rules.without_repeats(inputs, "Gloo")
        return self._forward("alltoall", outputs, inputs, options)

    def alltoall_base(self, output: Tensor, whole: Tensor, *rest: Any) -> Work:
        rules.exchanged_tensors(output, whole)
        return self._forward("alltoall_base", output, whole, *rest)

    def barrier(self, options: Any) -> Work:
        return self._after([self._gloo.barrier(options)])

    def send(self, tensors: Tensors, *_: int) -> Work:
        raise rules.unchecked("send or receive", tensors[0])

    recv = recv_anysource = send

    def _forward(self, method: str, written: Any, *rest: Any) -> Work:
        """Pass a call to Gloo, with each GPU tensor seen as a CPU tensor."""
        results = tree_leaves(written)
        copy_rules.writable([tensor for tensor in results if tensor.is_cuda], "Gloo")
        aliases = on_host(written)
        work = getattr(self._gloo, method)(aliases, *on_host(rest))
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


def _check_copied_inputs(call: str, inputs: Tensors, listed: Tensors, model: Tensor) -> None:
    """For a call between one tensor, the model, and a list with one like it for each rank."""
    rules.alike(call, listed, model)
    copy_rules.without_repeats(inputs, "Gloo")


def serve_gpus(group: Any) -> None:
    """Stand between `group` and Gloo, if that is its backend for GPU tensors."""
    gpu = torch.device("cuda")
    backend = group._get_backend(gpu) if gpu in group._device_types else None
    if backend is not None and not isinstance(backend, core.Backend) and backend.name() == "gloo":
        relay = Gloo(backend, getattr(backend, "options", None)).as_backend()
        name, description = group.group_name, getattr(group, "group_desc", None)
        # A group holds one backend of each type, and the CPU's tensors keep theirs.
        group._register_backend(gpu, type(group).BackendType.CUSTOM, relay)
        # Its backends keep these for it, and it may ask any of them.
        group._set_group_name(name)
        if description is not None:
            group._set_group_desc(description)
