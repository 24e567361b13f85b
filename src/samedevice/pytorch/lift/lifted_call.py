"""One call from test code into the project: putting its cargo on the GPU, and bringing everything back."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.diagnose.evidence import methods_of
from samedevice.pytorch.gpu import is_on_gpu, numbered
from samedevice.pytorch.lift import provenance, twins
from samedevice.pytorch.lift.cargo import Cargo, DeviceSetting, Keeper
from samedevice.pytorch.lift.entry import Entry
from samedevice.pytorch.tracking import origins
from samedevice.runtime import debug
from samedevice.syntax import vocabulary

# What a device that a lifted call has stored becomes afterwards. It is known again by its identity.
_LOWERED_DEVICE = torch.device("cpu")


class CannotLift(Exception):
    """The call must run on the CPU. Its text says why."""


class LiftedCall:
    """Making one lifts the call. `outer` is the lifted call whose callback makes this one, if any does."""

    def __init__(self, entry: Entry, cargo: Cargo, gpu: int, outer: "LiftedCall | None") -> None:
        self.entry, self.gpu = entry, gpu
        self.stale_attributes: set[str] = set()  # of modules, which a move has left on the CPU
        self.left_behind: set[int] = set()  # the sites that made the tensors in those
        self.was_given_device = False  # in place of the CPU
        self._outer = outer
        self._flipped: list[Tensor] = outer._flipped if outer else []
        self._replaced: list[tuple[DeviceSetting, Any]] = outer._replaced if outer else []
        self._moved_modules: list[torch.nn.Module] = outer._moved_modules if outer else []
        # What the program itself has on a GPU stays there. These are kept, so that their ids stay theirs.
        self._already_there = {
            id(tensor): tensor for tensor in cargo.all_tensors() if is_programs_own(tensor)
        }
        self._own_devices = [setting.table[setting.name] for setting in cargo.device_settings]
        try:
            self.carry(cargo)
            self._pass_gpu_as_device()
        except Exception as error:
            debug.show_error("lift a call", error)
            self.restore()
            raise CannotLift(f"an argument cannot be moved: {error}") from None

    @property
    def device(self) -> torch.device:
        return torch.device(str(numbered(self.gpu)))

    def carry(self, cargo: Cargo) -> None:
        """Put on the GPU all that a user with a GPU would have put there."""
        for tensor in cargo.tensors:
            self._flip(tensor)
        for tensor, keeper in cargo.kept_tensors:
            if tensor.is_cpu and not self._is_left_behind(tensor, keeper):
                self._flip(tensor)
        for setting in cargo.device_settings:
            self._carry_device(setting)
        for module in cargo.modules_with_own_move:
            self._moved_modules.append(module)
            module.to(self.device)

    def carry_result_of_callback(self, cargo: Cargo) -> None:
        """What stays on the CPU is test code's, and so is excused wherever it meets a GPU tensor."""
        if all(is_on_gpu(tensor) or twins.can_flip(tensor) for tensor in cargo.all_tensors()):
            with _despite_failure("lift the result of a callback"):
                self.carry(cargo)

    def _flip(self, tensor: Tensor) -> None:
        if tensor.is_cpu:
            twins.flip(tensor, self.gpu)
            self._flipped.append(tensor)

    def _is_left_behind(self, tensor: Tensor, keeper: Keeper) -> bool:
        """Whether the project alone put it on the CPU, where it would be for a user with a GPU too."""
        origin = None if id(tensor) in twins.pairs else origins.origin_of(tensor)
        makings = provenance.makings_of(origin)
        if not (origin and makings):
            return False
        for making in makings:
            is_own = _made_by_method(making, keeper.kind) if keeper.is_module else making.in_lifted_call
            if not (is_own and making.is_projects_choice()):
                return False
        self.left_behind.update(root.site for root in origin.roots)
        self.stale_attributes.add(keeper.attribute)
        return True

    def _carry_device(self, setting: DeviceSetting) -> None:
        table, name, keeper = setting
        device = table[name]
        if str(device) != "cpu":
            return
        if device is not _LOWERED_DEVICE:
            if keeper and keeper.is_module:
                self.stale_attributes.add(keeper.attribute)
                return
            if not (type(name) is str and vocabulary.holds_working_device(name)):
                return
            self.was_given_device = True
        self._replaced.append((setting, device))
        dict.__setitem__(table, name, type(device)(self.device))

    def _pass_gpu_as_device(self) -> None:
        """Give the GPU to a `device` parameter, as a user would whose tensors are there."""
        for name, device in self.entry.device_parameters():
            if device is None or str(device) == "cpu":
                self.entry.replace(name, str(self.device) if type(device) is str else self.device)
                self.was_given_device = True

    def bring_back(self, result: Any) -> Any:
        """Put on the CPU all that the test can now reach, and return what it is to get as the result."""
        cargo = Cargo([result, *self.entry.values])
        for tensor in cargo.all_tensors():
            if id(tensor) not in self._already_there:
                lower(tensor)
        self.restore()
        for table, name, _ in cargo.device_settings:
            device = table.get(name)
            if device == self.device and not any(device is own for own in self._own_devices):
                dict.__setitem__(table, name, _LOWERED_DEVICE)
        return torch.device("cpu") if type(result) is torch.device and result == self.device else result

    def restore(self) -> None:
        """Undo `carry`. Within another lifted call, that is left to the end of the outermost."""
        if self._outer:
            return
        for tensor in self._flipped:
            lower(tensor)
        for (table, name, _), device in self._replaced:
            if str(table.get(name)) == str(self.device):
                dict.__setitem__(table, name, device)
        for module in self._moved_modules:
            with _despite_failure("move a module back"):
                module.to("cpu")
        self._flipped.clear()


def lower(tensor: Tensor) -> None:
    """Flip a tensor to the CPU, if it is on a GPU. One that stays is dealt with when it meets the test's."""
    if is_on_gpu(tensor) and twins.can_flip(tensor):
        try:
            twins.flip(tensor, twins.CPU)
        except RuntimeError as error:
            debug.show_error("bring a tensor back", error)


def is_programs_own(tensor: Tensor) -> bool:
    """Whether it is on a GPU, and would be without lifting too."""
    if not is_on_gpu(tensor) or id(tensor) in twins.pairs:
        return False
    return not provenance.is_result_of_lifting(origins.origin_of(tensor))


def spare_ids() -> set[int]:
    return {id(pair.spare) for pair in twins.pairs.values()}


def _made_by_method(making: provenance.Making, kind: type) -> bool:
    """Whether the module made the tensor for itself, rather than being given it."""
    methods = set(map(id, methods_of(kind)))
    return any(id(code) in methods for code in making.functions)


@contextlib.contextmanager
def _despite_failure(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        debug.show_error(doing, error)
