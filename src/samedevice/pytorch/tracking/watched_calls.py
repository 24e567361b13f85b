"""Watching the program's calls into PyTorch. This lists all that the native core interposes on."""

import ctypes
import os
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from samedevice.errors import SetupError
from samedevice.model import ownership
from samedevice.pytorch import toolchain

# The values of `Role` and `FileKind` in core/tracking.h.
_COMPUTES, _MOVES, _ADOPTS_STORAGE = range(3)
_LIBRARY, _USER, _HANDOFF = range(3)

MOVES = frozenset({"to", "cpu", "cuda", "type", "type_as", "as_tensor", "asarray", "tensor"})
_ROLES = dict.fromkeys(MOVES, _MOVES) | {"set_": _ADOPTS_STORAGE}

# Library code that hands its caller something new, whatever that was made from, by the kind of its step.
_HANDOFFS = {
    f"{os.sep}copy.py": "copied",
    os.path.join("torch", "serialization.py"): "loaded",
    os.path.join("safetensors", "torch.py"): "loaded",
    os.path.join("torch", "utils", "data", "dataloader.py"): "batched",
    os.path.join("torch", "utils", "data", "_utils", "pin_memory.py"): "batched",
}


class Function(NamedTuple):
    name: str
    call: Callable[..., Any]


# Answers None to let the error be raised, or a 1-tuple with the call's result.
FailureHandler = Callable[[BaseException, int, tuple[Any, ...], dict[str, Any]], tuple[Any] | None]

core: Any = toolchain.load_extension(
    "samedevice_tracking", "origin tracking", Path(__file__).with_name("core")
)
functions: list[Function] = []  # by the number that the core knows each by


def start(on_failure: FailureHandler, device_ops: ctypes.c_uint64 | None) -> None:
    core.configure(
        _classify_file,
        on_failure,
        torch._C._dynamo.eval_frame.set_eval_frame,
        torch._C.TensorBase,
        torch._C.Generator,
        _impl_offset(),
        0 if device_ops is None else ctypes.addressof(device_ops),
    )
    for name, target in _targets():
        core.watch(target, len(functions), _ROLES.get(name, _COMPUTES))
        functions.append(Function(name, target.__set__ if name == "grad" else target))


def handoff_kind(filename: str) -> str | None:
    return next((kind for ending, kind in _HANDOFFS.items() if filename.endswith(ending)), None)


def _classify_file(filename: str) -> int:
    return _USER if ownership.is_users(filename) else _HANDOFF if handoff_kind(filename) else _LIBRARY


def _targets() -> Iterator[tuple[str, Any]]:
    native = torch._C
    for space in (
        native._VariableFunctions,
        native._nn,
        native._linalg,
        native._fft,
        native._special,
        native._sparse,
    ):
        for name in dir(space):
            if not name.startswith("__") and isinstance(getattr(space, name), types.BuiltinFunctionType):
                yield name, getattr(space, name)
    for name, member in vars(native.TensorBase).items():
        if isinstance(member, types.MethodDescriptorType) or name in ("__getitem__", "__setitem__", "grad"):
            yield name, member
    for legacy in (torch.Tensor, *torch._tensor_classes):
        yield legacy.__name__, legacy
    yield "Generator", native.Generator
    yield "set_state", native.Generator.set_state
    yield "run_backward", native._ImperativeEngine.run_backward
    yield "group_by_device", native._group_tensors_by_device_and_dtype
    for scripted in (native.ScriptMethod, native.ScriptFunction):
        yield "TorchScript", vars(scripted)["__call__"].__func__


def _impl_offset() -> int:
    """Where a tensor object keeps its TensorImpl. The header that says so takes long to compile."""
    probe = torch.empty(0, device="cpu")
    for offset in range(0, torch._C.TensorBase.__basicsize__, ctypes.sizeof(ctypes.c_void_p)):
        if ctypes.c_void_p.from_address(id(probe) + offset).value == probe._cdata:
            return offset
    raise SetupError(f"torch {torch.__version__} lays out its tensors in a way that samedevice does not know")
