"""Watching the program's calls into PyTorch. This lists all that the native core interposes on."""

import contextlib
import ctypes
import functools
import os
import re
import sys
import threading
import types
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from samedevice.errors import SetupError
from samedevice.model import ownership
from samedevice.model.findings import RemarkKind
from samedevice.pytorch import landmarks, objections, program_stack, python_operators
from samedevice.pytorch.tracking import core, failed_call
from samedevice.pytorch.tracking.failed_call import FailedCall
from samedevice.runtime import debug, internal_errors, patches, stacks
from samedevice.runtime.listeners import Listeners

MOVES = frozenset({"to", "cpu", "cuda", "type", "type_as", "as_tensor", "asarray", "tensor"})
CASTS = MOVES | {"half", "bfloat16"}
_ROLES = dict.fromkeys(MOVES, core.MOVES) | {"set_": core.ADOPTS_STORAGE}
_ROLES |= dict.fromkeys(("resize_", "resize_as_", "requires_grad_", "detach_"), core.COMPUTES)
# Functions that write their first argument.
IN_PLACE = re.compile(
    r"[^_]_$|^__(setitem|i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|[lr]shift))__$|^grad$"
)

# A *handoff* is library code that hands its caller something new, whatever that was made from.
_HANDOFFS = {
    f"{os.sep}copy.py": RemarkKind.COPIED,
    landmarks.LOAD.path: RemarkKind.LOADED,
    os.path.join("safetensors", "torch.py"): RemarkKind.LOADED,
    landmarks.DATA_LOADER.path: RemarkKind.BATCHED,
    landmarks.PIN_MEMORY_THREAD.path: RemarkKind.BATCHED,
}

# Takes the error, its call and the caller. Answers a 1-tuple with a result, or None to let it be raised.
FailureHandler = Callable[[BaseException, FailedCall, FrameType], tuple[Any] | None]


class Watched(NamedTuple):
    name: str
    function: Callable[..., Any]


_watched: list[Watched] = []  # by the number that the core knows each by

# Told of an error that may be about devices, and of its caller, as it is about to reach the program.
on_raising: Listeners[[BaseException, FrameType]] = Listeners()
_in_this_thread = threading.local()


def start(handler: FailureHandler, operator_counter: ctypes.c_uint64 | None) -> None:
    """Begin to record origins, and to pass failing calls to `handler`."""
    core.configure(
        _classify_file,
        functools.partial(_on_failure, handler),
        functools.partial(debug.show_error, "track a call"),
        torch._C._dynamo.eval_frame.set_eval_frame,
        torch._C.TensorBase,
        torch._C.Generator,
        _impl_offset(),
        0 if operator_counter is None else ctypes.addressof(operator_counter),
    )
    python_operators.failure_handlers.append(functools.partial(_on_failure_in_python, handler))
    objections.hearers.append(functools.partial(_on_objection, handler))
    for name, target in _targets():
        core.watch(target, len(_watched), _role_of(name))
        _watched.append(Watched(name, target.__set__ if name == "grad" else target))
    reason = "only the call shows where a tensor is made, and what a failing operator was given"
    patches.record_native("the call pointers of torch's built-in functions and tensor methods", reason)


def _role_of(name: str) -> int:
    if name in _ROLES:
        return _ROLES[name]
    if "empty" in name:
        return core.ALLOCATES
    return core.WRITES_IN_PLACE if IN_PLACE.search(name) else core.COMPUTES


def watched(number: int) -> Watched:
    return _watched[number]


@contextlib.contextmanager
def errors_kept_from_program() -> Iterator[None]:
    """For a trial of the program's own code, whose errors we catch. They are no reason for its exit."""
    _in_this_thread.is_in_trial = True
    try:
        yield
    finally:
        _in_this_thread.is_in_trial = False


def handoff_kind(filename: str) -> RemarkKind | None:
    return next((kind for ending, kind in _HANDOFFS.items() if filename.endswith(ending)), None)


