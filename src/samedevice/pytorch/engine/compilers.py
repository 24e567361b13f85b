"""Compilers that would generate GPU code. Programs are traced as usual, and their graphs run eagerly."""

import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch

from samedevice.pytorch import gpu
from samedevice.runtime import limits, patches
from samedevice.runtime.import_hooks import after_import

# Takes a graph of Dynamo's, its inputs and Inductor's options, and returns the function that runs it.
Compiler = Callable[[Any, Any, Mapping[str, Any]], Any]

_REASON = "Inductor would generate GPU code"


def gpu_tensors_of(graph: Any, inputs: Any) -> list[torch.Tensor]:
    """Those that a graph takes or makes."""
    values = [*inputs, *(node.meta.get("example_value", node.meta.get("val")) for node in graph.graph.nodes)]
    return [value for value in values if isinstance(value, torch.Tensor) and gpu.is_on_gpu(value)]


def run_eagerly(graph: Any, inputs: Any, _options: Mapping[str, Any]) -> Any:
    """The plainest `Compiler`. Its function is made by AOTAutograd, as Inductor's would be."""
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


def install(compiler: Compiler = run_eagerly) -> None:
    torch._C._jit_override_can_fuse_on_gpu(False)
    torch._C._jit_set_texpr_fuser_enabled(False)
    patches.record_native("TorchScript's fusers", "they would compile GPU kernels")
    _bypass_default_backend(compiler)
    after_import("torch._inductor.compile_fx", functools.partial(_bypass_inductor, compiler))


def _bypass_default_backend(compiler: Compiler) -> None:
    """`_bypass_inductor` would serve, but it takes seconds to import what that patches."""
    wrapper = torch._TorchCompileInductorWrapper
    generate = wrapper.__call__

    @patches.wrapping(wrapper, "__call__", _REASON)
    def generate_for_cpu_only(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        if gpu_tensors_of(graph, inputs):
            return compiler(graph, inputs, self.config)
        return generate(self, graph, inputs, **options)


def _bypass_inductor(compiler: Compiler, module: ModuleType) -> None:
    """For a program, or a back end of its own, that calls Inductor itself."""
    compile_fx, compile_fx_inner = module.compile_fx, module.compile_fx_inner

    @patches.wrapping(module, "compile_fx", _REASON)
    def compile_for_cpu_only(model_: Any, example_inputs_: Any, *args: Any, **options: Any) -> Any:
        if not gpu_tensors_of(model_, example_inputs_):
            return compile_fx(model_, example_inputs_, *args, **options)
        if module.V.aot_compilation is True:
            raise limits.cannot_simulate(
                "AOTInductor for a GPU; run the exported program's `module()` instead"
            )
        if not any("example_value" in node.meta for node in model_.graph.nodes):  # it is not Dynamo's
            return model_
        return compiler(model_, example_inputs_, options.get("config_patches") or {})

    @patches.wrapping(module, "compile_fx_inner", _REASON)
    def compile_part_for_cpu_only(gm: Any, example_inputs: Any, *args: Any, **options: Any) -> Any:
        from torch._dynamo.backends.debugging import boxed_nop

        if gpu_tensors_of(gm, example_inputs):
            return boxed_nop(gm, example_inputs)
        return compile_fx_inner(gm, example_inputs, *args, **options)
