"""Launching a kernel: CUDA's checks, and then each program of the grid in turn."""

import itertools
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from samedevice.errors import CannotSimulate
from samedevice.pytorch import engine_errors, incidents, program_stack, releases
from samedevice.pytorch.ecosystem.triton import arguments, walker
from samedevice.pytorch.ecosystem.triton.arguments import Argument
from samedevice.pytorch.ecosystem.triton.builder import AssertionFailed, Builder
from samedevice.pytorch.ecosystem.triton.memory import Fault, Memory, Region
from samedevice.pytorch.ecosystem.triton.walker import FrontEnd
from samedevice.pytorch.engine import core
from samedevice.runtime import debug, limits

Grid = tuple[int, ...]

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_MOST_SAMPLED_ROUNDS = 256  # of a loop within a program


class Shortcut(NamedTuple):
    """How a quick run saves work. Each function takes CPU aliases."""

    is_sampled: Callable[[list[Tensor], int], bool]  # given the tensors, and the number of programs
    is_real: Callable[[Tensor], bool]
    mark_unreal: Callable[[Tensor], None]


shortcut: Shortcut | None = None

_one_at_a_time = threading.RLock()


def launch(source: Any, front_end: FrontEnd, grid: Grid, /, **given: Any) -> None:
    regions: list[Region] = []
    prepared = arguments.prepare(source.signature, given, regions)
    if not math.prod(grid):
        return
    if not all(0 < size <= largest for size, largest in zip(grid, _LARGEST_GRID, strict=True)):
        raise engine_errors.refusal(RuntimeError("Triton Error [CUDA]: invalid argument"))

    def run() -> None:
        with _one_at_a_time, np.errstate(all="ignore"):
            _Launch(source.fn, front_end, grid, regions).run(prepared)

    if core.is_capturing():
        core.add_to_capture(run)
    else:
        run()


class _Launch:
    def __init__(self, kernel: Any, front_end: FrontEnd, grid: Grid, regions: list[Region]) -> None:
        self._kernel, self._grid = kernel, grid
        tensors = [region.alias for region in regions]
        self._is_sampled = shortcut is not None and shortcut.is_sampled(tensors, math.prod(grid))
        self._unreal = [tensor for tensor in tensors if shortcut and not shortcut.is_real(tensor)]
        self._memory = Memory(regions, self._report)
        self._builder = Builder(self._memory, front_end.options)
        self._builder.set_grid_dim(*grid)
        most_rounds = _MOST_SAMPLED_ROUNDS if self._is_sampled or self._unreal else None
        self._walk = walker.Walk(front_end, self._builder, most_rounds)
        self._reported: set[object] = set()

    def run(self, prepared: list[Argument]) -> None:
        try:
            values = [argument(self._walk.semantic) for argument in prepared]
            for program in self._programs():
                self._builder.set_grid_idx(*program)
                self._walk.call(self._kernel, values)
        except AssertionFailed as failed:
            if not self._may_be_misled():
                raise self._device_assert(str(failed)) from None
        except Exception as error:
            raise self._limit(error) from None
        if shortcut and (self._is_sampled or self._unreal):
            for region in self._memory.written:
                shortcut.mark_unreal(region.alias)

    def _programs(self) -> Iterable[Grid]:
        if self._is_sampled:  # the first, the middle one and the last
            return dict.fromkeys(tuple((size - 1) * step // 2 for size in self._grid) for step in range(3))
        return ((x, y, z) for z, y, x in itertools.product(*map(range, reversed(self._grid))))

    def _may_be_misled(self) -> bool:
        """Whether a quick run's placeholders may have decided an address or a condition."""
        has_unreal_integers = any(not tensor.is_floating_point() for tensor in self._unreal)
        return has_unreal_integers or (bool(self._unreal) and self._builder.has_made_integer_of_float)

    def _report(self, fault: Fault) -> None:
        within_kernel = self._walk.places()
        if within_kernel[-1] in self._reported or self._may_be_misled():
            return
        self._reported.add(within_kernel[-1])
        launched_at = program_stack.places()
        incidents.on_silent.tell(
            incidents.StrayAccess(*fault, self._builder.grid_idx, launched_at, within_kernel)
        )

    def _device_assert(self, complaint: str) -> Exception:
        name = f"the Triton kernel {self._kernel.__name__}"
        error = releases.CudaError(f"CUDA error: device-side assert triggered\n{name}: {complaint}")
        stack = [*program_stack.places(), *self._walk.places()]
        incidents.remember(error, incidents.DeviceAssert(name, complaint or "an assertion fails", stack))
        return error

    def _limit(self, error: BaseException) -> CannotSimulate:
        """The front end has accepted the kernel, so whatever fails now is the interpreter's lack."""
        debug.show_error(f"interpret {self._kernel.__name__}", error)
        while error.__cause__:
            error = error.__cause__
        where = f" on line {places[-1].line}" if (places := self._walk.places()) else ""
        lack = str(error) if type(error) is NotImplementedError else f"{type(error).__name__}: {error}"
        return limits.cannot_simulate(
            f"the Triton kernel {self._kernel.__name__}, for what it does{where} ({lack}); "
            "use the plain PyTorch path in its place"
        )
