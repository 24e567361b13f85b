"""What was running when an error was raised. TensorFlow and Keras cut those frames out of its traceback."""

import contextlib
import dataclasses
import sys
import traceback
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from samedevice.model.places import Place
from samedevice.runtime import stacks
from samedevice.tensorflow import messages
from samedevice.tensorflow.patching import after
from samedevice.tensorflow.tracking import autograph, origins

_SCENE = "_samedevice_scene"


@dataclass
class Scene:
    places: list[Place]
    stack: autograph.Stack
    # The variables and other resources that the operator or function was given, by its names for them.
    resources: dict[str, Any] = field(default_factory=dict)
    keras_xla: origins.KerasXla | None = None


def watch() -> None:
    after(tf.errors.OpError, "__init__", _capture)
    reduce = tf.errors.OpError.__reduce__

    def reduce_with_diagnosis(error: Exception) -> tuple[Any, ...]:
        """TensorFlow's errors lose their attributes on the way back from a worker."""
        ours = {k: v for k, v in vars(error).items() if k.startswith("_samedevice") and k != _SCENE}
        return (*reduce(error), ours)

    tf.errors.OpError.__reduce__ = reduce_with_diagnosis


def of(error: BaseException) -> Scene:
    if _SCENE in vars(error):
        return vars(error)[_SCENE]
    trace = error.__traceback__
    places = stacks.traceback_stack(trace)
    # TensorFlow catches some errors and fails again another way, so the first has only its frames.
    if trace and trace.tb_frame.f_back and not any(place.user for place in places):
        places[:0] = stacks.current_stack(trace.tb_frame.f_back)
    return Scene(places, traceback.extract_tb(trace))


def _capture(_result: None, error: Any, *_: Any, **__: Any) -> None:
    if not isinstance(error.message, str) or not messages.parse(error.message):
        return
    calls = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    places = [
        dataclasses.replace(place, user=place.user and autograph.is_users(place.file))
        for place in stacks.current_stack()
        if not place.file.endswith("errors_impl.py")
    ]
    owners = [frame.f_locals.get("self") for frame in calls if "/keras/" in frame.f_code.co_filename]
    scene = vars(error)[_SCENE] = Scene(places, autograph.current())
    with contextlib.suppress(Exception):  # ours must never take the place of the program's error
        scene.keras_xla, scene.resources = origins.keras_xla(owners), _resources(calls)


def _resources(calls: list[Any]) -> dict[str, Any]:
    for frame in calls:
        code = frame.f_code
        if code.co_name == "call_function" and "tensor_inputs" in code.co_varnames:
            signature = context.get_function_def(frame.f_locals["name"].decode()).signature
            names = [each.name for each in signature.input_arg]
            given = dict(zip(names, frame.f_locals["tensor_inputs"], strict=True))
        elif "/ops/gen_" in code.co_filename:
            given = frame.f_locals
        elif autograph.is_users(code.co_filename):
            break
        else:
            continue
        return {k: v for k, v in given.items() if isinstance(v, tf.Tensor) and v.dtype == tf.resource}
    return {}
