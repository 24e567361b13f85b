"""Having Python's own `compile` and loader read the main script, so that patches to them apply to it too.

A trial's `sitecustomize` loads this file by its location, so it imports only the standard library.
"""

import importlib.machinery
import os
import sys
from types import CodeType, TracebackType
from typing import Any


def compile_in_python() -> None:
    """Call this while Python starts, and only if `sys.argv[0]` is a file of source."""
    if not any(type(hook).__name__ == _MainScript.__name__ for hook in sys.path_hooks):
        sys.path_hooks.insert(0, _MainScript(sys.argv[0]))


def own_traceback(trace: TracebackType | None) -> TracebackType | None:
    """A traceback without the frames that led into the main script."""
    entry = trace
    while entry and entry.tb_frame.f_code.co_name != _MainScript.run_main_script.__name__:
        entry = entry.tb_next
    return entry.tb_next if entry else trace


class _MainScript:
    """A path hook, finder and loader in one.

    Python reads a script in C, unless a path hook claims it, as one does for a zip file.
    """

    def __init__(self, script: str) -> None:
        self._path = os.path.join(os.getcwd(), script)

    def __call__(self, path: str) -> Any:
        if os.path.realpath(path) != os.path.realpath(self._path):
            raise ImportError(path)
        sys.path_hooks.remove(self)
        return self

    def find_spec(self, name: str, target: object = None) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, origin=self._path) if name == "__main__" else None

    def exec_module(self, module: object) -> None:
        raise ImportError("the main script is run, not imported")

    def get_code(self, name: str) -> CodeType:
        """Code that calls `run_main_script`. `sys.path` is first made what a script would have."""
        sys.path_importer_cache.pop(sys.path[0], None)
        safe_path = getattr(sys.flags, "safe_path", False)
        sys.path[:1] = [] if safe_path else [os.path.dirname(os.path.realpath(self._path))]
        return compile("__loader__.run_main_script(globals())", __file__, "exec")

    def run_main_script(self, namespace: dict[str, Any]) -> None:
        """Run it with the globals that a script has."""
        loader = importlib.machinery.SourceFileLoader("__main__", self._path)
        namespace.update(__spec__=None, __package__=None, __loader__=loader)
        exec(compile(loader.get_data(self._path), self._path, "exec", dont_inherit=True), namespace)
