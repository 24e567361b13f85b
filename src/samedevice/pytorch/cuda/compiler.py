"""Compilers that would generate GPU code. Programs are traced as usual, and their graphs run eagerly."""

import functools
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch

from samedevice.runtime import limits, patches
from samedevice.runtime.import_hooks import after_import

_REASON = "Inductor would generate GPU code"


def _uses_gpu(graph: Any, inputs: Any) -> bool:
    values = [*inputs, *(node.meta.get("example_value", node.meta.get("val")) for node in graph.graph.nodes)]
    return any(isinstance(value, torch.Tensor) and value.is_cuda for value in values)


def _run_eagerly(graph: Any, inputs: Any, *, with_cuda_graphs: bool) -> Any:
    """A function for a graph of Dynamo's, made by AOTAutograd as Inductor's would be."""
    if not with_cuda_graphs:
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.backends.debugging import boxed_nop
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    from samedevice.pytorch.cuda.graphs import trees

    def compile_part(role: trees.Role, part: Any, part_inputs: Any) -> Any:
        return trees.graphed(part, boxed_nop(part, part_inputs), role)

    return aot_autograd(
        inference_compiler=functools.partial(compile_part, trees.Role.INFERENCE),
        fw_compiler=functools.partial(compile_part, trees.Role.FORWARD),
        bw_compiler=functools.partial(compile_part, trees.Role.BACKWARD),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(graph, inputs)


def _wants_cuda_graphs(options: Mapping[str, Any]) -> bool:
    from torch._inductor import config

    return all(
        options.get(f"triton.{name}", getattr(config.triton, name))
        for name in ("cudagraphs", "cudagraph_trees")
    )


def _bypass_default_backend() -> None:
    """`_bypass_inductor` would serve, but it takes seconds to import what that patches."""
    wrapper = torch._TorchCompileInductorWrapper
    generate = wrapper.__call__

    @patches.wrapping(wrapper, "__call__", _REASON)
    def generate_for_cpu_only(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        if _uses_gpu(graph, inputs):
            return _run_eagerly(graph, inputs, with_cuda_graphs=_wants_cuda_graphs(self.config))
        return generate(self, graph, inputs, **options)


def _bypass_inductor(module: ModuleType) -> None:
    """For a program, or a back end of its own, that calls Inductor itself."""
    compile_fx, compile_fx_inner = module.compile_fx, module.compile_fx_inner

    @patches.wrapping(module, "compile_fx", _REASON)
    def compile_for_cpu_only(model_: Any, example_inputs_: Any, *args: Any, **options: Any) -> Any:
        if not _uses_gpu(model_, example_inputs_):
            return compile_fx(model_, example_inputs_, *args, **options)
        if module.V.aot_compilation is True:
            raise limits.cannot_simulate(
                "AOTInductor for a GPU; run the exported program's `module()` instead"
            )
        if not any("example_value" in node.meta for node in model_.graph.nodes):  # it is not Dynamo's
            return model_
        with_cuda_graphs = _wants_cuda_graphs(options.get("config_patches") or {})
        return _run_eagerly(model_, example_inputs_, with_cuda_graphs=with_cuda_graphs)

    @patches.wrapping(module, "compile_fx_inner", _REASON)
    def compile_part_for_cpu_only(gm: Any, example_inputs: Any, *args: Any, **options: Any) -> Any:
        from torch._dynamo.backends.debugging import boxed_nop

        if _uses_gpu(gm, example_inputs):
            return boxed_nop(gm, example_inputs)
        return compile_fx_inner(gm, example_inputs, *args, **options)


def _bypass_graph_backend(module: ModuleType) -> None:
    backend = functools.partial(_run_eagerly, with_cuda_graphs=True)
    patches.replace(module, "cudagraphs", backend, "it would take CUDA's allocator apart")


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
    _bypass_default_backend()
    after_import("torch._inductor.compile_fx", _bypass_inductor)
    after_import("torch._dynamo.backends.cudagraphs", _bypass_graph_backend)
