"""A call of an operator, as the core hands it over."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from samedevice.pytorch.engine.operator_call import family_of
from samedevice.pytorch.engine.stand_ins.invocation import overload


class CpuCall(NamedTuple):
    operator: str  # with namespace and overload: `aten::add.Tensor`
    named: dict[str, Any]  # every argument, in order

    @classmethod
    def of(cls, operator: str, values: list[Any]) -> "CpuCall":
        names = [argument.name for argument in overload(operator)._schema.arguments]
        return cls(operator, dict(zip(names, values, strict=True)))

    @property
    def family(self) -> str:
        return family_of(self.operator)

    @property
    def schema(self) -> Any:
        return overload(self.operator)._schema

    def changed(self, change: Callable[[Any], Any]) -> "CpuCall":
        """The call with `change` applied to each argument, or to each item of one that is a list."""
        return self._replace(named=tree_map(change, self.named))

    def run(self) -> list[Any]:
        """Make the call, and return one item for each thing that its schema returns."""
        keywords = {argument.name for argument in self.schema.arguments if argument.kwarg_only}
        args = [value for name, value in self.named.items() if name not in keywords]
        results = overload(self.operator)(*args, **{name: self.named[name] for name in keywords})
        return list(results or ()) if len(self.schema.returns) != 1 else [results]

    def tensors(self) -> list[Tensor]:
        return [value for value in tree_leaves(self.named) if isinstance(value, Tensor)]

    def written(self) -> Iterator[Tensor]:
        for argument in self.schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                yield from tree_leaves(self.named[argument.name])

    def returned_arguments(self) -> Iterator[int]:
        """For each thing that the call returns, the position of the argument that it is, or else -1."""
        aliases = [
            argument.alias_info and argument.alias_info.before_set for argument in self.schema.arguments
        ]
        for returned in self.schema.returns:
            yield aliases.index(returned.alias_info.before_set) if returned.alias_info else -1
