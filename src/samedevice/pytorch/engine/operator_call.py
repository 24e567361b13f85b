"""An operator call, reduced to what the rules may look at, and their answer."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple


class Kind(IntEnum):
    TENSOR = 0
    DEVICE = 1
    GENERATOR = 2


class Operand(NamedTuple):
    """An argument that has a device. Equal items of a list appear once."""

    name: str
    kind: int
    device: str
    dtype: str  # as C++ spells it: `Long`
    zero_dim: bool
    empty: bool
    python_number: bool
    written: bool

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def cpu_scalar(self) -> bool:
        return self.zero_dim and self.device == "cpu"

    @property
    def legacy_type(self) -> str:
        return f"torch.cuda.{self.dtype}Tensor" if self.on_gpu else f"torch.{self.dtype}Tensor"


class Call(NamedTuple):
    operator: str  # with namespace and overload: `aten::add.Tensor`
    key: str  # the dispatch key: `CUDA`, `SparseCUDA`...
    tensors: Sequence[Operand]
    device: str | None  # a factory's `device=`
    generator: str | None  # the generator's device
    options: Mapping[str, bool | str]  # the flags and short strings among the arguments

    @classmethod
    def from_core(
        cls, operator: str, key: str, rows: Sequence[tuple[Any, ...]], options: Mapping[str, bool | str]
    ) -> "Call":
        operands = [Operand(*row) for row in rows]
        others = {operand.kind: operand.device for operand in operands}
        tensors = [operand for operand in operands if operand.kind == Kind.TENSOR]
        return cls(operator, key, tensors, others.get(Kind.DEVICE), others.get(Kind.GENERATOR), options)

    @property
    def name(self) -> str:
        return self.operator.removeprefix("aten::")

    @property
    def family(self) -> str:
        """The name that in-place, `out=` and other overloads share: `add` for `aten::add_.Tensor`."""
        name = self.name.partition(".")[0]
        return re.sub(r"^__i?(\w+)__$", r"__\1__", name) if name.endswith("__") else name.removesuffix("_")

    def named(self, *names: str) -> list[Operand]:
        return [tensor for name in names for tensor in self.tensors if tensor.name == name]

    def without(self, dropped: Sequence[Operand]) -> "Call":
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


class Refusal(Exception):
    """Carries the error that CUDA would raise."""

    def __init__(self, message: str, kind: type[Exception] = RuntimeError) -> None:
        self.error = kind(message)
