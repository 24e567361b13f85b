"""The `nccl` backend: check a call as NCCL would, then queue it for the transport."""

import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch import releases
from samedevice.pytorch.cuda.api import devices, streams
from samedevice.pytorch.cuda.collectives import copy_rules, core, worker_threads
from samedevice.pytorch.cuda.collectives import nccl_rules as rules
from samedevice.pytorch.cuda.collectives.handler import Handler, on_host
from samedevice.pytorch.cuda.collectives.transport import Parts, Transport
from samedevice.pytorch.cuda.collectives.worker_threads import Lane, Work
from samedevice.pytorch.engine.natives import nothing
from samedevice.runtime import patches

Tensors = list[Tensor]

_PAIRWISE = "send and receive"  # what NCCL makes of gather, scatter and all-to-all

_groups: "weakref.WeakSet[Nccl]" = weakref.WeakSet()
_serial = itertools.count()


class Nccl(Handler):
    backend_name = "nccl"
    _group_start = _group_end = _shutdown = abort = _set_enable_nan_check = staticmethod(nothing)

    def __init__(self, gloo: Any, options: Any) -> None:
        super().__init__(gloo, options)
        self.uid = next(_serial)
        self._transport = Transport(gloo)
        self._bound: torch.device | None = None
        self._used: list[torch.device] = []
        self._batch: list[Work] | None = None
        self._inboxes: dict[int, Lane] = collections.defaultdict(lambda: Lane(finish_at_exit=False))
        self._outbox = functools.cache(Lane)
        _groups.add(self)

    def __getattr__(self, name: str) -> Any:
        """An instance also has the constants and static methods of the class that programs see."""
        if name.startswith(("NCCL", "get_build_", "get_runtime_")):
            return getattr(torch.distributed.ProcessGroupNCCL, name)
        raise AttributeError(f"'ProcessGroupNCCL' object has no attribute {name!r}")

    def connect(self, device: torch.device) -> None:
        self._bound = device
        self._meet(device)

    def barrier(self, options: Any) -> Work:
        if options.device_ids:
            device = torch.device("cuda", options.device_ids[0])
        else:
            rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else self._rank
            guess = torch.device("cuda", rank % torch.cuda.device_count())
            device = self._bound or min(self._used, key=lambda used: used.index, default=guess)
        if torch.cuda.is_initialized():
            torch.cuda.current_stream(device).synchronize()  # a barrier makes the host wait for the GPU
        return self._meet(device)

    def _meet(self, device: torch.device) -> Work:
        """`torch.zeros` would make `torch.cuda.is_initialized()` true, and a device mesh then sets no GPU."""
        token = torch.ops.aten.zeros([1], dtype=torch.float32, device=device)
        return self.allreduce([token], torch.distributed.AllreduceOptions())

    def allreduce(self, tensors: Tensors, options: Any) -> Work:
        tensor = _reduced_in_place("all_reduce", tensors, options)
        return self._reduce("all_reduce", [tensor], tensor, options)

    def allreduce_coalesced(self, tensors: Tensors, options: Any) -> Work:
        rules.coalesced(tensors)
        rules.reducible(tensors[0])
        rules.data_type(tensors[0])
        return self._after(
            [self._reduce("all_reduce", [tensor], tensor, options) for tensor in tensors], tensors
        )

    def reduce(self, tensors: Tensors, options: Any) -> Work:
        tensor = _reduced_in_place("reduce", tensors, options, checks_float8=False)
        return self._reduce("reduce", [tensor], tensor, options, start=0 if self._is_root(options) else None)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], options: Any) -> Work:
        output, parts = rules.contiguous(rules.only(outputs)), rules.one_for_each_rank(inputs[-1], self._size)
        if not rules.have_one_shape(inputs[-1]):
            rules.own_part("_reduce_oop", parts[self._rank], output)
        return self._reduce_and_scatter(output, inputs[-1] if self._size == 1 else parts, options)

    def _reduce_scatter_base(self, output: Tensor, whole: Tensor, options: Any) -> Work:
        rules.scatters(whole, output, self._size)
        return self._reduce_and_scatter(output, [whole], options)

    def _reduce_and_scatter(self, output: Tensor, parts: Sequence[Tensor], options: Any) -> Work:
        """`parts` are one for each rank, or else one for all."""
        rules.reducible(output)
        rules.chooses_the_gpu(parts[0])
        rules.on_gpu(parts[0])
        if self._size == 1 and releases.NCCL_LONE_RANK_COPIES:
            return self._copy_as_lone_rank(output, parts)
        rules.data_type(output)
        is_whole = len(parts) == 1
        start = self._rank * output.numel() if is_whole else sum(part.numel() for part in parts[: self._rank])
        if not is_whole and parts[self._rank].numel() != output.numel():
            raise rules.disagreement(
                f"rank {self._rank} has {output.numel()} elements for a part of {parts[self._rank].numel()}"
            )
        copied = parts[1:] if rules.have_one_shape(parts) else ()
        return self._reduce("reduce_scatter", parts, output, options, start, copied)

    def _copy_as_lone_rank(self, output: Tensor, parts: Sequence[Tensor]) -> Work:
        copy_rules.writable([output.flatten()], "NCCL")
        given = sum(part.numel() for part in parts)
        if given != output.numel():
            raise RuntimeError(
                f"The size of tensor a ({output.numel()}) must match the size of tensor b "
                f"({given}) at non-singleton dimension 0"
            )
        sources, target = on_host(parts), on_host(output)

        def job(_gpu: int) -> None:
            target.copy_(torch.cat([source.flatten() for source in sources]).view(target.shape))

        return self._queue(job, parts[:1], [output])

    def broadcast(self, tensors: Tensors, options: Any) -> Work:
        tensor = rules.contiguous(rules.only(tensors))
        rules.data_type(tensor, complex_as_real=True)
        outgoing = [
            tensor if self._is_root(options) and peer != self._rank else None for peer in range(self._size)
        ]
        incoming = self._with_root(None if self._is_root(options) else tensor, options)
        return self._exchange("broadcast", outgoing, incoming, tensors)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, _options: Any) -> Work:
        part, parts = rules.contiguous(rules.only(inputs)), rules.one_for_each_rank(outputs[-1], self._size)
        rules.data_type(part, complex_as_real=True)
        is_stacked = rules.have_one_shape(outputs[-1])
        if is_stacked:
            copy_rules.writable(parts, "NCCL")
        else:
            rules.own_part("_broadcast_oop", parts[self._rank], part)
        given = [part, *(parts[:1] if is_stacked else parts)]
        return self._exchange("all_gather", [part] * self._size, parts, parts, given)

    def _allgather_base(self, whole: Tensor, part: Tensor, _options: Any) -> Work:
        rules.contiguous(part)
        return self._gather_from_all(rules.contiguous(whole), part)

    def _gather_from_all(self, whole: Tensor, part: Tensor) -> Work:
        rules.gathers(whole, part, self._size)
        rules.data_type(part, complex_as_real=True)
        return self._exchange("all_gather", [part] * self._size, self._shares(whole), [whole])

    def each(self, method: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor], options: Any) -> Work:
        """The coalesced calls check less than the single ones."""
        rules.chooses_the_gpu(inputs[0])
        pairs = zip(outputs, inputs, strict=True)
        if method == "_allgather_base":
            return self._after([self._gather_from_all(*pair) for pair in pairs], outputs)
        if self._size == 1:
            return self._after(
                [self._reduce_and_scatter(to, [whole], options) for to, whole in pairs], outputs
            )
        return super().each(method, outputs, inputs, options)

    def gather(self, outputs: list[Tensors], inputs: Tensors, options: Any) -> Work:
        is_root = rules.root("gather", options.rootRank, self._size) == self._rank
        part = rules.only(inputs)
        if releases.NCCL_GATHER_MUST_BE_CONTIGUOUS:
            rules.contiguous(part)
        parts = rules.list_of_root("gather", outputs, part, self._size) if is_root else []
        rules.pairwise_data_type(part)
        given = [part, *self._of_peers(parts)]
        return self._exchange(_PAIRWISE, self._with_root(part, options), parts, parts, given)

    def gather_into_tensor(self, whole: Tensor, part: Tensor, options: Any) -> Work:
        is_root = rules.root("gather_single", options.rootRank, self._size) == self._rank
        rules.data_type(rules.contiguous(part))
        if not is_root:
            return self.gather([], [part], options)
        rules.gathers(rules.contiguous(whole), part, self._size, "ProcessGroupNCCL::gather_single: ")
        return self._exchange(_PAIRWISE, self._with_root(part, options), self._shares(whole), [whole])

    def scatter(self, outputs: Tensors, inputs: list[Tensors], options: Any) -> Work:
        is_root = rules.root("scatter", options.rootRank, self._size) == self._rank
        output = rules.only(outputs)
        parts = rules.list_of_root("scatter", inputs, output, self._size) if is_root else []
        if self._size > 1:  # the root copies its own part
            rules.pairwise_data_type(output)
        given = [output, *self._of_peers(parts)]
        return self._exchange(_PAIRWISE, parts, self._with_root(output, options), outputs, given)

    def alltoall(self, outputs: Tensors, inputs: Tensors, _options: Any) -> Work:
        if len(outputs) != self._size or len(inputs) != self._size:
            raise ValueError(f"Expected lists of {self._size} tensors, one for each rank of the group")
        for tensor in (*outputs, *inputs):
            rules.contiguous(tensor)
        if any(tensor.device != outputs[0].device for tensor in (*outputs, *inputs)):
            raise RuntimeError("Tensors must be on the same device")
        rules.pairwise_data_type(inputs[0])
        return self._exchange(_PAIRWISE, inputs, outputs, outputs)

    def alltoall_base(
        self, output: Tensor, whole: Tensor, taken: list[int], given: list[int], _options: Any
    ) -> Work:
        rules.contiguous(output)
        rules.contiguous(whole)
        if taken or given or releases.NCCL_SPLITS_ROWS_EQUALLY:
            outgoing: Parts = whole.detach().split(rules.rows_for_each_rank(whole, given, self._size))
            incoming: Parts = output.detach().split(rules.rows_for_each_rank(output, taken, self._size))
        else:
            outgoing, incoming = self._shares(whole), self._shares(output)
        rules.pairwise_data_type(whole)
        return self._exchange(_PAIRWISE, outgoing, incoming, [output])

    def send(self, tensors: Tensors, peer: int, _tag: int) -> Work:
        """Send without waiting for the receiver, as NCCL does while its buffers have room."""
        self._outbox().submit(self._transport.send(*self._message(tensors, peer)))
        return worker_threads.finished(tensors)

    def recv(self, tensors: Tensors, peer: int, _tag: int) -> Work:
        job = functools.partial(self._transport.receive, *self._message(tensors, peer))
        return self._in_batch(self._inboxes[peer].submit(job, tensors))

    def recv_anysource(self, *_: Any) -> Work:
        raise rules.lacking("recvAnysource")

    def allgather_coalesced(self, *_: Any) -> Work:
        raise rules.lacking("allgather_coalesced")

    def start_coalescing(self) -> None:
        self._batch = []

    def end_coalescing(self) -> Work:
        works, self._batch = self._batch or [], None
        return self._after(works, lane=Lane(finish_at_exit=False)) if works else worker_threads.finished([])

    def drain(self) -> None:
        for lane in (self._lane, *self._inboxes.values()):
            lane.drain()

    def _is_initialized(self) -> bool:
        return bool(self._used)

    def _comm_ptr(self, *_: Any, **_options: Any) -> None:
        self.decline("direct use of NCCL's communicator, its memory pools or its time estimates")

    register_mem_pool = deregister_mem_pool = _start_time_estimate = _end_time_estimate = _comm_ptr

    def get_error(self) -> Any:
        """A failure is raised by the call or the work that meets it, so the group itself has none."""
        return torch._C._distributed_c10d.ErrorType.SUCCESS

    def _is_root(self, options: Any) -> bool:
        return rules.member(options.rootRank, self._size) == self._rank

    def _with_root(self, tensor: Tensor | None, options: Any) -> Parts:
        return [tensor if peer == options.rootRank else None for peer in range(self._size)]

    def _shares(self, whole: Tensor) -> Parts:
        """Equal runs of a tensor's memory, one for each rank."""
        length = whole.numel() // self._size
        return whole.detach().as_strided([self._size, length], [length, 1]).unbind()

    def _of_peers(self, parts: Sequence[Tensor]) -> list[Tensor]:
        return [part for peer, part in enumerate(parts) if peer != self._rank]

    def _message(self, tensors: Tensors, peer: int) -> tuple[int, Tensor, int]:
        tensor = rules.message(rules.only(tensors))
        gpu = devices.installed_index(rules.gpu_of(tensors, self._bound).index)
        return gpu, on_host(tensor), rules.member(peer, self._size)

    def _exchange(
        self,
        kind: str,
        outgoing: Parts,
        incoming: Parts,
        results: Sequence[Tensor],
        given_to_nccl: Sequence[Tensor] = (),
    ) -> Work:
        """By default NCCL is given every tensor. Those that torch copies instead may be on any device."""
        tensors = given_to_nccl or [part for part in (*outgoing, *results) if part is not None]
        sent, received = (on_host(parts) or [None] * self._size for parts in (outgoing, incoming))
        transport = self._transport
        return self._queue(lambda gpu: transport.exchange(kind, gpu, sent, received), tensors, results)

    def _reduce(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        output: Tensor,
        options: Any,
        start: int | None = 0,
        copied: Sequence[Tensor] = (),
    ) -> Work:
        """`output` gets the elements from `start` of the reduction of all of `inputs`, end to end.

        `copied` are those of the last inputs that torch copies to the first one's GPU.
        """
        operation = options.reduceOp.op.name
        rules.reduction(operation, output.dtype)
        factor = on_host(core.premultiplier(options.reduceOp))
        parts, target, transport = on_host(inputs), on_host(output), self._transport

        def job(gpu: int) -> None:
            whole = parts[0] if len(parts) == 1 else torch.cat([part.flatten() for part in parts])
            total = transport.reduced(kind, gpu, whole, operation, factor)
            if start is not None:
                target.copy_(total[start : start + target.numel()].view(target.shape))

        return self._queue(job, [*inputs[: len(inputs) - len(copied)], output], [output])

    def _queue(
        self, job: Callable[[int], None], tensors: Sequence[Tensor], results: Sequence[Tensor]
    ) -> Work:
        device = rules.gpu_of(tensors, self._bound)
        work = self._lane.submit(functools.partial(job, devices.installed_index(device.index)), results)
        if device not in self._used:  # NCCL blocks, and fails, here while it makes its communicator
            work.wait()
            self._used.append(device)
        return self._in_batch(work)

    def _in_batch(self, work: Work) -> Work:
        if self._batch is not None:
            self._batch.append(work)
        return work


def _reduced_in_place(call: str, tensors: Tensors, options: Any, *, checks_float8: bool = True) -> Tensor:
    """The one tensor of `all_reduce` or `reduce`, once it has passed their checks."""
    tensor = rules.only(tensors)
    rules.complex_reduction(call, options.reduceOp.op.name, tensor)
    rules.contiguous(tensor)
    if checks_float8:
        rules.reducible(tensor)
    rules.data_type(tensor, complex_as_real=True)
    return tensor


@functools.cache
def install_once() -> None:
    """Have a wait for a whole GPU also wait for NCCL's work."""
    streams.before_synchronize.add(_drain_all)
    name, reason = "_accelerator_synchronizeDevice", "waiting for a whole GPU also waits for NCCL's streams"
    if patches.is_present(torch._C, name, reason):
        synchronize = getattr(torch._C, name)

        def drain_and_synchronize(*args: Any) -> None:
            _drain_all()
            synchronize(*args)

        patches.replace(torch._C, name, drain_and_synchronize, reason)


def _drain_all() -> None:
    for group in list(_groups):
        group.drain()
