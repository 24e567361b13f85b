"""Sending every CUDA operator to the core's kernel, so that none reaches a driver."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.pytorch import releases
from samedevice.pytorch.engine import kernel_table, stand_ins
from samedevice.pytorch.engine.core import core
from samedevice.pytorch.engine.operator_call import Call
from samedevice.runtime import limits, stacks
from samedevice.runtime.journal import journal

# Composite operators that look at the device and then call CUDA's code directly.
_COMPOSITES = (
    "copy_",
    "_convolution",
    "convolution_backward",
    "mode.values",
    "_validate_sparse_coo_tensor_args",
    *releases.LDEXP_KERNELS,
)
_OUR_LIBRARY = "registered at samedevice:0"

_facts: kernel_table.Facts = {}
_adopted: set[tuple[str, str]] = set()


def install() -> None:
    _facts.update(kernel_table.load())
    _facts["CUDA"] = dict.fromkeys(_COMPOSITES, "") | _facts["CUDA"]
    _facts["QuantizedCUDA"].setdefault("copy_", "")
    for key in kernel_table.KEYS:
        core.route("aten", key, list(_facts[key]))
        core.route_the_rest(key)
    for key, extra in stand_ins.extra_routes().items():
        core.route("aten", key, extra)
    core.register_factories()
    core.route_attention_choice()
    _adopt_all()
    _adopt_on_arrival()


def generated_check(call: Call) -> str:
    return _facts[call.key].get(call.name, "")


def refuse_unknown(call: Call) -> Exception | None:
    """CUDA's own error for an operator that it lacks."""
    if call.operator.startswith("aten::"):
        return None if call.name in _facts[call.key] or stand_ins.is_routed(call) else _missing_operator(call)
    return None


def refuse_without_host_kernel(call: Call) -> Exception | None:
    if torch._C._dispatch_has_computed_kernel_for_dispatch_key(call.operator, _host_key(call.key)):
        _note_if_only_for_cpu(call)
        return None
    if call.operator.startswith("aten::") or _has_kernel(call.operator, call.key):
        return limits.cannot_simulate(f"the operator {call.operator}, which has no CPU kernel")
    return _missing_operator(call)


def _host_key(key: str) -> str:
    return key.replace("CUDA", "CPU")


def _has_kernel(operator: str, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator, key)


def _missing_operator(call: Call) -> Exception:
    """The dispatcher's own error for a backend that has nothing, without the keys that only we fill."""
    message = core.missing_kernel_message(*call.operator.partition(".")[::2]).partition("\n")[0]
    for key in kernel_table.KEYS:
        if not _has_kernel(call.operator, key):
            message = re.sub(rf"\b{key}, ", "", message)
    return NotImplementedError(message.replace("'VE'", f"'{call.key}'"))


def _note_if_only_for_cpu(call: Call) -> None:
    """A library's CPU build lacks CUDA kernels that its GPU build has, so this cannot be a finding."""
    if not call.operator.startswith("aten::") and not _has_kernel(call.operator, call.key):
        message = f"`{call.operator}` has no CUDA kernel here, so its CPU kernel ran; on a GPU it needs one"
        journal.record_note(Note(Code.CPU_ONLY_OPERATOR, message, stacks.current_user_place()))


def _has_compiled_kernel(operator: str, key: str) -> bool:
    """Kernels written in Python are left alone: they are made of operators that we can run."""
    active = re.search(rf"^{key}: (.*)", torch._C._dispatch_dump(operator), re.MULTILINE)
    return bool(
        active and _OUR_LIBRARY not in active[1] and not re.search(r"\.py:\d|/dev/null|<\w+>:\d", active[1])
    )


def _adopt(names: Iterable[str], key: str) -> None:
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
    for key in kernel_table.KEYS:
        _adopt(torch._C._dispatch_get_registrations_for_dispatch_key(key), key)


def _adopt_on_arrival() -> None:
    """Libraries add operators when they are loaded; an extension module's are met at their first look-up."""
    load_library, get_operation = torch._ops._Ops.load_library, torch._C._jit_get_operation

    @functools.wraps(load_library)
    def load_and_adopt(namespaces: Any, path: str) -> None:
        load_library(namespaces, path)
        _adopt_all()

    def get_and_adopt(name: str) -> Any:
        found = get_operation(name)
        if not name.startswith(("aten::", "prim")) and found[0] is not None:
            overloads = [f"{name}.{overload}" if overload else name for overload in found[1]]
            _adopt(filter(torch._C._dispatch_has_kernel, overloads), "CUDA")
        return found

    torch._ops._Ops.load_library = load_and_adopt
    torch._C._jit_get_operation = get_and_adopt
