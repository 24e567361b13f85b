"""Who holds a tensor, and so what the user calls it. The search is bounded, and runs none of the program."""

import collections
import functools
import gc
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple, final

import torch

from samedevice.model import ownership
from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.diagnose.failure import Frame
from samedevice.pytorch.tracking import origins
from samedevice.pytorch.tracking.operands import Operand, is_a, memory_of

_MAX_OBJECTS, _MAX_ITEMS, _MAX_DEPTH = 100_000, 2_000, 16
_MAX_LINKS_TO_OWNER, _MAX_VIEWS = 4, 50
_LEAVES = frozenset({int, float, bool, str, bytes, type(None)})
_SEQUENCES = (list, tuple, collections.deque)
_CACHED_FUNCTION = type(functools.cache(len))
_MODULE_BOOKKEEPING = ("_flat_weights", "_flat_weight_refs", "_trainer", "_former_parameters")


class Link(NamedTuple):
    holder: Any
    suffix: str  # `.name` or `[key]`


@final
@dataclass
class Holding:
    tensor: Any
    name: str  # from the outermost module that holds it, or else from the nearest variable
    links: list[Link]  # from that module or variable down to the tensor

    @property
    def owner(self) -> Link | None:
        """The innermost module or optimizer on the way."""
        return next((link for link in reversed(self.links) if _is_owner(link.holder)), None)

    @property
    def modules(self) -> list[Any]:
        return [link.holder for link in self.links if is_a(link.holder, torch.nn.Module)]


class Holders:
    """What can be reached from a stack's variables."""

    def __init__(self, stack: list[Frame]) -> None:
        self._names: dict[int, str] = {}
        self._links: dict[int, list[Link]] = collections.defaultdict(list)  # into each object, nearest first
        self._objects: list[Any] = []
        users = [frame.live for frame in stack if frame.position.user]
        libraries = [frame.live for frame in reversed(stack) if not frame.position.user]
        self._running = {id(frame.live.f_locals.get("self")) for frame in stack if frame.position.runs_module}
        # The outermost name is the one that the user gave, where `self` could be any object.
        self._explore([item for frame in users for item in _variables(frame, frame.f_globals)])
        self._users = set(self._names)  # a library's own names would mean nothing to the user
        self._explore([item for frame in libraries for item in _variables(frame, {})])

    def _explore(self, variables: list[tuple[str, Any]]) -> None:
        variables.sort(key=lambda item: item[0] == "self")
        pending = collections.deque((name, value, 0) for name, value in variables)
        while pending and len(self._objects) < _MAX_OBJECTS:
            name, value, depth = pending.popleft()
            if id(value) in self._names or type(value) in _LEAVES:
                continue
            self._names[id(value)] = name
            self._objects.append(value)
            for suffix, item in itertools.islice(_contents(value), _MAX_ITEMS) if depth < _MAX_DEPTH else ():
                if type(item) not in _LEAVES:
                    self._links[id(item)].append(Link(value, suffix))
                    pending.append((name + suffix, item, depth + 1))

    @functools.cached_property
    def _by_memory(self) -> dict[int, list[Any]]:
        found = collections.defaultdict(list)
        for value in self._objects:
            if is_a(value, (torch.Tensor, torch._C.Generator)):
                found[memory_of(value)].append(value)
        return found

    @functools.cached_property
    def _by_step(self) -> dict[origins.Step, list[Any]]:
        return {
            origin.made: views
            for views in self._by_memory.values()
            if (origin := origins.origin_of(views[0]))
        }

    def of(self, operand: Operand) -> Holding | None:
        """The best name of the operand itself, or of the tensor that it is a view of."""
        views = self._by_memory.get(memory_of(operand.value), [])
        views = sorted(views, key=lambda view: view is not operand.value)[:_MAX_VIEWS]
        holdings = filter(None, map(self._holding, views))
        return min(
            holdings, key=lambda holding: (not holding.owner, not _is_attribute(holding)), default=None
        )

    def of_source(self, operand: Operand) -> Holding | None:
        """Like `of`, but an ingredient that an object keeps comes before a mere variable."""
        own, origin = self.of(operand), operand.origin
        if not origin or (own and (own.owner or _is_attribute(own))):
            return own
        steps = [*reversed(origin.steps[:-1]), *origin.other_roots]
        kept = [self.of(Operand("", self._by_step[step][0])) for step in steps if step in self._by_step]
        return next((each for each in kept if each and each.owner), own)

    def name_of(self, value: Any) -> str:
        return self._names.get(id(value), "self")

    def all_above(self, values: list[Any]) -> set[int]:
        """The ids of `values` and of everything that holds one of them."""
        seen: set[int] = set()
        pending = list(map(id, values))
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                pending += [id(link.holder) for link in self._links.get(each, ())]
        return seen

    def _holding(self, tensor: Any) -> Holding | None:
        links: list[Link] = []
        top = tensor
        while above := self._links_from_owner(top, links):
            links, top = above + links, above[0].holder
            if not is_a(top, torch.nn.Module):
                break
        if not links:
            if id(tensor) not in self._users:
                return None
            known = [link for link in self._links.get(id(tensor), ()) if id(link.holder) in self._users]
            kept = [
                link for link in known if link.suffix[0] == "." and not is_a(link.holder, (ModuleType, tuple))
            ]
            links = (kept or [link for link in known if self._name_by(link) == self._names[id(tensor)]])[:1]
            top = links[0].holder if links else tensor
        return Holding(tensor, self._names[id(top)] + "".join(link.suffix for link in links), links)

    def _name_by(self, link: Link) -> str:
        return self._names[id(link.holder)] + link.suffix

    def _links_from_owner(self, value: Any, below: list[Link]) -> list[Link]:
        """The shortest way from a module or an optimizer's state, through one plain object at most."""
        seen = {id(value), *(id(link.holder) for link in below)}
        paths: list[list[Link]] = [[]]
        for _ in range(_MAX_LINKS_TO_OWNER):
            paths = [
                [link, *path]
                for path in paths
                for link in self._links.get(id(path[0].holder if path else value), ())
                if id(link.holder) not in seen
            ][:_MAX_ITEMS]
            seen.update(id(path[0].holder) for path in paths)
            # A tied weight is named after the layer that is using it.
            for path in sorted(paths, key=lambda path: id(path[0].holder) not in self._running):
                holder, suffix = path[0]
                if is_a(holder, torch.nn.Module) or (_is_owner(holder) and suffix == ".state" and not below):
                    return path
            plain_allowed = 0 if below else 1
            paths = [
                p
                for p in paths
                if sum(not is_a(link.holder, (dict, *_SEQUENCES)) for link in p) <= plain_allowed
            ]
        return []


