"""Which calls into the project a user with a GPU would make on it."""

import collections
from typing import Any

import torch

from samedevice.pytorch.gpu import is_apples, is_on_gpu
from samedevice.pytorch.lift import provenance, twins
from samedevice.pytorch.lift.cargo import Cargo
from samedevice.pytorch.lift.classes import is_projects_class
from samedevice.pytorch.lift.entry import Entry
from samedevice.pytorch.lift.lifted_call import CannotLift, LiftedCall, is_programs_own
from samedevice.pytorch.tracking import operands, origins
from samedevice.runtime.objects import is_a
from samedevice.syntax import vocabulary

# Python calls these unasked and often, or they are about where an object is.
_HOUSEKEEPING = frozenset(
    """<module> __new__ __del__ __getattr__ __getattribute__ __setattr__ __delattr__ __dir__ __hash__ __len__
    __repr__ __str__ __format__ __copy__ __deepcopy__ __getstate__ __setstate__ __reduce__ __reduce_ex__
    __init_subclass__ __torch_function__ __torch_dispatch__ to cpu cuda pin_memory share_memory _apply
    """.split()  # noqa: SIM905
)

# In objects searched, of which each takes about two microseconds.
_COST_OF_ANY_CALL = 20
_ALLOWANCE = 50_000
_EARNED_BY_UNLIFTED_CALL = 1


class Allowance:
    """Bounds what a test spends on one function. Once that is used up, only some of its calls are lifted."""

    def __init__(self) -> None:
        self._spent: collections.Counter[object] = collections.Counter()

    def admits(self, entry: Entry) -> bool:
        key = _key(entry)
        if self._spent[key] < _ALLOWANCE:
            return True
        self._spent[key] -= _EARNED_BY_UNLIFTED_CALL
        return False

    def spend(self, entry: Entry, cargo: Cargo) -> None:
        self._spent[_key(entry)] += _COST_OF_ANY_CALL + cargo.size


def _key(entry: Entry) -> object:
    return id(entry.code), type(entry.receiver)


def leads_into_project(gateway: Entry) -> bool:
    called = gateway.receiver
    return is_projects_class(called if is_a(called, type) else type(called))


def is_left_on_cpu(entry: Entry) -> bool:
    """Users build a module on the CPU and then move it, and they keep a data set there."""
    name, receiver = entry.code.co_name, entry.receiver
    if name in _HOUSEKEEPING:
        return True
    if is_a(receiver, type):  # a class method, which builds one
        return issubclass(receiver, (torch.nn.Module, torch.utils.data.Dataset))
    return is_a(receiver, torch.utils.data.Dataset) or (
        name == "__init__" and is_a(receiver, torch.nn.Module)
    )


def gpu_for(entry: Entry, cargo: Cargo, outer: LiftedCall | None, usual: int) -> int | None:
    """The GPU to lift a call to, or None if there is nothing to lift. Raises `CannotLift` if there is."""
    tensors = cargo.all_tensors()
    own = [tensor for tensor in tensors if is_programs_own(tensor)] if outer is None else []
    if len(own) == len(tensors) and not cargo.obstacle:
        return None
    if outer is None and _test_chooses_gpu(entry, own):
        return None
    if obstacle := _obstacle(entry, cargo, tensors, is_nested=outer is not None):
        raise CannotLift(obstacle)
    if outer:
        return outer.gpu
    # A module may have chosen a GPU for itself.
    placed = {id(tensor) for tensor in cargo.tensors}
    return next((tensor.get_device() for tensor in own if id(tensor) in placed), usual)


def _test_chooses_gpu(entry: Entry, own: list[Any]) -> bool:
    if any(operands.is_gpu_name(device) for _, device in entry.device_parameters()):
        return True
    return not all(provenance.is_made_by_project(origins.origin_of(tensor)) for tensor in own)


def _obstacle(entry: Entry, cargo: Cargo, tensors: list[Any], is_nested: bool) -> str | None:
    if cargo.obstacle:
        return cargo.obstacle
    off = (
        name
        for name, value in entry.hardware_parameters()
        if value is False and vocabulary.turns_gpu_on(name)
    )
    if switch := cargo.asks_for_cpu or next(off, None):
        return f"`{switch}` is False, which asks for the CPU"
    if not is_nested and (transform := _transform_under_way()):
        return f"the test calls the project under {transform}"
    if is_apples() and any(tensor.dtype in (torch.float64, torch.complex128) for tensor in tensors):
        return "the test gives a tensor in float64, which MPS does not have"
    if unmovable := [tensor for tensor in tensors if not is_on_gpu(tensor) and not twins.can_flip(tensor)]:
        return f"a {type(unmovable[0]).__name__} on {unmovable[0].device} cannot be moved in place"
    return None


def _transform_under_way() -> str | None:
    """These record or change what the project does, and would not know of the move."""
    if torch._C._is_tracing():
        return "TorchScript's tracer"
    if torch._C._are_functorch_transforms_active():
        return "a transform of torch.func"
    if torch.autograd.forward_ad._current_level >= 0:
        return "forward-mode differentiation"
    if torch._C._len_torch_dispatch_stack():
        return "a dispatch mode"
    return "the CPU's autocast" if torch._C._is_any_autocast_enabled() else None
