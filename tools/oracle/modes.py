"""Ways to make a call that change CUDA's rules for it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import calls
import torch
from calls import Call, Function, Probe


def within(mode: Callable[[], contextlib.AbstractContextManager[Any]], function: Function) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        with mode():
            return function(*args, **kwargs)

    return run


@contextlib.contextmanager
def _deterministic_algorithms() -> Iterator[None]:
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


deterministic = functools.partial(within, _deterministic_algorithms)
autocast = functools.partial(within, lambda: torch.autocast("cuda", torch.float16))
autocast_bfloat16 = functools.partial(within, lambda: torch.autocast("cuda", torch.bfloat16))
inference = functools.partial(within, torch.inference_mode)


def differentiated(function: Function, *, twice: bool = False, first_only: bool = False) -> Function:
    """`function`, returning its results and the gradients of its floating-point arguments."""

    def run(*args: Any, **kwargs: Any) -> Any:
        found = calls.tensors((args, kwargs)).items()
        inputs = [tensor for path, tensor in found if tensor.is_floating_point() and "running_" not in path]
        inputs = [tensor.requires_grad_() for tensor in inputs[: 1 if first_only else None]]
        results = list(calls.tensors([function(*args, **kwargs)]).values())
        gradients = _gradients(results, inputs, create_graph=twice)
        return results, gradients, _gradients(gradients, inputs, create_graph=False) if twice else ()

    return run


def _gradients(results: Any, inputs: list[torch.Tensor], create_graph: bool) -> Any:
    outputs = [tensor for tensor in results if tensor is not None and tensor.requires_grad]
    # A seed that needs a gradient makes every backward function part of the next graph.
    seeds = [torch.ones_like(tensor, requires_grad=create_graph) for tensor in outputs]
    return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True, create_graph=create_graph)


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.contiguous(memory_format=formats.get(tensor.dim(), torch.contiguous_format))


def _transposed(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, with the first and the last dimension exchanged in memory."""
    return tensor.transpose(0, -1).contiguous().transpose(0, -1) if tensor.dim() > 1 else tensor


def _laid_out(call: Call, change: Callable[[torch.Tensor], torch.Tensor]) -> Call | None:
    """None if the change means nothing for these tensors."""
    changed = calls.walk(call, lambda _, tensor: change(tensor) if tensor.layout == torch.strided else tensor)
    dense = [tensor for tensor in calls.tensors(changed).values() if tensor.layout == torch.strided]
    return None if all(tensor.is_contiguous() for tensor in dense) else changed


def crossed(prefix: str, function: Function, call: Call) -> Iterator[Probe]:
    """The call in each mode and layout: forward, backward and, where the CPU can, double backward."""
    backward = _way_to_differentiate(function, call, twice=False)
    double = backward and _way_to_differentiate(function, call, twice=True)
    yield Probe(f"{prefix}inference", inference(function), call)
    variants = [
        ("plain", function, call),
        ("autocast", autocast(function), call),
        ("autocast-bfloat16", autocast_bfloat16(function), call),
        ("deterministic", function, call),
        ("channels-last", function, _laid_out(call, _channels_last)),
        ("transposed", function, _laid_out(call, _transposed)),
    ]
    for mode, forward, arguments in variants:
        steps = {
            "forward": forward,
            "backward": backward and backward(forward),
            "double-backward": double and mode in ("plain", "autocast", "deterministic") and double(forward),
        }
        for step, run in steps.items():
            if run and arguments:
                whole = deterministic(run) if mode == "deterministic" else run
                yield Probe(f"{prefix}{mode}/{step}", whole, arguments)


def _way_to_differentiate(
    function: Function, call: Call, twice: bool
) -> Callable[[Function], Function] | None:
    for first_only in (False, True):
        way = functools.partial(differentiated, twice=twice, first_only=first_only)
        if calls.on_cpu(way(function), call) is not None:
            return way
    return None
