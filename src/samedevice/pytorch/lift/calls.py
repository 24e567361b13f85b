"""Following control as it passes between test code and the project, and deciding which calls to lift."""

import collections
import enum
import os
import sys
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch

from samedevice.errors import SetupError
from samedevice.pytorch import releases
from samedevice.pytorch.engine import core as engine
from samedevice.pytorch.gpu import is_on_gpu
from samedevice.pytorch.lift import core, eligibility, provenance, reproducers
from samedevice.pytorch.lift.cargo import Cargo
from samedevice.pytorch.lift.entry import Entry
from samedevice.pytorch.lift.lifted_call import CannotLift, LiftedCall, is_programs_own
from samedevice.pytorch.tracking import core as tracking
from samedevice.runtime import failures, internal_errors, patches
from samedevice.runtime.attempts import attempts

# The kinds of code. A *gateway* is a function of torch's through which a module or an autograd function is
# called: its hooks and its bookkeeping must see the same tensors as its `forward`.
_PROJECT, _TEST, _GATEWAY, _DATA_LOADER = 1, 2, 4, 8
_WATCHED_IN_TEST = _PROJECT | _GATEWAY | _DATA_LOADER
_WATCHED_IN_PROJECT = _TEST | _DATA_LOADER

_REMEMBERED_FORWARD_CALLS = 8


class _Role(enum.Enum):
    """What a frame that we watch is."""

    LIFTED = enum.auto()  # its result goes back to the test
    LIFTED_ON_GPU = enum.auto()  # by a callback or by autograd, which are working on the GPU already
    UNLIFTED = enum.auto()
    CALLBACK = enum.auto()


class _Visit(NamedTuple):
    role: _Role
    entry: Entry | None
    call: LiftedCall | None
    outer_running: LiftedCall | None
    first_node: int = 0  # the number that autograd gives to its next node


class _Forward(NamedTuple):
    nodes: range
    call: LiftedCall


