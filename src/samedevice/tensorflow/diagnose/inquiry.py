"""What is known about one error, and the leads that several kinds of error share.

A lead is a line that may have brought the error about, with a sentence that says how.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from samedevice.model.findings import Argument, Finding, note
from samedevice.model.places import Place
from samedevice.tensorflow import internals
from samedevice.tensorflow.diagnose import source_clues
from samedevice.tensorflow.messages import ParsedError, short_device
from samedevice.tensorflow.tracking import autograph, origins
from samedevice.tensorflow.tracking.origins import VariableOrigin
from samedevice.tensorflow.tracking.snapshots import ErrorSnapshot

_SHOWN_VARIABLES = 4
# What a gradient operator's name has beside that of the operator whose gradient it computes.
_GRADIENT_MARK = re.compile("Gradient|Grad(Image|Boxes)?|Backprop(Input|Filter)")


class Lead(NamedTuple):
    text: str
    place: Place | None  # a lead whose line is not known is dropped


class Inquiry:
    """The search for one finding's cause. It adds to the finding what it learns on the way."""

    def __init__(self, finding: Finding, parsed: ParsedError, snapshot: ErrorSnapshot) -> None:
        self.finding, self.parsed, self.snapshot = finding, parsed, snapshot
        self.graph_operator: Any = None  # the `tf.Operation` that failed, unless it ran eagerly
        if parsed.node and not parsed.ran_eagerly:
            self.graph_operator = origins.find_graph_operator(parsed.node, parsed.operator)
        if self.graph_operator and not finding.operator:
            finding.operator = self.graph_operator.type

    def add_note(self, text: str) -> None:
        self.finding.remarks.append(note(text))

    def note_gpu_dtypes(self) -> None:
        """Say which dtypes the failing operator does have GPU kernels for, if any."""
        operator = self.parsed.operator or ""
        if dtypes := internals.gpu_dtypes(operator):
            self.add_note(f"`{operator}` has GPU kernels only for {', '.join(sorted(dtypes))}")

    def device_scope(self) -> Place | None:
        """The `tf.device` scope in which the failing operator was added to its graph, or was run."""
        stack = self.graph_operator.traceback if self.graph_operator else self.snapshot.stack
        return source_clues.device_scope(stack)

    def operator_leads(self) -> Iterator[Lead]:
        """The line that added the failing operator to its graph."""
        if self.graph_operator:
            place = autograph.user_place(self.graph_operator.traceback)
            yield Lead(f"`{self.graph_operator.type}` was added to the graph here", place)

    def forward_leads(self) -> Iterator[Lead]:
        """If a gradient failed in a graph, the line that added the operator whose gradient it is."""
        gradient = self.graph_operator
        if not gradient or not _GRADIENT_MARK.search(gradient.type):
            return
        forward_type = _GRADIENT_MARK.sub("", gradient.type)
        operators = (operator for graph in origins.graphs() for operator in graph.get_operations())
        alike = [operator for operator in operators if operator.type == forward_type]
        # A gradient's name holds the scope of its forward operator. The longest scope says the most.
        in_scope = [operator for operator in alike if _scope_of(operator) in gradient.name]
        if forward := max(in_scope, key=lambda operator: len(_scope_of(operator)), default=None):
            text = f"it is the gradient of this `{forward_type}`"
            yield Lead(text, autograph.user_place(forward.traceback))

    def xla_lead(self, is_involved: Callable[[Any], bool]) -> Lead:
        """The line that turned XLA on. `is_involved` picks the graph, if the error's text names none."""
        text = "XLA was turned on here"
        if keras := self.snapshot.keras_xla:
            if keras.automatic:
                text = "Keras turned XLA on here, because it saw a GPU"
            return Lead(text, autograph.user_place(keras.stack))
        named = origins.where_xla_was_asked(lambda graph: self.parsed.mentions_function(graph.name))
        return Lead(text, autograph.user_place(named or origins.where_xla_was_asked(is_involved)))

    def input_handles(self) -> list[Any]:
        """The handles of the variables that the failing operator was given, among its other inputs."""
        if not self.graph_operator:
            return list(self.snapshot.resources.values())
        # Inside a function, a placeholder stands for each variable that the function captures.
        captures = getattr(self.graph_operator.graph, "captures", ())
        captured = {id(placeholder): handle for handle, placeholder in captures}
        return [captured.get(id(tensor), tensor) for tensor in self.graph_operator.inputs]

    def colocated_handles(self) -> list[Any]:
        """The handles of the variables that, as the error says, must be on the operator's device."""
        handles = []
        for name in self.parsed.variable_nodes:
            if name in self.snapshot.resources:
                handles.append(self.snapshot.resources[name])
            elif operator := origins.find_graph_operator(name):
                handles += operator.outputs[:1]
        return handles

    def variable_leads(self, handles: list[Any]) -> Iterator[Lead]:
        """The lines that made and placed these variables. The finding's message names the first of them."""
        known = [(handle, origin) for handle in handles if (origin := origins.of_variable(handle))]
        for index, (handle, origin) in enumerate(known[:_SHOWN_VARIABLES]):
            name = source_clues.assigned_name(origin.stack) or origin.name
            device = short_device(handle.device) or self.parsed.variable_device or "no device yet"
            self._add_argument(origin, name, device)
            if index == 0:
                self._name_in_message(origin, name)
            yield Lead(f"`{name}` was made here, on {device}", autograph.user_place(origin.stack))
            yield Lead(f"this scope put `{name}` there", source_clues.device_scope(origin.stack))

    def _add_argument(self, origin: VariableOrigin, name: str, device: str) -> None:
        argument = Argument(origin.name, device, origin.dtype, origin.shape)
        argument.stray = device != self.finding.wanted_device
        argument.known_as = None if name == origin.name else name
        self.finding.arguments.append(argument)

    def _name_in_message(self, origin: VariableOrigin, name: str) -> None:
        self.finding.message = self.parsed.sentence(name)
        if origin.dtype == "int32":
            self.add_note("an int32 variable can only be on the CPU, while an int64 one can be on a GPU")


def _scope_of(operator: Any) -> str:
    """`model/dense/` for the graph operator `model/dense/MatMul`."""
    scope, slash, _name = operator.name.rpartition("/")
    return scope + slash
