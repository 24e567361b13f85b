"""What `torch.compile` does on CUDA alone: it refuses old cards, and it may use CUDA graphs."""

import functools
import sys
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch

from samedevice.model import cards
from samedevice.pytorch import gpu, releases
from samedevice.pytorch.engine import compilers
from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import


def _compile(graph: Any, inputs: Any, options: Mapping[str, Any]) -> Any:
    if gpu.capability() < cards.AMPERE and releases.COMPILER_SKIPS_EMULATED_BFLOAT16:
        _skip_if_bfloat16(graph, inputs)
    if gpu.capability() < cards.VOLTA:
        raise _too_old_for_triton()
    if _wants_cuda_graphs(options):
        return _run_with_cuda_graphs(graph, inputs)
    return compilers.run_eagerly(graph, inputs, options)


def _skip_if_bfloat16(graph: Any, inputs: Any) -> None:
    if any(tensor.dtype == torch.bfloat16 for tensor in compilers.gpu_tensors_of(graph, inputs)):
        warnings.warn(
            f"{gpu.card().name} does not support bfloat16 compilation natively, skipping", stacklevel=1
        )
        raise torch._dynamo.exc.SkipFrame("BF16 is not supported")


def _too_old_for_triton() -> Exception:
    from torch._inductor import exc

    if hasattr(exc, "GPUTooOldForTriton"):
        return exc.GPUTooOldForTriton(torch.cuda.get_device_properties(0), None)
    return RuntimeError(
        f"Found {gpu.card().name} which is too old to be supported by the triton GPU compiler, which is used "
        "as the backend. Triton only supports devices of CUDA Capability >= 7.0, but your device is of CUDA "
        f"capability {cards.version(gpu.capability())}"
    )


def _run_with_cuda_graphs(graph: Any, inputs: Any) -> Any:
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


def _bypass_graph_backend(module: ModuleType) -> None:
    patches.replace(module, "cudagraphs", _run_with_cuda_graphs, "it would take CUDA's allocator apart")


def _satisfy_stream_bases() -> None:
    """Register our streams and events with the abstract classes on which Dynamo insists in older releases."""
    bases = sys.modules.get("torch._streambase")
    for name in ("Stream", "Event"):
        if hasattr(base := getattr(bases, f"_{name}Base", None), "register"):
            base.register(getattr(torch.cuda, name))  # type: ignore[union-attr]


def install() -> None:
    _satisfy_stream_bases()
    compilers.install(_compile)
    after_import("torch._dynamo.backends.cudagraphs", _bypass_graph_backend)
