"""Running code right after the program imports a module."""

import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from samedevice.runtime import patches

Action = Callable[[ModuleType], None]

_waiting: dict[str, list[Action]] = {}
_surroundings: dict[str, contextlib.AbstractContextManager[object]] = {}


def after_import(name: str, action: Action) -> None:
    """Call `action` with the module once it has been imported, or now if it already has."""
    if sys.modules.get(name) is not None:
        action(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        patches.record_native(
            "sys.meta_path", "an engine starts, and a patch is made, once its module is imported"
        )


def around_import(name: str, context: contextlib.AbstractContextManager[object]) -> None:
    """Have a module for which `after_import` waits, and its actions, run inside `context`."""
    _surroundings[name] = context


class _NotifyingLoader:
    """Stands in for a module's own loader until the module runs, and then calls the waiting actions."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        with _surroundings.pop(self._spec.name, contextlib.nullcontext()):
            self._loader.exec_module(module)
            for action in _waiting.pop(self._spec.name, []):
                action(sys.modules.get(self._spec.name, module))


class _Finder(threading.local):
    """Asks the other finders for a module that is awaited, and gives it a notifying loader."""

    searching = False  # this thread is asking the others, among whom this finder is again

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting or self.searching:
            return None
        self.searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec)  # type: ignore[assignment]
        return spec


_FINDER = _Finder()
