"""What NCCL does, done over Gloo. Each method blocks, and takes CPU tensors of any dtype and layout."""

import queue
import socket
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch.cuda.collectives import core, nccl_rules

Parts = Sequence[Tensor | None]  # one for each rank

_EXCHANGE, _MESSAGE = 0, 1  # Gloo's tags
_KINDS = ("all_reduce", "reduce", "reduce_scatter", "broadcast", "all_gather", "send and receive")
_HOST = zlib.crc32(socket.gethostname().encode())
_REDUCED_AS_THEY_ARE = (torch.float64, torch.int8, torch.uint8, torch.int32, torch.int64)

_c10d = torch._C._distributed_c10d


class Omission(NamedTuple):
    """For quick runs: which tensors' values are not sent, and how to mark one that was to receive some."""

    applies_to: Callable[[Tensor], bool] = lambda _: False
    mark: Callable[[Tensor], None] = lambda _: None


omission = Omission()


class Transport:
    def __init__(self, gloo: Any) -> None:
        self._gloo, self._rank, self._size = gloo, gloo.rank(), gloo.size()
        self._to_self: queue.SimpleQueue[Tensor] = queue.SimpleQueue()

    def exchange(self, kind: str, gpu: int, outgoing: Parts, incoming: Parts) -> None:
        """Send a part to each rank, and receive one from each."""
        self._agree(kind, gpu, list(map(_size, outgoing)), list(map(_size, incoming)))
        for part in incoming:
            if part is not None and omission.applies_to(part):
                omission.mark(part)
        outgoing, incoming = _without_omitted(outgoing), _without_omitted(incoming)
        buffers = [torch.empty(_size(part), dtype=torch.uint8) for part in incoming]
        works = []
        for peer, (part, buffer) in enumerate(zip(outgoing, buffers, strict=True)):
            if peer != self._rank and len(buffer):
                works.append(self._gloo.recv([buffer], peer, _EXCHANGE))
            if part is not None and part.numel() and peer == self._rank:
                buffer.copy_(_bytes(part))
            elif part is not None and part.numel():
                works.append(self._gloo.send([_bytes(part)], peer, _EXCHANGE))
        _wait(*works)
        for part, buffer in zip(incoming, buffers, strict=True):
            if part is not None:
                _fill(part, buffer)

    def reduced(self, kind: str, gpu: int, tensor: Tensor, operation: str, factor: Any = None) -> Tensor:
        """The reduction of every rank's `tensor`, flat and perhaps of a wider dtype."""
        self._agree(kind, gpu, [_size(tensor)] * self._size, [_size(tensor)] * self._size)
        if omission.applies_to(tensor):
            total = tensor.new_empty(tensor.numel())
            omission.mark(total)
            return total
        if tensor.is_complex():
            real = self._combine(torch.view_as_real(tensor), operation, factor)
            return torch.view_as_complex(real.view(-1, 2))
        return self._combine(tensor, operation, factor)

    def _combine(self, tensor: Tensor, operation: str, factor: Any) -> Tensor:
        wide = torch.float32 if tensor.is_floating_point() else torch.int64
        total = tensor.flatten().to(tensor.dtype if tensor.dtype in _REDUCED_AS_THEY_ARE else wide, copy=True)
        if factor is not None:
            total *= factor
        options = _c10d.AllreduceOptions()
        options.reduceOp = getattr(_c10d.ReduceOp, "SUM" if operation in ("AVG", "PREMUL_SUM") else operation)
        _wait(self._gloo.allreduce([total], options))
        if operation == "AVG":
            total.div_(self._size, rounding_mode=None if total.is_floating_point() else "trunc")
        return total

    def send(self, gpu: int, tensor: Tensor, peer: int) -> Callable[[], None]:
        """Post a copy of `tensor` without blocking. The result waits until it has been received."""
        copy = _bytes(tensor).clone()
        if peer == self._rank:
            self._to_self.put(copy)
            return _wait
        parts = [torch.tensor([_HOST, gpu, len(copy)], device="cpu"), copy]
        works = [self._gloo.send([part], peer, _MESSAGE) for part in parts if len(part)]
        return lambda: _wait(*works)

    def receive(self, gpu: int, tensor: Tensor, peer: int) -> None:
        if peer == self._rank:
            buffer = self._to_self.get()
        else:
            *place, size = self._receive(torch.empty(3, dtype=torch.int64), peer).tolist()
            buffer = self._receive(torch.empty(size, dtype=torch.uint8), peer)
            if place == [_HOST, gpu]:
                raise nccl_rules.duplicate_gpu(self._rank, peer, gpu)
        if len(buffer) != _size(tensor):
            raise nccl_rules.disagreement(
                f"rank {peer} sent {len(buffer)} bytes to a tensor of {_size(tensor)}"
            )
        _fill(tensor, buffer)

    def _receive(self, buffer: Tensor, peer: int) -> Tensor:
        if len(buffer):
            _wait(self._gloo.recv([buffer], peer, _MESSAGE))
        return buffer

    def _agree(self, kind: str, gpu: int, sent: list[int], expected: list[int]) -> None:
        """Raise on every rank unless all are about to do the same. Gloo would abort on a wrong size."""
        own = torch.tensor([_HOST, gpu, _KINDS.index(kind), *sent, *expected])
        table = own.new_empty(self._size, len(own))
        _wait(self._gloo.allgather([list(table)], [own]))
        rows = table.tolist()
        for rank, row in enumerate(rows):
            for peer, other in enumerate(rows):
                if rank < peer and row[:2] == other[:2]:
                    raise nccl_rules.duplicate_gpu(rank, peer, row[1])
                if row[2] != other[2]:
                    raise nccl_rules.disagreement(
                        f"rank {rank} is in {_KINDS[row[2]]}, and rank {peer} in {_KINDS[other[2]]}"
                    )
                given, wanted = row[3 + peer], other[3 + self._size + rank]
                if given != wanted:
                    raise nccl_rules.disagreement(
                        f"in {kind}, rank {rank} gives {given} bytes where rank {peer} expects {wanted}"
                    )


def _without_omitted(parts: Parts) -> Parts:
    return [None if part is None or omission.applies_to(part) else part for part in parts]


def _wait(*works: Any) -> None:
    for work in works:
        core.wait_in_background(work)


def _size(part: Tensor | None) -> int:
    return 0 if part is None else part.numel() * part.element_size()


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8)


def _fill(tensor: Tensor, content: Tensor) -> None:
    if len(content):
        tensor.copy_(content.view(tensor.dtype).view(tensor.shape))
