"""Compilers that would generate GPU code. Programs are traced as usual, and their graphs run eagerly."""

import functools
import sys
from types import ModuleType
from typing import Any

import torch

from samedevice.pytorch.cuda.api.natives import replace_public
from samedevice.runtime import limits
from samedevice.runtime.import_hooks import after_import


def _uses_gpu(graph: Any, inputs: Any) -> bool:
    values = [*inputs, *(node.meta.get("example_value", node.meta.get("val")) for node in graph.graph.nodes)]
    return any(isinstance(value, torch.Tensor) and value.is_cuda for value in values)


def _bypass_inductor() -> None:
    wrapper = torch._TorchCompileInductorWrapper
    generate = wrapper.__call__

    @functools.wraps(generate)
    def generate_for_cpu_only(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        if _uses_gpu(graph, inputs):
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        return generate(self, graph, inputs, **options)

    wrapper.__call__ = generate_for_cpu_only


def _leave_ungraphed(callables: Any, *_args: Any, **_kwargs: Any) -> Any:
    """A graphed callable computes what the callable does."""
    return callables


def _hide_triton(module: ModuleType) -> None:
    vars(module)["has_triton"] = lambda: False


def _refuse_triton_kernels(module: ModuleType) -> None:
    def launcher(kernel: Any, _grid: Any) -> Any:
        def launch(*_args: Any, **_kwargs: Any) -> None:
            function = kernel
            while hasattr(function, "fn"):  # autotuners and heuristics wrap the kernel
                function = function.fn
            raise limits.cannot_simulate(f"the Triton kernel {function.__name__}")

        return launch

    module.KernelInterface.__getitem__ = launcher


def _satisfy_stream_bases() -> None:
    """Dynamo in older releases insists on these abstract classes."""
    bases = sys.modules.get("torch._streambase")
    for name in ("Stream", "Event"):
        if hasattr(base := getattr(bases, f"_{name}Base", None), "register"):
            base.register(getattr(torch.cuda, name))  # type: ignore[union-attr]


def install() -> None:
    _satisfy_stream_bases()
    torch._C._jit_override_can_fuse_on_gpu(False)
    torch._C._jit_set_texpr_fuser_enabled(False)
    _bypass_inductor()
    replace_public("make_graphed_callables", _leave_ungraphed, torch.cuda.graphs)
    after_import("torch.utils._triton", _hide_triton)
    after_import("triton.runtime.jit", _refuse_triton_kernels)
