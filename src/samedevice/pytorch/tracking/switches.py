"""Where the program did things to a module that show only much later, and leave no tensor to tell of it."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils._pytree import tree_leaves

from samedevice.model.places import innermost_user
from samedevice.pytorch.tracking import core, origins
from samedevice.runtime import patches
from samedevice.runtime.objects import is_a
from samedevice.runtime.stacks import Position

# The values are the core's numbers for stacks.
_put_in_eval_mode: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by recurrent layer
_built: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by DataParallel
_gathered_scalars: dict[int, int] = {}  # how many replicas each stack has gathered them from


def install() -> None:
    reason = "the cause of a later failure may be this call"
    patches.call_after(torch.nn.RNNBase, "train", _note_mode, reason)
    patches.call_after(torch.nn.DataParallel, "__init__", _note_wrapper, reason)
    patches.call_after(torch.nn.DataParallel, "gather", _note_scalars, reason)


def _note_mode(layer: Any, *_args: Any, **_kwargs: Any) -> None:
    if not layer.training and not torch.compiler.is_compiling():
        _put_in_eval_mode.pop(layer, None)  # so that the latest is last
        _put_in_eval_mode[layer] = core.current_stack()


def _note_wrapper(_result: None, wrapper: Any, *_args: Any, **_kwargs: Any) -> None:
    _built[wrapper] = core.current_stack()


def _note_scalars(_result: Any, _wrapper: Any, outputs: Any, *_args: Any, **_kwargs: Any) -> None:
    with torch._C.DisableTorchFunction():
        if any(is_a(value, torch.Tensor) and value.dim() == 0 for value in tree_leaves(outputs[0])):
            _gathered_scalars[core.current_stack()] = len(outputs)


def layers_in_eval_mode() -> list[tuple[Any, list[Position]]]:
    """The recurrent layers that are in eval mode, each with the stack that did it, the latest first."""
    layers = [(layer, stack) for layer, stack in _put_in_eval_mode.items() if not layer.training]
    return [(layer, origins.positions_of(stack)) for layer, stack in reversed(layers)]


def wrappers() -> list[tuple[Any, list[Position]]]:
    """Each `DataParallel` that is alive, with the stack that built it."""
    return [(wrapper, origins.positions_of(stack)) for wrapper, stack in _built.items()]


def calls_that_gathered_scalars(replicas: int) -> list[Position]:
    """The user's calls for which `DataParallel` has made a vector from so many replicas' scalars."""
    stacks = [stack for stack, count in tuple(_gathered_scalars.items()) if count == replicas]
    return list(filter(None, (innermost_user(origins.positions_of(stack)) for stack in stacks)))