def handles_failure(code: CodeType) -> bool:
    """Whether the calls beneath this function are our own trials and recoveries, and not the program's."""
    return code is _examine.__code__ or code is _on_objection.__code__


def _on_failure(
    handler: FailureHandler, error: BaseException, number: int, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any] | None:
    caller = sys._getframe().f_back
    # A call of ours is a retry, or a part of the engine.
    if caller and stacks.is_ours(caller) and not objections.is_library_code(caller):
        caller = None
    return _examine(handler, error, _watched[number], args, kwargs, caller)


def _on_failure_in_python(
    handler: FailureHandler, error: Exception, name: str, function: Callable[..., Any], kwargs: dict[str, Any]
) -> tuple[Any] | None:
    return _examine(handler, error, Watched(name, function), (), kwargs, program_stack.innermost_frame())


def _examine(
    handler: FailureHandler,
    error: BaseException,
    called: Watched,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    caller: FrameType | None,
) -> tuple[Any] | None:
    try:
        call = failed_call.capture(error, *called, args, kwargs)
        return None if caller is None else _hand_over(handler, error, call, caller)
    except Exception as problem:
        internal_errors.report(f"examine a {type(error).__name__}", problem)
        return None


def _on_objection(
    handler: FailureHandler, error: Exception, refused: objections.RefusedCall, caller: FrameType
) -> bool:
    with internal_errors.contained(f"examine a {type(error).__name__}"):
        return _hand_over(handler, error, failed_call.capture_refused(error, refused), caller) is not None
    return False


def _hand_over(
    handler: FailureHandler, error: BaseException, call: FailedCall | None, caller: FrameType
) -> tuple[Any] | None:
    """The handler's answer. Without one, the listeners hear that the error is about to reach the program."""
    result = handler(error, call, caller) if call else None
    reaches_program = result is None and not getattr(_in_this_thread, "is_in_trial", False)
    if reaches_program and (call or failed_call.is_out_of_memory(error)):
        on_raising.tell(error, caller)
    return result


def _classify_file(filename: str) -> int:
    if ownership.is_users(filename):
        return core.USERS_FILE
    return core.HANDOFF_FILE if handoff_kind(filename) else core.LIBRARY_FILE


def _targets() -> Iterator[tuple[str, Any]]:
    native = torch._C
    namespaces = ("_VariableFunctions", "_nn", "_linalg", "_fft", "_special", "_sparse")
    for namespace in (getattr(native, name) for name in namespaces):
        for name in dir(namespace):
            if not name.startswith("__") and isinstance(getattr(namespace, name), types.BuiltinFunctionType):
                yield name, getattr(namespace, name)
    for name, member in vars(native.TensorBase).items():
        if isinstance(member, types.MethodDescriptorType) or name in ("__getitem__", "__setitem__", "grad"):
            yield name, member
    for legacy in (torch.Tensor, *torch._tensor_classes):
        yield legacy.__name__, legacy
    yield "Generator", native.Generator
    yield "set_state", native.Generator.set_state
    yield failed_call.BACKWARD, native._ImperativeEngine.run_backward
    yield failed_call.GROUP_BY_DEVICE, native._group_tensors_by_device_and_dtype
    for scripted in (native.ScriptMethod, native.ScriptFunction):
        yield failed_call.TORCHSCRIPT, vars(scripted)["__call__"].__func__


def _impl_offset() -> int:
    """Where a tensor object keeps its TensorImpl. The header that says so takes long to compile."""
    probe = torch.empty(0, device="cpu")
    for offset in range(0, torch._C.TensorBase.__basicsize__, ctypes.sizeof(ctypes.c_void_p)):
        if ctypes.c_void_p.from_address(id(probe) + offset).value == probe._cdata:
            return offset
    raise SetupError(f"torch {torch.__version__} lays out its tensors in a way that samedevice does not know")
