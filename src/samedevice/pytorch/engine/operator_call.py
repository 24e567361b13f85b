"""An operator call, reduced to what the rules may look at, and their answer."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from samedevice.model.devices import Device
from samedevice.pytorch.engine import core


class OperandKind(IntEnum):
    TENSOR = core.TENSOR_OPERAND
    DEVICE = core.DEVICE_OPERAND
    GENERATOR = core.GENERATOR_OPERAND


class OperandTraits(NamedTuple):
    """What the rules may know of an argument that has a device. Equal items of a list appear once."""

    name: str
    kind: int
    device: Device
    dtype: str  # as C++ spells it: `Long`
    zero_dim: bool
    many_dims: bool  # more than 25
    empty: bool
    python_number: bool
    plain: bool  # contiguous, not channels-last as well, and of at most five dimensions
    written: bool

    @property
    def on_gpu(self) -> bool:
        return self.device.is_gpu

    @property
    def cpu_scalar(self) -> bool:
        return self.zero_dim and self.device.is_cpu

    @property
    def legacy_type(self) -> str:
        if self.device.type == "mps":
            return f"MPS{self.dtype}Type"
        return f"torch.cuda.{self.dtype}Tensor" if self.on_gpu else f"torch.{self.dtype}Tensor"


def family_of(operator: str) -> str:
    """The name that in-place, `out=` and other overloads share: `add` for `aten::add_.Tensor`."""
    name = operator.removeprefix("aten::").partition(".")[0]
    return re.sub(r"^__i?(\w+)__$", r"__\1__", name) if name.endswith("__") else name.removesuffix("_")


class OperatorCall(NamedTuple):
    """A call without its values and shapes, so that one verdict serves for many calls."""

    operator: str  # with namespace and overload: `aten::add.Tensor`
    key: str  # the dispatch key: `CUDA`, `SparseCUDA`...
    tensors: Sequence[OperandTraits]
    device: Device | None  # a factory's `device=`
    generator: Device | None  # the generator's device
    options: Mapping[str, bool | str]  # the flags and short strings among the arguments

    @classmethod
    def from_core(
        cls, operator: str, key: str, rows: Sequence[tuple[Any, ...]], options: Mapping[str, bool | str]
    ) -> "OperatorCall":
        operands = [OperandTraits(name, kind, Device.of(device), *rest) for name, kind, device, *rest in rows]
        others = {operand.kind: operand.device for operand in operands}
        tensors = [operand for operand in operands if operand.kind == OperandKind.TENSOR]
        return cls(
            operator, key, tensors, others.get(OperandKind.DEVICE), others.get(OperandKind.GENERATOR), options
        )

    @property
    def name(self) -> str:
        return self.operator.removeprefix("aten::")

    @property
    def family(self) -> str:
        return family_of(self.operator)

    @property
    def is_dense(self) -> bool:
        """False if a tensor is sparse, nested or quantized."""
        return self.key in ("CUDA", "MPS")

    @property
    def first_gpu(self) -> Device | None:
        return next((tensor.device for tensor in self.tensors if tensor.on_gpu), None)

    @property
    def spans_devices(self) -> bool:
        return len({tensor.device for tensor in self.tensors}) > 1

    def named(self, *names: str) -> list[OperandTraits]:
        """The tensors that were given for these parameters, in the order of the names."""
        return [tensor for name in names for tensor in self.tensors if tensor.name == name]

    def without(self, dropped: Sequence[OperandTraits]) -> "OperatorCall":
        return self._replace(tensors=[tensor for tensor in self.tensors if tensor not in dropped])


class Verdict(NamedTuple):
    """How the core is to run a call."""

    device: int = -1  # where the results go; -1 is the current GPU
    on_host: bool = True  # the kernel gets CPU aliases, rather than the arguments as they are
    stand_in: str | None = None  # an operator of ours that runs in place of the CPU's kernel
    host_results: int = 0  # a bit for each result that stays on the CPU
    bumps_versions: bool = False  # CUDA's kernel, not autograd's wrapper, marks written tensors as changed
    waits: bool = False  # the host waits for the GPU
    copies: bool = False  # `copy_` between devices


def gpu_number(device: Device | None) -> int:
    """A GPU as a verdict gives it."""
    return -1 if device is None or device.number is None else device.number


class Refused(Exception):
    """What a rule raises. It carries the error that the GPU would give."""

    def __init__(self, message: str, kind: type[Exception] = RuntimeError) -> None:
        self.error = kind(message)
