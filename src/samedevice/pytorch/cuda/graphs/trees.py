"""The graphs of `torch.compile(mode="reduce-overhead")`, whose results last only until the next step.

Those results lie in the graphs' own memory, which each new *generation* takes back. torch makes the results
of a function's first two runs unusable at that point. It overwrites later ones in silence, and we do not.
"""

import collections
import enum
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from samedevice.model.places import Place, innermost_user
from samedevice.pytorch import engine_errors, incidents, landmarks, program_stack
from samedevice.pytorch.engine import core
from samedevice.runtime import stacks

BoxedFunction = Callable[[list[Any]], Any]

_GUARDED_RUNS = 2  # the warm-up and the recording


class Role(enum.Enum):
    INFERENCE = enum.auto()
    FORWARD = enum.auto()  # of a step whose backward pass is still to come
    BACKWARD = enum.auto()


class _Run(NamedTuple):
    results: list[StorageWeakRef]
    role: Role
    place: Place | None
    is_guarded: bool


class _Reclaimed(NamedTuple):
    result: StorageWeakRef
    run: _Run
    overwritten_at: Place | None


@dataclass
class _Tree:
    """The runs on one GPU since its generation began."""

    generation: int = 0
    awaits_backward: bool = False
    runs: list[_Run] = field(default_factory=list)

    def before_run(self) -> None:
        trees = sys.modules.get("torch._inductor.cudagraph_trees")
        marked_steps = trees.MarkStepBox.mark_step_counter if trees else 0
        generation = marked_steps or torch._dynamo.mutation_guard.GenerationTracker.generation
        if generation != self.generation and (marked_steps or not self.awaits_backward):
            if self.runs and self.runs[-1].is_guarded:
                _reclaim(self.runs)
            self.runs = []
        self.generation = generation

    def after_run(self, run: _Run) -> None:
        self.runs = [each for each in self.runs if not all(result.expired() for result in each.results)]
        self.runs.append(run)
        if run.role is not Role.INFERENCE:
            self.awaits_backward = run.role is Role.FORWARD


_trees: dict[int, _Tree] = collections.defaultdict(_Tree)
_reclaimed: dict[int, _Reclaimed] = {}  # by the number that the core knows each by
_numbers = itertools.count(1)


def graphed(graph: Any, function: BoxedFunction, role: Role) -> BoxedFunction:
    """`function`, which runs one of AOTAutograd's graphs, with results that last as long as torch's would."""
    gpu = _only_gpu(graph)
    if gpu is None or not _can_be_captured(graph):
        return _ending_the_step(function) if role is Role.BACKWARD else function
    runs_by_sizes = collections.Counter[tuple[int, ...]]()  # each set of dynamic sizes gets its own graph
    constants = _storages([*vars(graph).values(), *graph.buffers(), *graph.parameters()])

    def run(inputs: list[Any]) -> Any:
        sizes = tuple(value for value in inputs if type(value) is int)
        runs_by_sizes[sizes] += 1
        is_guarded, tree = runs_by_sizes[sizes] <= _GUARDED_RUNS, _trees[gpu]
        older = constants | _storages(inputs)
        tree.before_run()
        outputs = function(inputs)
        results = list(_storages(outputs) - older)
        tree.after_run(_Run(results, role, innermost_user(_places()), is_guarded))
        return outputs

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _ending_the_step(backward: BoxedFunction) -> BoxedFunction:
    @functools.wraps(backward)
    def run(inputs: list[Any]) -> Any:
        _trees[core.current_device()].awaits_backward = False
        return backward(inputs)

    return run


def _only_gpu(graph: Any) -> int | None:
    values = torch.utils._pytree.tree_leaves([node.meta.get("val") for node in graph.graph.nodes])
    devices = {value.device for value in values if isinstance(value, Tensor)}
    return next(iter(devices)).index if len(devices) == 1 else None


def _can_be_captured(graph: Any) -> bool:
    """Inductor leaves a graph out if it waits for the GPU, or writes to an input whose address may change."""
    from torch._inductor import utils

    find_incompatible = getattr(utils, "get_first_incompatible_cudagraph_node", None)
    if (find_incompatible or utils.has_incompatible_cudagraph_ops)(graph):
        return False
    inputs = [node for node in graph.graph.nodes if node.op == "placeholder"]
    written = {node.args[0] for node in graph.graph.nodes if node.target is torch.ops.aten.copy_.default}
    metadata = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    static: Sequence[int] = getattr(metadata, "static_input_indices", ())
    return all(number in static for number, node in enumerate(inputs) if node in written)


def _storages(values: Iterable[Any]) -> set[StorageWeakRef]:
    tensors = [value for value in values if isinstance(value, Tensor) and torch._C._has_storage(value)]
    return {StorageWeakRef(each.untyped_storage()) for each in tensors if each.is_cuda and each.numel()}


def _places() -> list[Place]:
    """The program's stack, without the frames in which Dynamo calls a graph. Those are on no true line."""
    frames = stacks.frames_around(program_stack.innermost_frame())
    calling_graphs = {
        caller
        for caller, callee in itertools.pairwise(frames)
        if landmarks.DYNAMO_CALL.matches(callee.position.code)
        and caller.live.f_code in torch._dynamo.utils.orig_code_map
    }
    return stacks.places_of([frame for frame in frames if frame not in calling_graphs])


def _reclaim(runs: list[_Run]) -> None:
    cloning = getattr(torch._inductor.config.triton, "cudagraph_trees_generation_cloning", None)
    for number in [number for number, each in _reclaimed.items() if each.result.expired()]:
        del _reclaimed[number]
    overwritten_at = innermost_user(_places())
    for run in runs:
        for result in run.results if run.role is Role.BACKWARD or not cloning else ():
            _reclaimed[number := next(_numbers)] = _Reclaimed(result, run, overwritten_at)
            _tell_core(result, number)


def _tell_core(result: StorageWeakRef, number: int) -> None:
    storage = torch.UntypedStorage._new_with_weak_ptr(result.cdata)
    if storage is not None:
        core.reclaim(storage._cdata, number)


def reclaimed_output(number: int) -> None:
    """The program has used a result of an earlier generation."""
    result, run, overwritten_at = _reclaimed[number]
    is_gradient = run.role is Role.BACKWARD
    made_at = (
        f'File "{run.place.file}", line {run.place.line}' if run.place else "[Could not find stack trace]"
    )
    error = RuntimeError(
        f"Error: accessing {'gradient ' if is_gradient else ''}tensor output of CUDAGraphs that has been "
        f"overwritten by a subsequent run. Stack trace: {made_at}."
    )
    incidents.remember(error, incidents.OverwrittenOutput(_places(), run.place, overwritten_at, is_gradient))
    engine_errors.refuse_unless_waived(error)
    _tell_core(result, 0)
