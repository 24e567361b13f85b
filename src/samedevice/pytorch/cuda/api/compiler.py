"""Compilers that would generate GPU code. Programs are traced as usual, and their graphs run eagerly."""

import sys
from typing import Any

import torch

from samedevice.pytorch.cuda.api.natives import replace_public
from samedevice.runtime import patches


def _uses_gpu(graph: Any, inputs: Any) -> bool:
    values = [*inputs, *(node.meta.get("example_value", node.meta.get("val")) for node in graph.graph.nodes)]
    return any(isinstance(value, torch.Tensor) and value.is_cuda for value in values)


def _bypass_inductor() -> None:
    wrapper = torch._TorchCompileInductorWrapper
    generate = wrapper.__call__

    @patches.wrapping(wrapper, "__call__", "Inductor would generate Triton kernels")
    def generate_for_cpu_only(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        if _uses_gpu(graph, inputs):
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        return generate(self, graph, inputs, **options)


def _leave_ungraphed(callables: Any, *_args: Any, **_kwargs: Any) -> Any:
    """`make_graphed_callables`: a graphed callable computes what the callable does."""
    return callables


def _satisfy_stream_bases() -> None:
    """Register our streams and events with the abstract classes on which Dynamo insists in older releases."""
    bases = sys.modules.get("torch._streambase")
    for name in ("Stream", "Event"):
        if hasattr(base := getattr(bases, f"_{name}Base", None), "register"):
            base.register(getattr(torch.cuda, name))  # type: ignore[union-attr]


def install() -> None:
    _satisfy_stream_bases()
    torch._C._jit_override_can_fuse_on_gpu(False)
    torch._C._jit_set_texpr_fuser_enabled(False)
    patches.record_native("TorchScript's fusers", "they would compile CUDA kernels")
    _bypass_inductor()
    replace_public(
        "make_graphed_callables", _leave_ungraphed, "CUDA graphs cannot be simulated", torch.cuda.graphs
    )
