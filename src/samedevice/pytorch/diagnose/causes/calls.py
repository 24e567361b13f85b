"""Walking outwards through the user's calls in a recorded stack."""

import ast
from typing import NamedTuple

from samedevice.pytorch import landmarks
from samedevice.runtime import source
from samedevice.runtime.stacks import Position
from samedevice.syntax import nodes
from samedevice.syntax.document import Function
from samedevice.syntax.sites import Site

_CALLED_BY_OTHER_NAMES = ("forward", "__init__", "__call__")


class Call(NamedTuple):
    """A call in the user's source, and the stack that ends at it."""

    site: Site
    stack: list[Position]

    def caller(self) -> "Call | None":
        """The call that entered the function around this one, if its arguments are that function's."""
        function, outer = self.site.scope, self.stack[:-1]
        while outer and not outer[-1].user and landmarks.TORCH.matches(outer[-1].code):
            outer = outer[:-1]  # a module's call, or a decorator such as `no_grad`
        caller = innermost(outer) if outer and outer[-1].user else None
        if not (caller and isinstance(function, Function)):
            return None
        names = (nodes.called_name(caller.site.node), *_CALLED_BY_OTHER_NAMES)
        return caller if function.name in names else None


def innermost(stack: list[Position]) -> Call | None:
    """What the user's innermost frame was running, if that is a call."""
    for depth in reversed(range(len(stack))):
        if stack[depth].user:
            site = source.site_at(stack[depth])
            return Call(site, stack[: depth + 1]) if site and isinstance(site.node, ast.Call) else None
    return None
