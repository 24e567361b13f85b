"""What `triton.compile` gives: a kernel that has passed Triton's front end, and is run by interpretation."""

import functools
import operator
from types import SimpleNamespace
from typing import Any

import triton
from triton.compiler import compiler

from samedevice.pytorch import engine_errors, python_operators
from samedevice.pytorch.ecosystem.triton import launch, releases
from samedevice.pytorch.ecosystem.triton.walker import FrontEnd
from samedevice.runtime import limits

_MOST_THREADS = 1024
_WARP = 32
# Only generated code could tell these. Programs divide by them, to find how many programs fit a GPU.
_NOMINAL_REGISTERS = 32
_NOMINAL_SHARED_MEMORY = 2**10


class _Assembly(dict[str, str]):
    def __missing__(self, stage: str) -> str:
        raise limits.cannot_simulate(f"the generated code of a Triton kernel ({stage})")


class Kernel(compiler.CompiledKernel):
    module = function = packed_metadata = None
    n_regs, n_spills, n_max_threads = _NOMINAL_REGISTERS, 0, _MOST_THREADS

    def __init__(self, src: Any, target: Any, options: dict[str, Any] | None) -> None:
        """Raises Triton's own `CompilationError` for a kernel that it would not compile."""
        if type(src) is not compiler.ASTSource:
            raise limits.cannot_simulate(
                "Triton kernels that are written in Gluon, or given as compiled code"
            )
        target = target or triton.runtime.driver.active.get_current_target()
        backend = compiler.make_backend(target)
        parsed = backend.parse_options(dict(options or {}))
        self.front_end = FrontEnd(backend, parsed)
        try:
            releases.call_with_known(src.make_ir, target=target, **self.front_end.settings())
        except Exception as error:
            compiler.filter_traceback(error)
            raise
        self.src, self.name, self.hash, self.asm = src, src.name, src.hash(), _Assembly()
        self.metadata = SimpleNamespace(
            **vars(parsed) | {"name": self.name, "target": target, "shared": _NOMINAL_SHARED_MEMORY}
        )

    def _init_handles(self) -> None:
        if (threads := self.metadata.num_warps * _WARP) > _MOST_THREADS:
            raise triton.OutOfResources(threads, _MOST_THREADS, "threads")

    def launch_metadata(self, *_launch: Any) -> None:
        return None

    def run(self, *words: Any) -> None:
        """Takes the grid, six words for the driver and its hooks, and then the kernel's arguments."""
        self._init_handles()
        grid, arguments = tuple(map(operator.index, words[:3])), words[9:]
        try:
            python_operators.call(
                python_operators.TRITON_KERNEL,
                functools.partial(launch.launch, self.src, self.front_end, grid),
                dict(zip(self.src.fn.arg_names, arguments, strict=True)),
            )
        except Exception as error:
            if engine_errors.behind(str(error)):  # on a GPU it comes from native code, which has no frames
                error.__traceback__ = None
            raise
