"""Having the user's code, and the loops of the trainers that it calls, rewritten as they are compiled."""

import __future__

import ast
import builtins
import copy
import importlib.machinery
import os
import re
import sys
from types import CodeType, TracebackType
from typing import Any

from samedevice.model import ownership
from samedevice.quick import hooks, rewriting
from samedevice.runtime import internal_errors, main_script, patches

# The files of libraries that hold a job's loops, or the tests and counters of those loops.
_TRAINERS = re.compile(
    r"(lightning/pytorch|pytorch_lightning)/"
    r"(loops/.*|callbacks/(model_checkpoint|stochastic_weight_avg|gradient_accumulation_scheduler|finetuning)"
    r"|utilities/combined_loader|trainer/connectors/logger_connector/logger_connector)\.py"
    r"|transformers/(trainer|trainer_callback|generation/utils|generation/stopping_criteria)\.py"
    r"|accelerate/accelerator\.py"
    r"|diffusers/pipelines/\w+/pipeline_\w+\.py"
)
_REASON = "the loops of a quick run are rewritten"


def install() -> None:
    sys.dont_write_bytecode = True  # rewritten code must never reach a cache that a plain run reads
    ownership.is_users(os.curdir)  # its first call imports modules, so it must not come from an import
    for name in hooks.__all__:
        patches.supply(builtins, rewriting.built_in_name(name), getattr(hooks, name), _REASON)
    _rewrite_on_compiling()
    _pass_over_bytecode()
    script = sys.argv[0] if sys.argv else ""
    if os.path.isfile(script) and not script.endswith((".pyc", ".pyz", ".zip")) and _is_rewritten(script):
        main_script.compile_in_python()
        _show_own_tracebacks()


def _is_rewritten(filename: str) -> bool:
    if filename.startswith("<"):  # only `exec` and libraries that generate code compile such a thing
        return False
    if installed := ownership.installed_name(filename):  # this needs no system call, and most files end here
        return bool(_TRAINERS.fullmatch(installed))
    return ownership.is_users(filename)


def _rewrite_on_compiling() -> None:
    original = builtins.compile

    @patches.wrapping(builtins, "compile", _REASON)
    def compile_rewritten(
        source: Any,
        filename: Any,
        mode: str,
        flags: int = 0,
        dont_inherit: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        caller = sys._getframe().f_back
        if caller and not dont_inherit:
            flags |= caller.f_code.co_flags & __future__.annotations.compiler_flag
        name = os.fsdecode(filename)
        try:
            if mode == "exec" and not flags & ast.PyCF_ONLY_AST and _is_rewritten(name):
                is_callers_own = isinstance(source, ast.AST)
                tree = original(source, filename, mode, flags | ast.PyCF_ONLY_AST, True)
                with internal_errors.contained(f"prepare the loops of {name}"):
                    tree = rewriting.rewritten(copy.deepcopy(tree) if is_callers_own else tree, name)
                    source = tree
            return original(source, filename, mode, flags, True, *args, **kwargs)
        except SyntaxError as error:
            patches.hide_own_frame(error)
            raise


def _show_own_tracebacks() -> None:
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        trace = main_script.own_traceback(trace)
        show(kind, error.with_traceback(trace), trace)

    patches.replace(sys, "excepthook", excepthook, "the main script is run from frames of ours")


def _pass_over_bytecode() -> None:
    loader = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    @patches.wrapping(loader, "get_code", _REASON)
    def get_fresh_code(self: Any, name: str) -> CodeType | None:
        path = self.get_filename(name)
        return self.source_to_code(self.get_data(path), path) if _is_rewritten(path) else get_code(self, name)
