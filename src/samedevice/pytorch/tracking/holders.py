"""Who holds a tensor, and so what the user calls it. The search is bounded, and runs none of the program.

An *owner* is a module or an optimizer: what it holds is expected to be on its device.
"""

import collections
import functools
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, final

import torch

from samedevice.pytorch import landmarks
from samedevice.pytorch.tracking import origins
from samedevice.pytorch.tracking.members import CONTAINERS, length_of, members_of
from samedevice.pytorch.tracking.operands import Operand, memory_of
from samedevice.pytorch.tracking.search_budget import SearchBudget
from samedevice.runtime.objects import is_a
from samedevice.runtime.stacks import Frame

_MAX_ITEMS, _SHORT_CONTAINER, _MAX_DEPTH = 2_000, 64, 16
_MAX_LINKS_TO_OWNER, _MAX_VIEWS = 4, 50
_ATOMS = frozenset({int, float, bool, str, bytes, type(None), FunctionType})


class Link(NamedTuple):
    """One step from an object to something that it holds."""

    holder: Any
    suffix: str  # `.name` or `[key]`

    @property
    def is_attribute(self) -> bool:
        return self.suffix.startswith(".")

    @property
    def attribute(self) -> str:
        return self.suffix.lstrip(".")


Chain = list[Link]  # from the outermost holder down


@final
@dataclass
class Holding:
    """How the program reaches a tensor."""

    tensor: Any
    name: str  # from the outermost module that holds it, or else from the nearest variable
    links: Chain  # from that module or variable down to the tensor

    @property
    def owner(self) -> Link | None:
        """The link from the innermost owner on the way."""
        return next((link for link in reversed(self.links) if _is_owner(link.holder)), None)

    @property
    def modules(self) -> list[Any]:
        return [link.holder for link in self.links if is_a(link.holder, torch.nn.Module)]

    @property
    def is_attribute(self) -> bool:
        return bool(self.links) and self.links[-1].is_attribute


class _Reached(NamedTuple):
    name: str
    value: Any
    depth: int  # in links from a variable
    is_owned: bool = False  # it is an attribute of a module or an optimizer


