"""Where a name gets its value."""

import ast

from samedevice.fix.scene import Site
from samedevice.syntax import nodes
from samedevice.syntax.document import Function


def is_target(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def is_parameter(site: Site, name: str) -> bool:
    scope = site.scope
    return isinstance(scope, Function) and any(
        isinstance(a, ast.arg) and a.arg == name for a in ast.walk(scope.args)
    )


def stores(scope: ast.AST, name: str) -> list[ast.expr]:
    """The targets in a scope that bind `name`, which may be `self.name`."""
    targets = (each for each in nodes.own_nodes(scope) if isinstance(each, ast.Name | ast.Attribute))
    return [each for each in targets if isinstance(each.ctx, ast.Store) and nodes.dotted(each) == name]


def stores_before(site: Site, name: str) -> list[ast.expr]:
    """Those that have run, or may have, when the site does."""
    found = []
    for target in stores(site.scope, name):
        owner = next(
            a for a in site.document.ancestors(target) if isinstance(a, ast.stmt | ast.comprehension)
        )
        if isinstance(owner, ast.comprehension):
            earlier = site.document.parents[owner] in site.document.ancestors(site.node)
            earlier = earlier and owner not in site.document.ancestors(site.node)
        else:
            last = (
                owner.iter if isinstance(owner, ast.For) else target if isinstance(owner, ast.With) else owner
            )
            earlier = site.editor.range(last)[1] <= site.editor.range(site.node)[0]
        if earlier:
            found.append(target)
    return found


def is_bound(site: Site, name: str) -> bool:
    """Whether the site can use the first name of `name`, such as `args` of `args.device`."""
    name = name.partition(".")[0]
    if is_parameter(site, name) or stores_before(site, name):
        return True
    if stores(site.scope, name):
        return False
    outer = [each for each in site.document.ancestors(site.scope) if isinstance(each, Function | ast.Module)]
    inherited = isinstance(site.scope, Function) and is_parameter(site.at(site.scope), name)
    return inherited or name in site.document.imports or any(stores(each, name) for each in outer)


def value_of(site: Site, target: ast.expr) -> ast.expr | None:
    """What a plain assignment gives to one of its targets."""
    pairs = nodes.assigned(site.document.statement_of(target))
    return next((value for each, value in pairs if each is target), None)


def definition(site: Site) -> Site | None:
    """The value last assigned to the name at this site, in its function or else in the file."""
    name = nodes.dotted(site.node)
    owner = site.document.class_of(site.node)
    if owner and (values := site.file.classes.stores(owner).get(nodes.own_attribute(site.node))):
        return site.at(values[-1])
    targets = stores_before(site, name)
    if name and not targets and not is_parameter(site, name):
        targets = stores(site.document.tree, name)
    value = value_of(site, targets[-1]) if targets else None
    return site.at(value) if value else None


def whole_chain(site: Site) -> Site:
    """`f(x).a().b()` for the site `f(x)`."""
    while isinstance(site.parent, ast.Attribute) and nodes.method(site.at(site.parent).parent):
        call = site.at(site.parent).parent
        if call.func is not site.parent:
            break
        site = site.at(call)
    return site


def following_call(site: Site) -> ast.Call | None:
    """`x.f()` for the site `x`."""
    call = site.document.parents.get(site.parent)
    return call if isinstance(call, ast.Call) and call.func is site.parent else None
