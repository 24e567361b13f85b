"""For each kind of failure, the lines of the user's that brought it about."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels

from samedevice.model.findings import Argument, Finding, note
from samedevice.model.places import Place
from samedevice.tensorflow.messages import Failure, short
from samedevice.tensorflow.tracking import autograph, origins
from samedevice.tensorflow.tracking.origins import VariableOrigin
from samedevice.tensorflow.tracking.snapshots import Scene

_SHOWN_VARIABLES = 4

_Lead = tuple[str, Place | None]  # a sentence about a line, if that line is known


class _Inquiry:
    """Each public method yields the leads for one kind of failure, the likeliest cause first."""

    def __init__(self, finding: Finding, failure: Failure, scene: Scene) -> None:
        self.finding, self.failure, self.scene = finding, failure, scene
        self.text = finding.error.message if finding.error else ""
        is_eager = failure.operator and f"[Op:{failure.operator}]" in self.text
        self.op = origins.find_op(failure.node, failure.operator) if failure.node and not is_eager else None
        finding.operator = finding.operator or (self.op and self.op.type)

    def missing_gpu(self) -> Iterator[_Lead]:
        if not self.op and "for spec" in self.text:
            ops = (op for graph in origins.graphs() for op in graph.get_operations())
            self.op = next((op for op in ops if short(op.device) == self.failure.device), None)
        yield f"this scope asks for {self.failure.device}", self._scope()
        yield from self._operator()
        if not self.op and not self._scope():
            yield f"this call asks for {self.failure.device}", self.finding.location

    def no_gpu_kernel(self) -> Iterator[_Lead]:
        self._note_gpu_dtypes()
        yield f"this scope pins it to {self.failure.device}", self._scope()
        yield from self._operator()
        yield from self._variables(self._group())

    def colocation(self) -> Iterator[_Lead]:
        if self.failure.variable_nodes:
            self._note_gpu_dtypes()
            self.finding.wanted_device = "CPU:0"
            yield from self._variables(self._group())
        else:  # those on the CPU first: the GPU is where the rest went by default
            given = self.scene.resources.values() if not self.op else self._inputs(self.op)
            yield from self._variables(sorted(given, key=lambda handle: short(handle.device)))
        yield from self._operator()

    def resource_on_other_device(self) -> Iterator[_Lead]:
        home, device = self.failure.variable_device, self.failure.device
        # Many variables share a name, which TensorFlow makes unique in the handle alone.
        name = 'name="{}"'.format(*re.findall(r"access resource (\S+)", self.text))
        strays = [each for each in self.scene.resources.values() if name in str(each)][:1]
        variables = list(self._variables(strays))
        scope = [(f"this scope runs the function on {device}", autograph.device_scope(self.scene.stack))]
        xla = list(self._xla(lambda graph: any(h is s for h in graph.external_captures for s in strays)))
        if "/replica_" in (self.failure.variable or ""):
            self._note("a strategy keeps a copy of each variable on every GPU, and `run` uses them all")
            yield from xla + variables
        else:
            yield from (variables + scope if home == "CPU:0" else scope + variables) + xla

    def xla_unsupported(self) -> Iterator[_Lead]:
        yield from self._operator()
        yield from self._xla(lambda graph: graph is getattr(self.op, "graph", None))

    def uncopyable_tensor(self) -> Iterator[_Lead]:
        yield from self._xla(lambda _: False)
        yield "this scope asks for the device", self._scope()
        yield from self._operator()

    def conflicting_devices(self) -> Iterator[_Lead]:
        yield f"this scope runs it on {self.failure.device}", self._scope()

    def late_configuration(self) -> Iterator[_Lead]:
        yield (
            "TensorFlow started here",
            autograph.user_place(origins.start_up[0]) if origins.start_up else None,
        )

    def any_other(self) -> Iterator[_Lead]:
        yield from self._operator()

    def _note(self, text: str) -> None:
        self.finding.remarks.append(note(text))

    def _note_gpu_dtypes(self) -> None:
        operator = self.failure.operator or ""
        dtypes = {
            tf.as_dtype(dtype).name
            for kernel in kernels.get_registered_kernels_for_op(operator).kernel
            for constraint in kernel.constraint
            for dtype in constraint.allowed_values.list.type
            if kernel.device_type == "GPU" and constraint.name in ("T", "dtype")
        }
        if dtypes:
            self._note(f"`{operator}` has GPU kernels only for {', '.join(sorted(dtypes))}")

    def _scope(self) -> Place | None:
        return autograph.device_scope(self.op.traceback if self.op else self.scene.stack)

    def _operator(self) -> Iterator[_Lead]:
        if self.op:
            yield f"`{self.op.type}` was added to the graph here", autograph.user_place(self.op.traceback)

    def _xla(self, is_involved: Callable[[Any], bool]) -> Iterator[_Lead]:
        if keras := self.scene.keras_xla:
            how = "Keras turned XLA on here, because it saw a GPU"
            yield how if keras.automatic else "XLA was turned on here", autograph.user_place(keras.stack)
            return
        asked = origins.compiled_function(
            lambda graph: bool(re.search(rf"_{re.escape(graph.name)}_\d", self.text))
        )
        yield "XLA was turned on here", autograph.user_place(asked or origins.compiled_function(is_involved))

    def _inputs(self, op: Any) -> list[Any]:
        """The handles of the variables that a graph operator takes."""
        captured = {id(inner): outer for outer, inner in getattr(op.graph, "captures", ())}
        return [captured.get(id(each), each) for each in op.inputs]

    def _group(self) -> list[Any]:
        """The handles of a colocation group's variables."""
        handles = []
        for name in self.failure.variable_nodes:
            if name in self.scene.resources:
                handles.append(self.scene.resources[name])
            elif op := origins.find_op(name):
                handles += op.outputs[:1]
        return handles

    def _variables(self, handles: list[Any]) -> Iterator[_Lead]:
        known = [(short(each.device), origin) for each in handles if (origin := _origin(each))]
        for index, (device, origin) in enumerate(known[:_SHOWN_VARIABLES]):
            name = autograph.assigned_name(origin.stack) or origin.name
            device = device or self.failure.variable_device or "no device yet"
            stray = device != self.finding.wanted_device
            known_as = name if name != origin.name else None
            self.finding.arguments.append(
                Argument(origin.name, device, origin.dtype, origin.shape, stray, known_as)
            )
            if not index:
                self.finding.message = self.failure.sentence(name)
            if not index and origin.dtype == "int32":
                self._note("an int32 variable can only be on the CPU, while an int64 one can be on a GPU")
            yield f"`{name}` was made here, on {device}", autograph.user_place(origin.stack)
            yield f"this scope put `{name}` there", autograph.device_scope(origin.stack)


def _origin(handle: Any) -> VariableOrigin | None:
    if origin := origins.of_variable(handle):
        return origin
    if getattr(handle.dtype, "_is_ref_dtype", False):  # a variable of TensorFlow 1
        return VariableOrigin(handle.op.name, handle.dtype.base_dtype.name, None, handle.op.traceback)
    return None


def explain(finding: Finding, failure: Failure, scene: Scene) -> None:
    inquiry = _Inquiry(finding, failure, scene)
    leads = getattr(inquiry, failure.code.removeprefix("tf-").replace("-", "_"), inquiry.any_other)
    by_place: dict[Place, str] = {}
    for text, place in leads():
        if place:
            by_place.setdefault(place, text)
    for place, text in by_place.items():
        if finding.cause:
            finding.remarks.append(note(text, place))
        else:
            finding.cause, finding.cause_text = place, text
