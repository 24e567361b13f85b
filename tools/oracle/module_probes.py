"""Probes of what programs do above single operators: modules, optimizers and item assignment."""

import copy
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import calls
import modes
import torch
from calls import Function, Probe
from torch.testing._internal.common_modules import module_db


def module(info: Any) -> Iterator[Probe]:
    torch.manual_seed(0)
    random.seed(0)
    examples = info.module_inputs_func(info, calls.CPU, torch.float32, requires_grad=False, training=True)
    examples = [example for example in examples if example.forward_input]
    for number, example in enumerate(examples[:: max(len(examples) // 2, 1)][:2]):
        layer = info.module_cls(*example.constructor_input.args, **example.constructor_input.kwargs)
        state = {
            name: tensor
            for name, tensor in layer.state_dict().items()
            if not torch.nn.parameter.is_lazy(tensor)
        }
        call = calls.make_call(state, *example.forward_input.args, **example.forward_input.kwargs)
        for mode in ("train", "eval"):
            forward = _functional(copy.deepcopy(layer).train(mode == "train"))
            if calls.on_cpu(forward, call) is None:
                continue
            if mode == "train" and len(calls.tensors(call)) <= calls.MAX_TENSORS:
                yield from calls.placements(f"{number}/", forward, call)
            yield from modes.crossed(f"{number}/{mode}/", forward, call)


def _functional(layer: torch.nn.Module) -> Function:
    return lambda state, *args, **kwargs: torch.func.functional_call(
        copy.deepcopy(layer), state, args, kwargs
    )


def optimizer(kind: Any) -> Iterator[Probe]:
    """A step with each part of the optimizer's state, and a tensor learning rate, placed apart."""
    for mode in ("single", "foreach", "fused", "capturable"):
        options = {"foreach": False} if mode == "single" else {mode: True}
        options |= {"momentum": 0.9} if kind is torch.optim.SGD else {}

        def step(weight: torch.Tensor, state: dict[str, Any], lr: Any, options: Any = options) -> Any:
            weight.grad = torch.ones_like(weight)
            stepper = kind([weight], lr=0.1, **options)
            stepper.param_groups[0]["lr"] = lr
            stepper.state[weight].update(state)
            stepper.step()
            return weight, stepper.state[weight]

        try:
            _, state = step(
                torch.ones(3, 2), {}, 0.1, {k: v for k, v in options.items() if k != "capturable"}
            )
            kind([torch.ones(1)], **options)
        except (TypeError, RuntimeError):
            continue  # it has no such mode
        for name, lr in ("number", 0.1), ("tensor", torch.tensor(0.1)):
            yield from calls.placements(
                f"{mode}/{name}/", step, calls.make_call(torch.ones(3, 2), dict(state), lr)
            )


def assignment() -> Iterator[Probe]:
    rows, mask = torch.tensor([0, 2]), torch.tensor([True, False, True])
    grid = torch.eye(3, dtype=torch.bool)
    indices = [
        1,
        slice(0, 2),
        ...,
        [0, 2],
        rows,
        mask,
        grid,
        torch.tensor(1),
        (rows, rows),
        (slice(None), rows),
        (rows, 1),
    ]
    for index in indices:
        yield from calls.placements("get/", lambda t, i: t[i], calls.make_call(torch.ones(3, 3), index))
        for value in (2.0, torch.tensor(2.0), torch.ones(1), torch.ones(3, 3)[index]):
            yield from calls.placements("set/", _assign, calls.make_call(torch.ones(3, 3), index, value))


def _assign(tensor: torch.Tensor, index: Any, value: Any) -> torch.Tensor:
    tensor[index] = value
    return tensor


def subjects() -> dict[str, Callable[[], Iterator[Probe]]]:
    names = (
        "SGD",
        "Adam",
        "AdamW",
        "Adagrad",
        "Adadelta",
        "Adamax",
        "ASGD",
        "NAdam",
        "RAdam",
        "RMSprop",
        "Rprop",
    )
    return {
        **{f"module/{info.name}": functools.partial(module, info) for info in module_db},
        **{f"optimizer/{name}": functools.partial(optimizer, getattr(torch.optim, name)) for name in names},
        "item/assignment": assignment,
    }
