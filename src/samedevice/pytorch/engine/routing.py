"""Sending every GPU operator to the core's kernel, so that none reaches a driver."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.pytorch import gpu, kernel_table, releases
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins import registry
from samedevice.runtime import limits, patches, stacks
from samedevice.runtime.journal import journal

# Composite operators that look at the device and then call the GPU's code directly.
_COMPOSITES = (
    "copy_",
    "_convolution",
    "convolution_backward",
    "mode.values",
    "_lazy_clone",
    "_validate_sparse_coo_tensor_args",
    *releases.LDEXP_KERNELS,
)
# torch's own operators for the CPU's libraries, and the few of them that CUDA has too.
CPU_NAMESPACES = ("quantized::", "_quantized::", "onednn::", "mkldnn::", "mkl::", "sparse::")
_QUANTIZED_ON_CUDA = (
    *("add", "add_relu", "max_pool2d", "linear", "linear_relu", "linear_prepack"),
    *(f"conv{rank}d{form}" for rank in (1, 2) for form in ("", "_relu", "_prepack")),
    *(f"embedding_bag_{size}_{form}" for size in ("byte", "4bit") for form in ("unpack", "rowwise_offsets")),
)
_OUR_LIBRARY = "registered at samedevice:0"

_kernels: kernel_table.KernelTable = {}
_adopted: set[tuple[str, str]] = set()


def install() -> None:
    backend = gpu.title()
    _kernels.update(kernel_table.load(backend))
    _kernels[backend] = dict.fromkeys(_COMPOSITES, "") | _kernels[backend]
    if gpu.is_apples():
        _route_mps()
    else:
        _route_cuda()
    for key, extra in registry.extra_routes().items():
        core.route("aten", key, extra)
    core.register_factories()


def _route_cuda() -> None:
    _kernels["QuantizedCUDA"].setdefault("copy_", "")
    for key, names in _kernels.items():
        core.route("aten", key, list(names))
        core.route_the_rest(key)
    core.route_attention_choice()
    patches.record_native("the dispatcher's CUDA kernels", "they would call the driver")
    _adopt_all()
    _adopt_on_arrival()


def _route_mps() -> None:
    for key, names in _kernels.items():
        core.route("aten", key, [name for name in names if not _is_best_composed(f"aten::{name}")])
    core.route_the_rest("MPS")  # as on a Mac, the sparse keys have no fallback
    patches.record_native("the dispatcher's MPS kernels", "this build has none")


def _is_best_composed(operator: str) -> bool:
    """MPS has kernels for a few operators that are made of others elsewhere, with their derivatives."""
    return _has_kernel(operator, "CompositeImplicitAutograd") or operator == "aten::permute"


def is_listed(call: OperatorCall) -> bool:
    """Whether the GPU has a kernel for an operator of `aten`."""
    return call.name in _kernels.get(call.key, ()) or registry.is_routed(call)


def has_host_kernel(call: OperatorCall) -> bool:
    """Whether the CPU can compute the call. If only it can, that is noted."""
    host_key = call.key.replace(gpu.title(), "CPU")
    has_one = torch._C._dispatch_has_computed_kernel_for_dispatch_key(call.operator, host_key)
    if has_one:
        _note_if_only_for_cpu(call)
    return has_one


def generated_check(call: OperatorCall) -> str:
    """The entry of the kernel table for the call's operator."""
    return _kernels[call.key].get(call.name, "")


def refuse_unknown(call: OperatorCall) -> Exception | None:
    """CUDA's own error for an operator that it lacks."""
    if call.operator.startswith(CPU_NAMESPACES):
        is_known = call.family.partition("::")[2] in _QUANTIZED_ON_CUDA
    else:
        is_aten = call.operator.startswith("aten::")
        is_known = not is_aten or is_listed(call)
    return None if is_known else _missing_operator(call)


def refuse_without_host_kernel(call: OperatorCall) -> Exception | None:
    """The error for an operator that the CPU cannot compute: our limit if CUDA can, or else CUDA's own."""
    if has_host_kernel(call):
        return None
    if call.operator.startswith("aten::") or _has_kernel(call.operator, call.key):
        return limits.cannot_simulate(f"the operator {call.operator}, which has no CPU kernel")
    return _missing_operator(call)


def _has_kernel(operator: str, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator, key)


def _missing_operator(call: OperatorCall) -> Exception:
    """The dispatcher's own error for a backend that has nothing, without the keys that only we fill."""
    message = core.missing_kernel_message(*call.operator.partition(".")[::2]).partition("\n")[0]
    for key in _kernels:
        if not _has_kernel(call.operator, key):
            message = re.sub(rf"\b{key}, ", "", message)
    return NotImplementedError(message.replace("'VE'", f"'{call.key}'"))


def _note_if_only_for_cpu(call: OperatorCall) -> None:
    """Note a library's operator that has no GPU kernel. That is no finding: its GPU build may have one."""
    if not call.operator.startswith("aten::") and not _has_kernel(call.operator, call.key):
        lack = f"`{call.operator}` has no {gpu.title()} kernel here"
        message = f"{lack}, so its CPU kernel ran; on a GPU it needs one"
        journal.record_note(Note(Code.CPU_ONLY_OPERATOR, message, stacks.current_user_place()))


def _has_compiled_kernel(operator: str, key: str) -> bool:
    """Whether a library has native code for the key. Its Python kernels are made of operators that we run."""
    active = re.search(rf"^{key}: (.*)", torch._C._dispatch_dump(operator), re.MULTILINE)
    return bool(
        active and _OUR_LIBRARY not in active[1] and not re.search(r"\.py:\d|/dev/null|<\w+>:\d", active[1])
    )


def _adopt(names: Iterable[str], key: str) -> None:
    """Route those of the libraries' operators whose compiled kernels would call the driver."""
    by_namespace = defaultdict(list)
    for operator in names:
        namespace, _, name = operator.partition("::")
        if (
            namespace not in ("aten", "c10d")
            and (operator, key) not in _adopted
            and _has_compiled_kernel(operator, key)
        ):
            _adopted.add((operator, key))
            by_namespace[namespace].append(name)
    for namespace, group in by_namespace.items():
        core.route(namespace, key, group)


def _adopt_all() -> None:
    for key in _kernels:
        _adopt(torch._C._dispatch_get_registrations_for_dispatch_key(key), key)


def _adopt_on_arrival() -> None:
    """Adopt a library's operators when it is loaded, and an extension module's at their first look-up."""
    reason = "a library's CUDA kernels would call the driver"
    patches.call_after(torch._ops._Ops, "load_library", lambda *_args, **_kwargs: _adopt_all(), reason)
    get_operation = torch._C._jit_get_operation

    def get_and_adopt(name: str) -> Any:
        operation, overload_names = found = get_operation(name)
        if not name.startswith(("aten::", "prim")) and operation is not None:
            overloads = [f"{name}.{overload}" if overload else name for overload in overload_names]
            _adopt(filter(torch._C._dispatch_has_kernel, overloads), "CUDA")
        return found

    patches.replace(torch._C, "_jit_get_operation", get_and_adopt, reason)
