"""Remembering where the program made its variables, graphs and compiled functions.

Nothing here runs for each operator: TensorFlow already keeps the stack of every graph node.
"""

import itertools
import sys
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import tensorflow as tf

from samedevice.model.places import Place
from samedevice.runtime import patches, stacks
from samedevice.runtime.attachments import Attachment
from samedevice.runtime.import_hooks import after_import
from samedevice.tensorflow import internals, landmarks
from samedevice.tensorflow.tracking import autograph
from samedevice.tensorflow.tracking.autograph import LineStack


class VariableOrigin(NamedTuple):
    name: str
    dtype: str
    shape: list[int] | None
    stack: LineStack


class KerasXla(NamedTuple):
    """How XLA came to be on for a Keras model."""

    stack: LineStack
    automatic: bool  # Keras chose it, because it saw a GPU


class RunningOperator(NamedTuple):
    graph_operator: Any  # a `tf.Operation`, or None if it runs eagerly or was not found
    place: Place | None  # the user's line that asked for it


_VARIABLE_ORIGIN: Attachment[VariableOrigin] = Attachment("origin")  # on a variable's handle
_XLA_REQUEST: Attachment[LineStack] = Attachment("xla_request")  # on a `tf.function`

_serial_numbers = itertools.count()  # as keys, they make a weak dict a weak list
_graphs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_xla_functions: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_keras_choices: weakref.WeakKeyDictionary[Any, KerasXla] = weakref.WeakKeyDictionary()
_context_stacks: list[LineStack] = []  # where TensorFlow made its eager context, and so its devices
_determinism_stacks: list[LineStack] = []  # the call that turned determinism on, while it is on


def install() -> None:
    reason = "an error names a node, which has to be looked up in its graph"
    patches.call_after(tf.Graph, "__init__", _remember_graph, reason)
    reason = "the line that made a variable may be a finding's cause"
    patches.call_after(internals.BaseResourceVariable, "__init__", _remember_variable, reason)
    reason = "the line that asked for XLA may be a finding's cause"
    patches.call_after(internals.Function, "__init__", _remember_function, reason)
    reason = "the line that started TensorFlow is the cause of configuring it too late"
    patches.call_after(internals.pywrap_tfe, "TFE_NewContext", _remember_context, reason)
    reason = "the line that turned determinism on is the cause of a refusal to run without it"
    patches.call_after(internals.pywrap_determinism, "enable", _remember_determinism, reason)
    after_import(internals.KERAS_TRAINER_MODULE, _watch_keras)


def _watch_keras(trainer_module: ModuleType) -> None:
    for trainer in internals.keras_trainers(trainer_module):
        patches.call_after(trainer, "compile", _remember_compile, "it turns XLA on when it sees a GPU")


def _remember_graph(_result: None, graph: Any, *_args: Any, **_kwargs: Any) -> None:
    _graphs[next(_serial_numbers)] = graph


def _remember_variable(_result: None, variable: Any, *_args: Any, **_kwargs: Any) -> None:
    handle = internals.handle_of(variable)
    if handle is not None and _VARIABLE_ORIGIN.of(handle) is None:
        name, dtype, shape = internals.variable_facts(variable)
        _VARIABLE_ORIGIN.put(handle, VariableOrigin(name, dtype, shape, autograph.current_stack()))


def _remember_function(_result: None, function: Any, *_args: Any, **_kwargs: Any) -> None:
    if internals.is_xla_function(function):
        _xla_functions[next(_serial_numbers)] = function
        _XLA_REQUEST.put(function, _request_of_copied_method() or autograph.current_stack())


def _request_of_copied_method() -> LineStack | None:
    """If the function being made is an instance's copy of a method, where the method asked for XLA."""
    caller = next(itertools.filterfalse(stacks.is_ours, stacks.outwards(sys._getframe())))
    if not landmarks.METHOD_COPY.runs_in(caller):
        return None
    (method,) = landmarks.METHOD_COPY.locals_in(caller)
    return _XLA_REQUEST.of(method)


def _remember_context(_context: object, *_args: Any) -> None:
    _context_stacks.append(autograph.current_stack())


def _remember_determinism(_result: None, enabled: bool) -> None:
    _determinism_stacks[:] = [autograph.current_stack()] if enabled else []


def _remember_compile(_result: None, model: Any, *_args: Any, **options: Any) -> None:
    automatic = options.get("jit_compile", "auto") == "auto"
    _keras_choices[model] = KerasXla(autograph.current_stack(), automatic)


def of_variable(handle: Any) -> VariableOrigin | None:
    """Where the variable with this handle was made. None for a tensor that stands for no variable."""
    if origin := _VARIABLE_ORIGIN.of(handle):
        return origin
    if internals.is_reference_variable(handle):
        return VariableOrigin(handle.op.name, handle.dtype.base_dtype.name, None, handle.op.traceback)
    return None


def keras_xla(running_objects: list[Any]) -> KerasXla | None:
    """How XLA came to be on, if it is on for a Keras model among these objects."""
    for model in filter(internals.is_xla_model, running_objects):
        # A model that was never compiled makes the choice when it first predicts, which is now.
        return _keras_choices.get(model) or KerasXla(autograph.current_stack(), automatic=True)
    return None


def where_xla_was_asked(matches: Callable[[Any], bool]) -> LineStack | None:
    """Where `jit_compile=True` was given to the latest function that has a matching graph."""
    for function in reversed(list(_xla_functions.values())):
        if any(map(matches, internals.traced_graphs(function))):
            return _XLA_REQUEST.of(function)
    return None


def where_devices_were_fixed() -> LineStack | None:
    return _context_stacks[0] if _context_stacks else None


def where_determinism_was_enabled() -> LineStack | None:
    """None if determinism is off, or if it is on through the environment."""
    return _determinism_stacks[0] if _determinism_stacks else None


def graphs() -> Iterator[Any]:
    """The graphs that still exist, latest first."""
    return reversed(list(_graphs.values()))


def find_graph_operator(node: str, operator: str | None = None) -> Any:
    """The latest `tf.Operation` with the name `node`, and with the type `operator` if one is given.

    Inlining a function puts prefixes before its nodes' names, so ever shorter endings of the name are tried.
    """
    parts, candidates = node.split("/"), list(graphs())
    for start in range(len(parts)):
        for graph in candidates:
            try:
                found = graph.get_operation_by_name("/".join(parts[start:]))
            except (KeyError, ValueError):  # this graph has no such node
                continue
            if operator in (None, found.type):
                return found
    return None


def running_operator(operator: str, node: str, thread: int) -> RunningOperator:
    """What in the program lies behind the kernel that a thread is building or running."""
    innermost = sys._current_frames().get(thread)  # TensorFlow's own threads have none
    frames = [frame for frame in stacks.outwards(innermost) if not stacks.is_ours(frame)]
    if not frames or landmarks.waits_for_graph(frames):
        found = find_graph_operator(node, operator)
        return RunningOperator(found, autograph.user_place(found.traceback) if found else None)
    user_frame = next(filter(stacks.is_users, frames), None)
    return RunningOperator(None, stacks.Position.of(user_frame).place if user_frame else None)