class Holders:
    """What can be reached from a stack's variables."""

    def __init__(self, frames: list[Frame]) -> None:
        self.is_partial = False  # the budget ran out before everything was searched
        self._names: dict[int, str] = {}
        self._links: dict[int, list[Link]] = collections.defaultdict(list)  # into each object, nearest first
        self.objects: list[Any] = []  # all that were reached
        module_calls = [frame.live for frame in frames if landmarks.MODULE_CALL.matches(frame.position.code)]
        self._running_modules = {id(call.f_locals.get("self")) for call in module_calls}
        # The outermost name is the one that the user gave, where `self` could be any object.
        users = [frame.live for frame in frames if frame.user]
        self._explore([namespace for frame in users for namespace in (frame.f_locals, frame.f_globals)])
        self._known_to_user = set(self._names)  # a library's own names would mean nothing to the user
        self._explore([frame.live.f_locals for frame in reversed(frames) if not frame.user])

    def _explore(self, namespaces: list[dict[str, Any]]) -> None:
        """Walk breadth first from the variables, so that each object gets its shortest name.

        Long containers wait until last, so that a data set cannot use up the budget that a model needs.
        """
        distinct = {id(space): space for space in namespaces}.values()
        variables = [
            (name, value)
            for space in distinct
            for name, value in dict(space).items()  # a copy, since another thread may change it
            if type(value) not in _ATOMS and _is_chosen_name(name)
        ]
        variables.sort(key=lambda item: item[0] == "self")
        pending = collections.deque(_Reached(name, value, 0) for name, value in variables)
        long_containers: collections.deque[_Reached] = collections.deque()
        budget = SearchBudget()
        while (pending or long_containers) and not budget.is_spent:
            if not pending:
                budget.turn_to_bulk()
                pending += self._open(long_containers.popleft(), budget)
                continue
            reached = pending.popleft()
            if id(reached.value) in self._names:
                continue
            self._names[id(reached.value)] = reached.name
            self.objects.append(reached.value)
            if length_of(reached.value) > _SHORT_CONTAINER and not reached.is_owned:
                long_containers.append(reached)
            else:
                pending += self._open(reached, budget)
        self.is_partial = self.is_partial or bool(pending or long_containers)

    def _open(self, holder: _Reached, budget: SearchBudget) -> list[_Reached]:
        """Link an object to its members, and return those."""
        members = members_of(holder.value, _MAX_ITEMS) if holder.depth < _MAX_DEPTH else []
        budget.spend(1 + len(members))
        if len(members) == _MAX_ITEMS and type(members[-1].value) not in _ATOMS:
            self.is_partial = True
        found, is_owned = [], bool(members) and _is_owner(holder.value)
        for member in members:
            if type(member.value) not in _ATOMS:
                self._links[id(member.value)].append(Link(holder.value, member.suffix))
                found.append(_Reached(holder.name + member.suffix, member.value, holder.depth + 1, is_owned))
        return found

    @functools.cached_property
    def _by_memory(self) -> dict[int, list[Any]]:
        views = collections.defaultdict(list)
        for value in self.objects:
            if is_a(value, (torch.Tensor, torch._C.Generator)):
                views[memory_of(value)].append(value)
        return views

    @functools.cached_property
    def _by_step(self) -> dict[origins.Step, Any]:
        """A tensor that is still held, for each call that made one."""
        tensors = (views[0] for views in self._by_memory.values())
        return {origin.made: tensor for tensor in tensors if (origin := origins.origin_of(tensor))}

    def of(self, value: Any) -> Holding | None:
        """The best name of a tensor or generator, or of a view of the same memory."""
        views = self._by_memory.get(memory_of(value), [])
        views = sorted(views, key=lambda view: view is not value)[:_MAX_VIEWS]
        holdings = filter(None, map(self._holding, views))
        return min(holdings, key=lambda holding: (not holding.owner, not holding.is_attribute), default=None)

    def of_source(self, operand: Operand) -> Holding | None:
        """As `of`, but an ingredient that an owner keeps comes before a mere variable."""
        own, origin = self.of(operand.value), operand.origin
        if not origin or (own and (own.owner or own.is_attribute)):
            return own
        earlier_steps = [*reversed(origin.steps[:-1]), *origin.other_roots]
        ingredients = (self.of(self._by_step[step]) for step in earlier_steps if step in self._by_step)
        return next((holding for holding in ingredients if holding and holding.owner), own)

    def name_of(self, value: Any) -> str:
        return self._names.get(id(value), "self")

    def all_above(self, values: list[Any]) -> set[int]:
        """The ids of `values` and of everything that holds one of them."""
        seen: set[int] = set()
        pending = list(map(id, values))
        while pending:
            if (identity := pending.pop()) not in seen:
                seen.add(identity)
                pending += [id(link.holder) for link in self._links.get(identity, ())]
        return seen

    def _holding(self, tensor: Any) -> Holding | None:
        links = self._chain_from_outermost_owner(tensor)
        if not links:
            if id(tensor) not in self._known_to_user:
                return None
            links = self._link_from_plain_holder(tensor)
        top = links[0].holder if links else tensor
        return Holding(tensor, self._names[id(top)] + "".join(link.suffix for link in links), links)

    def _link_from_plain_holder(self, tensor: Any) -> Chain:
        """An object's attribute, or else the item by which the tensor got its name. A variable has none."""
        known = [link for link in self._links.get(id(tensor), ()) if id(link.holder) in self._known_to_user]
        for link in known:
            if link.is_attribute and not is_a(link.holder, (ModuleType, tuple)):
                return [link]
        name = self._names[id(tensor)]
        return [link for link in known if self._names[id(link.holder)] + link.suffix == name][:1]

    def _chain_from_outermost_owner(self, tensor: Any) -> Chain:
        """Climb from the tensor to its owner, and from a module to each module that holds it."""
        chain = self._chain_from_nearest_owner(tensor, below=[])
        while chain and is_a(chain[0].holder, torch.nn.Module):
            above = self._chain_from_nearest_owner(chain[0].holder, below=chain)
            if not above:
                break
            chain = above + chain
        return chain

    def _chain_from_nearest_owner(self, value: Any, below: Chain) -> Chain:
        """The shortest chain from an owner to `value`, which holds the tensor by the chain `below`.

        A chain may pass through any containers, and just above the tensor through one other object too.
        """
        value_is_tensor = not below
        other_objects_allowed = 1 if value_is_tensor else 0
        seen = {id(value), *(id(link.holder) for link in below)}
        chains: list[Chain] = [[]]
        for _ in range(_MAX_LINKS_TO_OWNER):
            chains = self._one_link_longer(chains, value, seen)
            seen.update(id(chain[0].holder) for chain in chains)
            owned = [chain for chain in chains if _starts_at_owner(chain, value_is_tensor)]
            if owned:  # a tied weight is named after the layer that is using it
                return min(owned, key=lambda chain: id(chain[0].holder) not in self._running_modules)
            chains = [chain for chain in chains if _count_other_objects(chain) <= other_objects_allowed]
        return []

    def _one_link_longer(self, chains: list[Chain], value: Any, seen: set[int]) -> list[Chain]:
        longer = []
        for chain in chains:
            top = chain[0].holder if chain else value
            longer += [[link, *chain] for link in self._links.get(id(top), ()) if id(link.holder) not in seen]
        return longer[:_MAX_ITEMS]


def _is_owner(value: Any) -> bool:
    return is_a(value, (torch.nn.Module, torch.optim.Optimizer))


def _starts_at_owner(chain: Chain, ends_at_tensor: bool) -> bool:
    """An optimizer owns its state, but not the parameters in its groups."""
    holder, suffix = chain[0]
    return is_a(holder, torch.nn.Module) or (ends_at_tensor and suffix == ".state" and _is_owner(holder))


def _count_other_objects(chain: Chain) -> int:
    return sum(not is_a(link.holder, CONTAINERS) for link in chain)


def _is_chosen_name(name: object) -> bool:
    """False for Python's own variables, and for a notebook's history: `_`, `_3`, `Out`."""
    if type(name) is not str or not name.isidentifier() or name.startswith("__"):
        return False
    return bool(name.strip("_0123456789")) and name not in ("Out", "_oh")
