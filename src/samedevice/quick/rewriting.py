"""Making a module's loops, tests and counters call `hooks`.

Every operation stays in the user's own frame and keeps its place in the source, so errors look as they
would without this. The hooks only see operands go by:

    for step in range(n):     for step in hooks.rounds(site, range(n), lambda: (variables of the body), ...):
    while running:            for _ in hooks.endless_rounds(site, ...): if not running: break
    epoch >= start            hooks.operand(site, epoch) >= hooks.compared(site, ">=", start)
    self.step += 1            hooks.owner(self, "step").step += 1
"""

import ast
from collections.abc import Iterable
from typing import Any, TypeVar

from samedevice.quick import counters
from samedevice.syntax import nodes
from samedevice.syntax.document import Function

_ROUND = "__samedevice_round__"

_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "=="}
# Numba and its like compile a function's bytecode, and know nothing of our hooks.
_COMPILERS = ("jit", "njit", "vectorize", "guvectorize", "stencil", "cfunc", "jitclass")
_CONSUMERS = ("sum", "list", "tuple")  # they take all of a generator's items at once

Node = TypeVar("Node", bound=ast.AST)


def rewritten(module: Node, filename: str) -> Node:
    """The module, which is changed in place."""
    return ast.fix_missing_locations(_Rewriter(module, filename).visit(module))


def built_in_name(hook: str) -> str:
    """A hook is a built-in function, so that it is in no module's own namespace."""
    return f"__samedevice_{hook}__"


def _hook(name: str, like: ast.AST, *arguments: Any) -> ast.Call:
    """A call of a hook, at the place of `like`. Arguments that are no nodes are constants."""
    function = ast.Name(built_in_name(name), ast.Load())
    values = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.copy_location(ast.Call(function, values, []), like)


def _mentioning(names: Iterable[str]) -> ast.Lambda:
    no_parameters = ast.arguments([], [], None, [], [], None, [])
    return ast.Lambda(
        no_parameters, ast.Tuple([ast.Name(name, ast.Load()) for name in sorted(names)], ast.Load())
    )


def _variables_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _may_be_number(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) in (int, float)
    return not isinstance(node, ast.JoinedStr | ast.Tuple | ast.List)


def _may_repeat_work(body: ast.AST) -> bool:
    """Whether a loop calls something, and is not suspended while its rounds' work is done elsewhere."""
    inner = list(nodes.own_nodes(body))
    is_suspended = any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in inner)
    return not is_suspended and any(isinstance(node, ast.Call) for node in inner)


