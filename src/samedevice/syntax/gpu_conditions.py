"""What the source does only on a machine with a GPU, as in `dtype = torch.float16 if cuda else None`."""

import ast
from collections.abc import Iterator

from samedevice.syntax import definitions, nodes, vocabulary
from samedevice.syntax.sites import Site

_MAX_HOPS = 3


def asks_about_hardware(condition: ast.AST) -> bool:
    """Whether an expression's own words are about devices."""
    for part in ast.walk(condition):
        name = part.value if isinstance(part, ast.Constant) else nodes.last_name(part)
        if isinstance(name, str) and vocabulary.concerns_devices(name):
            return True
    return False


def depends_on_gpu(expression: Site, hops: int = _MAX_HOPS) -> bool:
    """Whether a flag or a dtype is chosen by the hardware, here or where its names get their values."""
    if asks_about_hardware(expression.node):
        return True
    given = (
        expression.at(value)
        for name in (_names_read_by(expression.node) if hops else ())
        for value in definitions.values_given_to(name, expression.document)
    )
    return any(depends_on_gpu(value, hops - 1) or guards_of(value, hops - 1) for value in given)


def guards_of(site: Site, hops: int = _MAX_HOPS) -> list[ast.AST]:
    """The `if`s around a site that depend on the hardware, statements and expressions alike."""
    return [
        outer
        for outer in site.document.ancestors(site.node)
        if isinstance(outer, ast.If | ast.IfExp) and depends_on_gpu(site.at(outer.test), hops)
    ]


def is_on_for_gpu_only(switch: Site) -> bool:
    """Whether a call of `autocast` or `GradScaler` does nothing on a machine without a GPU."""
    device = nodes.keyword(switch.node, "device_type") or nodes.keyword(switch.node, "device")
    device = device or next(iter(switch.node.args), None)
    if device is None or isinstance(device, ast.Constant) or switch.callee.startswith("torch.cuda."):
        return True
    options = [switch.at(given) for given in nodes.arguments(switch.node) if given is not device]
    return any(map(depends_on_gpu, options)) or bool(guards_of(switch))


def _names_read_by(node: ast.AST) -> Iterator[str]:
    """`fp16` and `wanted` for `args.fp16 and wanted`, but not `args`, which holds much else."""
    if name := definitions.name_read_by(node):
        yield name
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_read_by(child)
