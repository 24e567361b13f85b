"""One launch of a kernel: from the addresses that it is given to the tensors that they point into.

The caller has those tensors in its variables. Only they tell on which device an address is, and how far its
memory goes.
"""

from collections.abc import Callable, Iterator, Sequence
from types import FrameType

import torch
from torch import Tensor

from samedevice.pytorch import engine_errors, releases
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.aliases import host_alias
from samedevice.pytorch.explanations import explained
from samedevice.runtime import limits

Address = int | None

# Each is shown what a kernel reads and what it writes, and answers whether it has taken the kernel's place.
shortcuts: list[Callable[[Sequence[Tensor], Sequence[Tensor]], bool]] = []

# The memory that the CPU and every GPU share, by its address. As in bitsandbytes, it is never freed.
managed: dict[int, Tensor] = {}


class Launch:
    """It hands out flat CPU tensors over the kernel's memory, so nothing made from them is booked."""

    def __init__(self, kernel: str, caller: FrameType) -> None:
        self._kernel, self._caller = kernel, caller
        self._first_on_gpu: tuple[str, Tensor] | None = None
        self._read: list[Tensor] = []
        self._written: list[Tensor] = []

    def reads(self, address: Address, count: int, dtype: torch.dtype = torch.float32) -> Tensor:
        self._read.append(self._elements_at(address, count, dtype))
        return self._read[-1]

    def writes(self, address: Address, count: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Also for memory that the kernel reads first."""
        self._written.append(self._elements_at(address, count, dtype))
        return self._written[-1]

    def must_compute(self) -> bool:
        """A kernel asks this once it has named all of its memory."""
        return not any(takes_over(self._read, self._written) for takes_over in shortcuts)

    def _elements_at(self, address: Address, count: int, dtype: torch.dtype) -> Tensor:
        elements = torch.empty(0, dtype=dtype, device="cpu")
        if not count:
            return elements
        name, tensor = self._tensor_at(address)
        self._require_within_reach(name, tensor)
        storage = host_alias(tensor).untyped_storage()
        start, misalignment = divmod(tensor.data_ptr() - storage.data_ptr(), dtype.itemsize)
        if misalignment or (start + count) * dtype.itemsize > storage.nbytes():
            needed = f"bitsandbytes' kernel {self._kernel} going beyond the end of `{name}`"
            raise limits.cannot_simulate(f"{needed} (check that tensor's shape and dtype)")
        return elements.set_(storage, start, (count,))

    def _tensor_at(self, address: Address) -> tuple[str, Tensor]:
        for name, tensor in _tensors_of(self._caller):
            if tensor.data_ptr() == address:
                return name, tensor
        needed = f"bitsandbytes' kernel {self._kernel} on a bare address"
        raise limits.cannot_simulate(f"{needed} (keep its tensor in a variable of the calling function)")

    def _require_within_reach(self, name: str, tensor: Tensor) -> None:
        """A kernel reaches the memory of its own GPU, and managed and pinned memory."""
        if not tensor.is_cuda:
            if tensor.data_ptr() not in managed and not core.is_pinned(tensor.data_ptr()):
                raise _illegal_access(f"`{name}` on {tensor.device}")
            return
        first_name, first = self._first_on_gpu = self._first_on_gpu or (name, tensor)
        if tensor.device != first.device:
            raise _illegal_access(f"`{name}` on {tensor.device} and `{first_name}` on {first.device}")


def _tensors_of(frame: FrameType) -> Iterator[tuple[str, Tensor]]:
    """The tensors in a function's variables, and then in their attributes, as of a quantization state."""
    variables = dict(frame.f_locals)
    for name, value in variables.items():
        if _has_address(value):
            yield name, value
    for name, value in variables.items():
        for attribute, member in getattr(value, "__dict__", {}).items():
            if _has_address(member):
                yield f"{name}.{attribute}", member


def _has_address(value: object) -> bool:
    return issubclass(type(value), Tensor) and torch._C._has_storage(value)


def _illegal_access(given: str) -> Exception:
    """A GPU reports it at some later call, or ends the process. Here it is raised at once."""
    explanation = f"a kernel of bitsandbytes was given {given}"
    message = explained("CUDA error: an illegal memory access was encountered", explanation)
    return engine_errors.refusal(releases.CudaError(message))
