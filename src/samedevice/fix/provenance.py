"""Following the stray back from the failure, through assignments and calls, to where it came in."""

import ast
from collections.abc import Iterator

from samedevice.fix import bindings
from samedevice.fix.scene import Scene, Site
from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Function

_MOST_STEPS = 8
_GATHERING = ("torch.cat", "torch.stack", "torch.concat", "torch.hstack", "torch.vstack")


def carriers(scene: Scene) -> list[Site]:
    """The expressions and binding targets that carried the stray, from the failure outwards."""
    found = list(scene.operands(stray=True))
    for site in found:
        if len(found) < _MOST_STEPS:
            found += [each for each in _sources(scene, site) if each not in found]
    # Where the source gives no thread to follow, as through a library, the variables may.
    for frame in reversed(scene.frames.values()):
        found += [each for each in scene.holders(frame) if each not in found]
    return found


def _sources(scene: Scene, site: Site) -> Iterator[Site]:
    node = site.node
    if bindings.is_target(node) and not isinstance(site.parent, ast.AugAssign):
        return
    if isinstance(node, ast.Name):
        yield from _sources_of_name(scene, site)
    elif isinstance(node, ast.Subscript | ast.Starred):
        yield site.at(node.value)
    elif isinstance(node, ast.Dict | ast.List | ast.Tuple):
        members = node.values if isinstance(node, ast.Dict) else node.elts
        yield from (site.at(member) for member in members if scene.holders(site.at(member)))
    elif site.callee in _GATHERING and node.args:
        yield site.at(node.args[0])
    elif nodes.method(node) in torch_api.SHAPE_KEEPING | torch_api.REDUCING and not site.callee:
        yield site.at(nodes.receiver(node))
    elif isinstance(node, ast.BinOp | ast.Compare | ast.UnaryOp):
        yield from scene.holders(site)


def _sources_of_name(scene: Scene, site: Site) -> Iterator[Site]:
    name = site.node.id
    additions = [
        call.node.args[0]
        for call in site.at(site.scope).calls()
        if nodes.method(call.node) == "append"
        and nodes.dotted(nodes.receiver(call.node)) == name
        and call.node.args
    ]
    if additions:
        yield from map(site.at, additions)
    elif targets := bindings.stores_before(site, name):
        yield site.at(bindings.value_of(site, targets[-1]) or targets[-1])
    elif bindings.is_parameter(site, name) and isinstance(site.scope, Function):
        inside = [index for index, frame in scene.frames.items() if frame.scope is site.scope]
        callers = [frame for index, frame in scene.frames.items() if inside and index < inside[0]]
        if callers and isinstance(callers[-1].node, ast.Call):
            if argument := nodes.passed(site.scope, callers[-1].node).get(name):
                yield callers[-1].at(argument)
            else:
                yield from scene.holders(callers[-1])
