"""Supplying a library that a program asks for only after its modules have looked for it in vain."""

import ast
import importlib
import sys
from collections.abc import Iterable
from types import ModuleType

from samedevice.model.libraries import Library
from samedevice.pytorch.ecosystem.supply import availability
from samedevice.runtime import patches, source


def supply(library: Library) -> None:
    availability.make_available(library)
    importlib.import_module(library.package)


def repeat_imports(library: Library, names: Iterable[str]) -> None:
    """In each of these modules, run again the top-level `if` and `try` statements that import the library."""
    for name in names:
        # The main script's statements may do anything, and it has had its answer.
        if (
            name != "__main__"
            and availability.take_uninformed(library, name)
            and (module := sys.modules.get(name))
        ):
            _repeat_imports_in(module, library)


def _repeat_imports_in(module: ModuleType, library: Library) -> None:
    file = vars(module).get("__file__")
    statements = source.document_of(file).tree.body if file else []
    guards = [each for each in statements if _only_imports(each) and _imports(each, library)]
    if file and guards:
        exec(compile(ast.Module(list(guards), []), file, "exec"), vars(module))
        reason = f"it looked for {library.name} before the program asked for that"
        patches.record_native(f"the guarded imports of {module.__name__}", reason)


def _only_imports(statement: ast.stmt) -> bool:
    """Whether this is a guard of the usual kind. `if __name__ == "__main__":` may import the library too."""
    if not isinstance(statement, ast.If | ast.Try):
        return False
    tests = [statement.test] if isinstance(statement, ast.If) else []
    if any(isinstance(node, ast.Name) and node.id == "__name__" for test in tests for node in ast.walk(test)):
        return False
    return isinstance(statement.body[0], ast.Import | ast.ImportFrom | ast.If | ast.Try)


def _imports(statement: ast.stmt, library: Library) -> bool:
    names = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.append(node.module or "")
    return any(name.partition(".")[0] == library.package for name in names)
