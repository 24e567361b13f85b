"""The classes of one file, and which of them are PyTorch modules."""

import ast
import functools
from collections import defaultdict

from samedevice.syntax import nodes, torch_api
from samedevice.syntax.document import Document, Function


class Classes:
    """Answers about a file's classes. What other files define is not known."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._named = {node.name: node for node in document.all(ast.ClassDef)}
        self.lineage = functools.cache(self._lineage)
        self.stores = functools.cache(self._stores)

    def named(self, node: ast.AST | None) -> ast.ClassDef | None:
        """The class of this file that an expression names, if any."""
        return self._named.get(nodes.dotted(node))

    def _lineage(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        """The class and its ancestors in this file."""
        found = [owner]
        for ancestor in found:  # which grows as it is read
            found += [base for base in map(self.named, ancestor.bases) if base and base not in found]
        return found

    def family(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        """Every class in this file whose methods may run on an instance of `owner`."""
        heirs = [other for other in self._document.all(ast.ClassDef) if owner in self.lineage(other)]
        return list(dict.fromkeys(ancestor for heir in heirs for ancestor in self.lineage(heir)))

    def outside_bases(self, owner: ast.ClassDef) -> set[str]:
        """The class's ancestors from other files."""
        bases = [base for ancestor in self.lineage(owner) for base in ancestor.bases if not self.named(base)]
        return {self._document.qualified(base) or ast.unparse(base) for base in bases} - {"object"}

    def is_module(self, owner: ast.ClassDef) -> bool:
        """Whether the class is surely a PyTorch module."""
        bases = self.outside_bases(owner)
        return any(base in torch_api.MODULE or base.endswith(".LightningModule") for base in bases)

    def is_plain_module(self, owner: ast.ClassDef) -> bool:
        """Whether everything that its instances have comes from this file or from `nn.Module`."""
        return self.is_module(owner) and all(
            self.outside_bases(relative) <= torch_api.MODULE for relative in self.family(owner)
        )

    def method(self, owner: ast.ClassDef, name: str) -> Function | None:
        """The method of that name, be it the class's own or an ancestor's."""
        for ancestor in self.lineage(owner):
            for member in ancestor.body:
                if isinstance(member, Function) and member.name == name:
                    return member
        return None

    def _stores(self, owner: ast.ClassDef) -> dict[str, list[ast.expr]]:
        """The values that the class and its ancestors assign to each attribute of `self`."""
        values: dict[str, list[ast.expr]] = {}
        for ancestor in self.lineage(owner):
            for name, value in self._own_stores[ancestor]:
                values.setdefault(name, []).append(value)
        return values

    @functools.cached_property
    def _own_stores(self) -> dict[ast.ClassDef | None, list[tuple[str, ast.expr]]]:
        """By class, each attribute's name with a value that the class itself gives it, in source order."""
        document = self._document
        statements: list[ast.AST] = [*document.all(ast.Assign), *document.all(ast.AnnAssign)]
        stores = [
            (nodes.own_attribute(target), value)
            for statement in statements
            for target, value in nodes.assigned(statement)
            if nodes.own_attribute(target)
        ]
        for call in document.all(ast.Call):
            match call:
                case ast.Call(
                    func=ast.Attribute(attr="register_buffer"), args=[ast.Constant(value=str(name)), *_]
                ):
                    stores.append((name, call))
        by_class = defaultdict(list)
        for name, value in sorted(stores, key=lambda store: store[1].lineno):
            by_class[document.class_of(value)].append((name, value))
        return by_class

    def is_weight(self, value: ast.AST) -> bool:
        """Whether a value in `stores` is a parameter or a buffer."""
        return self._document.callee(value) in torch_api.PARAMETER or nodes.method(value) == "register_buffer"

    def makes_weights(self, node: ast.AST, _seen: tuple[ast.ClassDef, ...] = ()) -> bool:
        """Whether this expression constructs a module that has parameters or buffers."""
        if not isinstance(node, ast.Call):
            return False
        name = self._document.callee(node)
        if name == "torch.nn.Sequential":
            return any(self.makes_weights(layer, _seen) for layer in node.args)
        owner = self.named(node.func)
        if owner is None or owner in _seen or not self.is_module(owner):
            return torch_api.is_weighted_layer(name)
        values = [value for stored in self.stores(owner).values() for value in stored]
        return any(self.is_weight(value) or self.makes_weights(value, (*_seen, owner)) for value in values)