def _own_names(function: Function) -> set[str]:
    inner = list(nodes.own_nodes(function))
    bound = {node.id for node in inner if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    declared = {name for node in inner if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    return (bound | {node.arg for node in inner if isinstance(node, ast.arg)}) - declared


class _Rewriter(ast.NodeTransformer):
    def __init__(self, module: ast.AST, filename: str) -> None:
        self._filename = filename
        self._unsteady = counters.unsteady(module)
        calls = [node for node in ast.walk(module) if isinstance(node, ast.Call)]
        self._compiled = {
            nodes.last_name(call.args[0])
            for call in calls
            if call.args and (nodes.called_name(call) or nodes.called_name(call.func)) in _COMPILERS
        }
        self._own_names: set[str] | None = None  # of the function that is being visited
        self._shortens_loops = True
        self._loop_variables: set[str] = set()
        self._sites = 0

    def _site(self) -> str:
        self._sites += 1
        return f"{self._filename}#{self._sites}"

    # Scopes.

    def visit_FunctionDef(self, node: Function) -> Function:
        if self._is_compiled(node):
            return node
        # A model's own loops are what its memory and its gradients depend on.
        return self._visit_body(node, _own_names(node), shortens_loops=node.name != "forward")

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        return node if self._is_compiled(node) else self._visit_body(node, None, shortens_loops=False)

    def _is_compiled(self, node: Function | ast.ClassDef) -> bool:
        decorators = map(nodes.called_name, node.decorator_list)
        return node.name in self._compiled or any(name in _COMPILERS for name in decorators)

    def _visit_body(self, node: Any, own_names: set[str] | None, *, shortens_loops: bool) -> Any:
        outer = self._own_names, self._shortens_loops, self._loop_variables
        self._own_names, self._shortens_loops, self._loop_variables = own_names, shortens_loops, set()
        node.body = self.generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
        self._own_names, self._shortens_loops, self._loop_variables = outer
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        return node  # its other outcome is no branch worth reaching

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AnnAssign:
        node.value = node.value and self.visit(node.value)  # an annotation may be kept as text
        return node

    # Loops.

    def visit_For(self, node: ast.For) -> ast.For:
        variables = self._variables_of(node)
        outer, self._loop_variables = self._loop_variables, self._loop_variables | _variables_in(node.target)
        self.generic_visit(node)
        self._loop_variables = outer
        if variables:
            node.iter = _hook("rounds", node.iter, self._site(), node.iter, *variables)
        return node

    def visit_While(self, node: ast.While) -> ast.stmt:
        variables = self._variables_of(node)
        self.generic_visit(node)
        self._watch_remainder(node.test)
        if not variables or node.orelse:
            return node
        if isinstance(node.test, ast.Name | ast.Attribute):
            node.test = _hook("countdown", node.test, self._site(), node.test)
        leave = ast.copy_location(ast.If(node.test, [ast.Pass()], [ast.Break()]), node.test)
        rounds = _hook("endless_rounds", node.test, self._site(), *variables)
        return ast.copy_location(
            ast.For(ast.Name(_ROUND, ast.Store()), rounds, [leave, *node.body], []), node
        )

    def _variables_of(self, loop: ast.For | ast.While) -> tuple[ast.Lambda, tuple[str, ...]] | None:
        """For a loop that may be shortened, the variables that it mentions, and those that may count."""
        body = ast.Module([*loop.body, *([ast.Expr(loop.test)] if isinstance(loop, ast.While) else [])], [])
        if not (self._shortens_loops and _may_repeat_work(body)):
            return None
        targets = [target for node in nodes.own_nodes(body) for target in counters.added_to(node)]
        counting = {target.id for target in targets if isinstance(target, ast.Name)} - self._unsteady
        return _mentioning(_variables_in(body)), tuple(sorted(counting))

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        return self._visit_comprehension(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(func=ast.Name(id=name), args=[ast.GeneratorExp() as items]) if name in _CONSUMERS:
                node.args = [self._visit_comprehension(items)]
                return node
        self.generic_visit(node)
        return node

    def _visit_comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        first, *others = node.generators
        is_plain = not (others or first.ifs or first.is_async)  # so that each round gives one result
        may_shorten = self._shortens_loops and is_plain and _may_repeat_work(ast.Expr(node.elt))
        self.generic_visit(node)
        if not may_shorten:
            return node
        site = self._site()
        first.iter = _hook("comprehension", first.iter, site, first.iter)
        return _hook("refilled", node, site, node)

    # Tests.

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if not self._watch_compared_remainder(node):
            self._watch_comparisons(node)
        return node

    def _watch_compared_remainder(self, node: ast.Compare) -> bool:
        """Watch a test such as `step % 100 == 99`, and return whether it is one."""
        match node:
            case ast.Compare(left=ast.BinOp(op=ast.Mod()) as left, ops=[op], comparators=[right]):
                if type(op) not in _COMPARISONS or not _may_be_number(left.left):
                    return False
                site, divisor_site = self._site(), self._site()
                left.left = _hook("operand", left.left, site, left.left)
                left.right = _hook("operand", left.right, divisor_site, left.right)
                node.comparators = [_hook("remainder", right, site, divisor_site, right)]
                return True
        return False

    def _watch_comparisons(self, node: ast.Compare) -> None:
        sides = [node.left, *node.comparators]
        may_be_numbers = list(map(_may_be_number, sides))
        for side in sides:
            self._watch_remainder(side)
        for position, op in enumerate(node.ops):
            site, left, right = self._site(), sides[position], sides[position + 1]
            if not may_be_numbers[position]:
                continue
            if isinstance(op, ast.In | ast.NotIn):
                sides[position + 1] = _hook("searched", right, site, right)
            elif type(op) in _COMPARISONS and may_be_numbers[position + 1]:
                sides[position + 1] = _hook("compared", right, site, _COMPARISONS[type(op)], right)
            else:
                continue
            sides[position] = _hook("operand", left, site, left)
        node.left, *node.comparators = sides

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        self._watch_remainder(node.test)
        return node

    visit_IfExp = visit_If

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.FloorDiv):
            self._watch_division(node)
        return node

    def _watch_remainder(self, test: ast.expr) -> None:
        """Watch a `%` whose result is itself the test, as in `if not step % 100`."""
        match test:
            case ast.BinOp(op=ast.Mod()):
                self._watch_division(test)
            case ast.UnaryOp(op=ast.Not(), operand=inner):
                self._watch_remainder(inner)
            case ast.BoolOp(values=parts):
                for part in parts:
                    self._watch_remainder(part)

    def _watch_division(self, node: ast.BinOp) -> None:
        if _may_be_number(node.left) and _may_be_number(node.right):
            site = self._site()
            node.left = _hook("operand", node.left, site, node.left)
            node.right = _hook("divisor", node.right, site, node.right)

    # Counters and lists.

    def visit_Assign(self, node: ast.Assign | ast.AugAssign | ast.Expr) -> list[ast.stmt]:
        targets = [target for target in counters.added_to(node) if ast.unparse(target) not in self._unsteady]
        filled = [target for target in nodes.targets(node) if self._is_item_of_this_round(target)]
        self.generic_visit(node)
        for item in filled:
            item.value = _hook("filled", item.value, item.value)  # type: ignore[attr-defined]
        return [*filter(None, map(self._watch_variable, targets)), node]

    visit_AugAssign = visit_Expr = visit_Assign

    def _is_item_of_this_round(self, target: ast.expr) -> bool:
        return isinstance(target, ast.Subscript) and bool(_variables_in(target.slice) & self._loop_variables)

    def _watch_variable(self, target: ast.expr) -> ast.stmt | None:
        """Watch what is added to. Returns a statement to put first, if that is needed."""
        is_entry = isinstance(target, ast.Subscript)
        holder = target.value if isinstance(target, ast.Subscript) else target
        if isinstance(holder, ast.Attribute) and not holder.attr.startswith("__"):
            holder.value = _hook("owner", holder.value, holder.value, holder.attr)
        elif (
            isinstance(holder, ast.Name) and self._own_names is not None and holder.id not in self._own_names
        ):
            call = _hook("outer_variable", target, _mentioning([holder.id]), () if is_entry else (holder.id,))
            return ast.copy_location(ast.Expr(call), target)
        return None