def _is_owner(value: Any) -> bool:
    return is_a(value, (torch.nn.Module, torch.optim.Optimizer))


def _is_attribute(holding: Holding) -> bool:
    return bool(holding.links) and holding.links[-1].suffix.startswith(".")


def _variables(frame: FrameType, shared: dict[str, Any]) -> list[tuple[str, Any]]:
    named = [*frame.f_locals.items(), *shared.items()]
    # `_`, `_3` and `Out` are a notebook's history.
    return [
        (n, v)
        for n, v in named
        if str(n).isidentifier() and n.strip("_0123456789") and n[:2] != "__" and n not in ("Out", "_oh")
    ]


def _contents(value: Any) -> Iterator[tuple[str, Any]]:
    if is_a(value, (torch.Tensor, BaseException)):
        return
    if is_a(value, dict):
        yield from (
            (f"[{_key_text(key)}]", item)
            for key, item in list(itertools.islice(dict.items(value), _MAX_ITEMS))
        )
    elif kind := next((each for each in _SEQUENCES if is_a(value, each)), None):
        names = vars(type(value)).get("_fields", ())
        for index, item in enumerate(list(itertools.islice(kind.__iter__(value), _MAX_ITEMS))):
            yield f".{names[index]}" if index < len(names) else f"[{index}]", item
    elif type(value) is _CACHED_FUNCTION:
        for kept in gc.get_referents(value):
            results = kept.values() if type(kept) is dict else [kept]
            yield from (("(…)", result) for result in results if is_a(result, (torch.Tensor, tuple)))
    elif type(value) is FunctionType:
        return
    elif is_a(value, (type, ModuleType)):
        if _is_users(value):
            yield from (
                (f".{name}", item) for name, item in list(vars(value).items()) if not name.startswith("__")
            )
    else:
        for name, item in syntax.attributes_of(value).items():
            if name not in _MODULE_BOOKKEEPING:
                yield f"[{name}]" if str(name).isdecimal() else f".{name}", item


def _is_users(value: Any) -> bool:
    module = value if is_a(value, ModuleType) else sys.modules.get(vars(value).get("__module__", ""))
    stored = syntax.attributes_of(module)
    file = stored.get("__file__")
    return stored.get("__name__") == "__main__" or (type(file) is str and ownership.is_users(file))


def _key_text(key: object) -> str:
    return (
        f'"{key}"'
        if type(key) is str and key.isprintable() and len(key) < 60
        else str(key)
        if type(key) is int
        else "…"
    )