class Calls:
    def __init__(self) -> None:
        self.outermost: LiftedCall | None = None  # while any lifted call is under way
        self.running: LiftedCall | None = None  # None within a callback, and within a call that is not lifted
        self._gpu = 0
        self._forwards: collections.deque[_Forward] = collections.deque(maxlen=_REMEMBERED_FORWARD_CALLS)
        self._allowance = eligibility.Allowance()

    def start(self, gpus: int) -> None:
        """With several GPUs, lift to one that is not the default, so that a bare `.cuda()` shows."""
        self._gpu = min(gpus - 1, 1)
        if not core.configure(_kind_of_file, self._on_enter, self._on_leave, lambda _first, _second: None):
            raise SetupError(f"lifting cannot read the frames of Python {sys.version.split()[0]}")
        core.mark(torch.nn.Module._wrapped_call_impl.__code__, _GATEWAY)
        if releases.FUNCTION_APPLY_IS_NATIVE:
            _give_apply_a_frame()
        core.mark(torch.autograd.Function.apply.__code__, _GATEWAY)
        core.mark(torch.utils.data.dataloader._BaseDataLoaderIter.__next__.__code__, _DATA_LOADER)
        patches.record_native("Python's frame evaluator", "it sees each call from test code into the project")
        attempts.on_change.add(self._follow_attempt)
        os.register_at_fork(after_in_child=lambda: core.watch(0))  # a fork cannot use its parent's GPU
        self._follow_attempt()

    def forward_call_of(self, node: Any) -> LiftedCall | None:
        """The lifted call that made an autograd node, if that was recent."""
        number = node._sequence_nr()
        return next((forward.call for forward in self._forwards if number in forward.nodes), None)

    def forget_forward_calls(self) -> None:
        self._forwards.clear()

    def _follow_attempt(self) -> None:
        self._allowance = eligibility.Allowance()
        self._forwards.clear()
        core.watch(_WATCHED_IN_TEST if attempts.current.lifts else 0)

    def _on_enter(
        self, kind: int, code: CodeType, function: FunctionType | None
    ) -> tuple[int, _Visit] | None:
        try:
            if kind == _TEST:
                return self._begin(_WATCHED_IN_TEST, _Visit(_Role.CALLBACK, None, None, self.running))
            if kind == _DATA_LOADER:  # its work stays on the CPU for those who have a GPU too
                return self._begin(0, _Visit(_Role.UNLIFTED, None, None, self.running))
            entry = Entry(code, function)
            if kind == _GATEWAY and not eligibility.leads_into_project(entry):
                return None
            caller = sys._getframe().f_back
            # A frame that began out of our sight, as a generator's may, is no test code for that.
            if caller and provenance.is_projects(caller.f_code.co_filename):
                return None
            with torch._C.DisableTorchFunction():
                return self._begin(_WATCHED_IN_PROJECT, self._enter_project(entry))
        except Exception as error:
            if not isinstance(error, RecursionError):
                internal_errors.report("lift a call", error)
            return None

    def _begin(self, watched: int, visit: _Visit) -> tuple[int, _Visit]:
        self._set_running(visit.call)
        return watched, visit

    def _enter_project(self, entry: Entry) -> _Visit:
        unlifted = _Visit(_Role.UNLIFTED, entry, None, self.running)
        if eligibility.is_left_on_cpu(entry) or not (self.outermost or self._allowance.admits(entry)):
            return unlifted
        cargo = Cargo(entry.values)
        self._allowance.spend(entry, cargo)
        node = torch._C._current_autograd_node()
        in_backward = node is not None
        try:
            if in_backward and not (self.outermost or self._follows_lifted_forward(node, cargo)):
                return unlifted
            gpu = eligibility.gpu_for(entry, cargo, self.outermost, self._gpu)
            if gpu is None:
                return unlifted
            tracking.set_lifted(True)  # for a module's own `to`
            call = LiftedCall(entry, cargo, gpu, self.outermost)
        except CannotLift as refusal:
            attempts.current.note_passed_over_call(str(refusal))
            return unlifted
        attempts.current.note_lifted_call()
        role = _Role.LIFTED_ON_GPU if self.outermost or in_backward else _Role.LIFTED
        if not self.outermost:
            self._set_outermost(call)
        return _Visit(role, entry, call, self.running, torch.autograd._get_sequence_nr())

    def _follows_lifted_forward(self, node: Any, cargo: Cargo) -> bool:
        """For a call that autograd makes: a custom `backward`, or the recomputation of a checkpoint."""
        on_gpu = (tensor for tensor in cargo.all_tensors() if is_on_gpu(tensor))
        return self.forward_call_of(node) is not None or not all(map(is_programs_own, on_gpu))

    def _on_leave(self, visit: _Visit, result: Any, error: BaseException | None) -> Any:
        try:
            with torch._C.DisableTorchFunction():
                if visit.call:
                    result = self._leave_lifted(visit, visit.call, result, error)
                elif visit.role is _Role.CALLBACK and visit.outer_running and result is not None:
                    visit.outer_running.carry_result_of_callback(Cargo([result]))
                if visit.entry and error is None:
                    reproducers.note_what_was_built(visit.entry, result, was_lifted=visit.call is not None)
        except Exception as problem:
            if not isinstance(problem, RecursionError):
                internal_errors.report("bring a call's results back", problem)
        finally:
            self._set_running(visit.outer_running)
        return result

    def _leave_lifted(self, visit: _Visit, call: LiftedCall, result: Any, error: BaseException | None) -> Any:
        is_outermost = call is self.outermost
        try:
            if is_outermost and isinstance(error, Exception):
                _diagnose_while_on_gpu(error)
            if visit.role is _Role.LIFTED:
                nodes = range(visit.first_node, torch.autograd._get_sequence_nr())
                if nodes:
                    self._forwards.append(_Forward(nodes, call))
                return call.bring_back(result)
            call.restore()
            return result
        finally:
            if is_outermost:
                self._set_outermost(None)

    def _set_running(self, call: LiftedCall | None) -> None:
        self.running = call
        tracking.set_lifted(call is not None)

    def _set_outermost(self, call: LiftedCall | None) -> None:
        self.outermost = call
        engine.draw_from_cpu_generator(call is not None)


def _give_apply_a_frame() -> None:
    native = vars(torch.autograd.Function)["apply"]

    def apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return native(kind, *args, **kwargs)
        except BaseException as error:
            patches.hide_own_frame(error)
            raise

    reason = "autograd must see the same tensors as a lifted `forward`"
    patches.replace(torch.autograd.Function, "apply", classmethod(apply), reason)


def _diagnose_while_on_gpu(error: Exception) -> None:
    """Afterwards the evidence is gone: the tensors are back on the CPU."""
    if finding := failures.diagnose(error):
        failures.attach(error, finding)
        attempts.current.escaped.append(finding)


def _kind_of_file(filename: str) -> int:
    if provenance.is_projects(filename):
        return _PROJECT
    # What `dataclasses` and the like generate has no file, and may be anyone's.
    return _TEST if provenance.is_test_code(filename) and filename != "<string>" else 0


calls = Calls()
