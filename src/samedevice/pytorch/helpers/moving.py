"""`to_device`."""

import copy
from types import MappingProxyType
from typing import Any, TypeVar

import torch
from torch.nn.utils.rnn import PackedSequence

from samedevice.pytorch.helpers.contents import Contents, movable_state, plain_attributes

T = TypeVar("T")

_MOVED_IN_PLACE = (torch.nn.Module, torch.optim.Optimizer)


def to_device(obj: T, device: "torch.device | str | int", non_blocking: bool) -> T:
    """Move modules first, as their own `to` decides for their tensors, and then everything else."""
    move = _Move(torch.device(device), non_blocking)
    contents = Contents([obj])
    if modules := contents.of_type(torch.nn.Module):
        move.registered_tensors(modules)
        contents = Contents([obj])  # a module's own `to` may have replaced its attributes
    move.other_tensors(contents)
    move.plan_copies(contents)
    for module in contents.of_type(torch.nn.Module):
        vars(module).update({name: move.result(value) for name, value in plain_attributes(module).items()})
    for optimizer in contents.of_type(torch.optim.Optimizer):
        move.optimizer(optimizer)
    return move.result(obj)


class _Move:
    """Containers are rebuilt by `copy.deepcopy`, which knows every kind of them, sharing and cycles.

    Its memo is filled in first: a tensor with the moved one, and what needs no copy with itself.
    """

    def __init__(self, device: torch.device, non_blocking: bool) -> None:
        self._device, self._non_blocking = device, non_blocking
        self._memo: dict[int, Any] = {}
        self._replaced: list[object] = []  # kept alive, so that no new object takes an id in the memo

    def result(self, value: T) -> T:
        return copy.deepcopy(value, self._memo)

    def registered_tensors(self, modules: list[torch.nn.Module]) -> None:
        tables = [table for module in modules for table in (module._parameters, module._buffers)]
        slots = [(table, name, old) for table in tables for name, old in table.items() if old is not None]
        self._replaced += slots
        done: set[int] = set()
        for module in modules:
            if id(module) not in done:
                module.to(self._device, **({"non_blocking": True} if self._non_blocking else {}))
                done.update(map(id, module.modules()))
        for table, name, old in slots:  # `Module.to` makes a copy of a shared buffer for each holder
            table[name] = self._memo.setdefault(id(old), table[name])

    def other_tensors(self, contents: Contents) -> None:
        for tensor in contents.of_type(torch.Tensor):
            if id(tensor) not in self._memo:
                self._memo[id(tensor)] = self._tensor(tensor)
        for packed in contents.of_type(PackedSequence):
            self._memo.setdefault(id(packed.batch_sizes), packed.batch_sizes)

    def plan_copies(self, contents: Contents) -> None:
        """Only what leads to a replaced tensor is copied."""
        copied: set[int] = set()
        pending = [id(old) for old in contents.of_type(torch.Tensor) if self._memo[id(old)] is not old]
        while pending:
            for holder in contents.holders.get(pending.pop(), ()):
                if holder not in copied and not isinstance(contents.objects[holder], _MOVED_IN_PLACE):
                    copied.add(holder)
                    pending.append(holder)
        for key, value in contents.objects.items():
            if key not in copied:
                self._memo.setdefault(key, value)
        # `deepcopy` refuses read-only mappings.
        proxies: list[tuple[Any, dict[object, object]]]
        proxies = [(proxy, {}) for proxy in contents.of_type(MappingProxyType) if id(proxy) in copied]
        self._memo |= {id(proxy): MappingProxyType(items) for proxy, items in proxies}
        for proxy, items in proxies:
            items |= {key: self.result(value) for key, value in proxy.items()}

    def optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        for parameter, name, value in movable_state(optimizer):
            optimizer.state[parameter][name] = self.result(value)
        for group in optimizer.param_groups:
            for index, old in enumerate(group["params"]):
                new = group["params"][index] = self.result(old)
                if new is not old and old in optimizer.state:
                    optimizer.state[new] = optimizer.state.pop(old)

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        if not is_parameter and not (tensor.requires_grad and tensor.is_leaf):
            return tensor.to(self._device, non_blocking=self._non_blocking)
        # A copy of a trainable tensor would get no gradient, and no optimizer would know it.
        data, gradient = tensor.data.to(self._device, non_blocking=self._non_blocking), tensor.grad
        if torch._has_compatible_shallow_copy_type(tensor, data):
            tensor.data = data
        elif is_parameter:  # to or from `meta`, for one
            tensor = torch.nn.Parameter(data, tensor.requires_grad)
        else:
            tensor = data.requires_grad_()
        if gradient is not None:
            tensor.grad = gradient.to(self._device, non_blocking=self._non_blocking)
        return tensor
