"""Remembering where the program made its variables, graphs and compiled functions.

Nothing here runs for each operator: TensorFlow already keeps the stack of every graph node.
"""

import itertools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.ops import resource_variable_ops

from samedevice.model import ownership
from samedevice.model.places import Place
from samedevice.runtime import stacks
from samedevice.runtime.import_hooks import after_import
from samedevice.tensorflow.patching import after
from samedevice.tensorflow.tracking import autograph
from samedevice.tensorflow.tracking.autograph import Stack

# The functions in which TensorFlow's Python waits for a graph.
GRAPH_RUNNERS = ("call_function", "_call_tf_sessionrun", "_extend_graph", "_do_call")
_ORIGIN = "_samedevice_origin"


@dataclass
class VariableOrigin:
    name: str
    dtype: str
    shape: list[int] | None
    stack: Stack


@dataclass
class KerasXla:
    stack: Stack
    automatic: bool


_serial = itertools.count()
_graphs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_compiled: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_keras_choices: weakref.WeakKeyDictionary[Any, KerasXla] = weakref.WeakKeyDictionary()
start_up: list[Stack] = []  # where TensorFlow fixed its devices


def watch() -> None:
    after(tf.Graph, "__init__", lambda _, graph, *__, **___: _graphs.setdefault(next(_serial), graph))
    after(resource_variable_ops.BaseResourceVariable, "__init__", _note_variable)
    after(polymorphic_function.Function, "__init__", _note_function)
    after(pywrap_tfe, "TFE_NewContext", lambda *_: start_up.append(autograph.current()))
    after_import("keras.src.trainers.trainer", _watch_keras)


def _note_variable(_result: None, variable: Any, *_: Any, **__: Any) -> None:
    handle = variable._handle
    if isinstance(variable, resource_variable_ops._UnreadVariable) or not isinstance(handle, tf.Tensor):
        return  # each assignment returns an unread variable
    if not hasattr(handle, _ORIGIN):
        shape = variable._shape.as_list() if variable._shape.is_fully_defined() else None
        name = variable._handle_name.removesuffix(":0")
        setattr(handle, _ORIGIN, VariableOrigin(name, variable._dtype.name, shape, autograph.current()))


def _note_function(_result: None, function: Any, *_: Any, **__: Any) -> None:
    if function._jit_compile:
        _compiled[next(_serial)] = function
        # Each instance gets its own copy of a decorated method, on first use.
        method = sys._getframe(2).f_locals.get("original_function")
        setattr(function, _ORIGIN, getattr(method, _ORIGIN, None) or autograph.current())


def _watch_keras(module: ModuleType) -> None:
    def note_compile(_result: None, model: Any, *_: Any, jit_compile: object = "auto", **__: Any) -> None:
        _keras_choices[model] = KerasXla(autograph.current(), automatic=jit_compile == "auto")

    for trainer in list(vars(module).values()):  # its name differs between releases
        if isinstance(trainer, type) and {"compile", "jit_compile"} <= vars(trainer).keys():
            after(trainer, "compile", note_compile)


def of_variable(handle: Any) -> VariableOrigin | None:
    return getattr(handle, _ORIGIN, None)


def keras_xla(running_objects: list[Any]) -> KerasXla | None:
    """How XLA came to be on, if it is on for a Keras model among these."""
    for model in running_objects:
        if getattr(model, "_jit_compile", None) is True:
            return _keras_choices.get(model) or KerasXla(autograph.current(), automatic=True)
    return None


def compiled_function(matches: Callable[[Any], bool]) -> Stack | None:
    """Where `jit_compile=True` was asked for the latest function that has a matching graph."""
    for function in reversed(list(_compiled.values())):
        if any(matches(concrete.graph) for concrete in function._function_cache.values()):
            return getattr(function, _ORIGIN)
    return None


def graphs() -> Iterator[Any]:
    """The graphs that still exist, latest first."""
    return reversed(list(_graphs.values()))


def find_op(node: str, operator: str | None = None) -> Any:
    """The latest graph operator of this name. Inlining a function puts prefixes before its nodes' names."""
    parts, candidates = node.split("/"), list(graphs())
    for name in ("/".join(parts[start:]) for start in range(len(parts))):
        for graph in candidates:
            try:
                op = graph.get_operation_by_name(name)
            except (KeyError, ValueError):
                continue
            if operator in (None, op.type):
                return op
    return None


def running(operator: str, node: str, thread: int) -> tuple[Any, Place | None]:
    """The graph operator behind a kernel, unless it runs eagerly, and the user's line that asked for it."""
    frame = sys._current_frames().get(thread)  # none on TensorFlow's own threads
    calls = [each for each, _ in traceback.walk_stack(frame)] if frame else []
    calls = [each for each in calls if not ownership.is_ours(each.f_code.co_filename)]
    if not calls or any(each.f_code.co_name in GRAPH_RUNNERS for each in calls[:4]):
        op = find_op(node, operator)
        return op, op and autograph.user_place(op.traceback)
    user = next((each for each in calls if autograph.is_users(each.f_code.co_filename)), None)
    return None, user and stacks.place_at(user.f_code, user.f_lasti)
