"""Making a failed call as the program meant it. Moves are differentiable, so gradients reach the strays."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch

from samedevice.model.codes import Code
from samedevice.pytorch.diagnose import rerun, strays
from samedevice.pytorch.diagnose.causes import graphs
from samedevice.pytorch.diagnose.failure import Failure
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.failed_call import Call
from samedevice.pytorch.tracking.operands import Operand, is_a

Repair = Callable[[Call], Any]

_WRITES_FIRST = re.compile(
    r"[^_]_$|^__(setitem|i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|[lr]shift))__$|^grad$"
)
_UPDATES_STATISTICS = re.compile(r"batch_norm|instance_norm|fake_quant")


def choose(failure: Failure, verdict: strays.Verdict) -> Repair | None:
    name = failure.call.name if failure.call else ""
    stray = next(iter(verdict.strays), None)
    if name == "run_backward":
        return _move_grad_outputs if stray and failure.autograd_node is None else None
    if name == "TorchScript":
        return _choose_for_script(failure, verdict)
    if failure.kind == Code.DEVICE_MISMATCH and stray and verdict.wanted:
        special = {"set_": _adopt_storage, "group_by_device": _move_optimizer_state}
        return special.get(name) or functools.partial(_gather, stray.device, verdict.wanted)
    if name == "pin_memory":
        return lambda call: call.args[0]
    if failure.kind in (Code.NUMPY_CONVERSION, Code.MUST_BE_ON_CPU):
        names = {each.name for each in verdict.strays}
        return lambda call: _moving(
            call, [each for each in operands.of_call(call) if each.name in names], "cpu"
        )
    return {
        Code.GENERATOR_DEVICE: _run_beside_generator,
        Code.UNSUPPORTED_DTYPE: _run_on_cpu,
        Code.UNSUPPORTED_OPERATOR: _run_on_cpu,
        Code.MISSING_GPU: _use_last_gpu,
        Code.LEGACY_CONSTRUCTOR: _construct,
    }.get(failure.kind)


def _gather(stray_device: str, wanted: str, call: Call) -> Any:
    placed = strays.at_odds(operands.of_call(call), call)
    target: Any = call.kwargs.get(
        "out", call.args[0] if call.args and _WRITES_FIRST.search(call.name) else None
    )
    if call.name == "__getitem__":
        target = call.args[0]  # the result stays beside the table, as it would with indices that were there
    if is_a(target, torch.Tensor):
        return _moving(call, [each for each in placed if each.device != str(target.device)], target.device)
    return _moving(call, [each for each in placed if each.device == stray_device], wanted)


def _moving(call: Call, moved: Iterable[Operand], device: Any, /, **overrides: Any) -> Any:
    """Make the call with copies of `moved` on `device`. What it writes to a copy goes to the original."""
    originals = {id(each.value): each.value for each in moved if each.is_tensor}
    copies = {key: tensor.to(device) for key, tensor in originals.items()}
    result = rerun.call_with(call, lambda value: copies.get(id(value), value), **overrides)
    if _WRITES_FIRST.search(call.name) or "out" in call.kwargs or _UPDATES_STATISTICS.search(call.name):
        written = {id(each.value) for each in operands.flatten([("", call.kwargs.get("out", call.args[:1]))])}
        for key, copy in copies.items():
            _write_back(originals[key], copy, key in written and not _UPDATES_STATISTICS.search(call.name))
    returned = (
        {id(copy): originals[key] for key, copy in copies.items()} if _WRITES_FIRST.search(call.name) else {}
    )
    return rerun.map_values(lambda value: returned.get(id(value), value), result)


def _write_back(original: Any, copy: Any, was_target: bool) -> None:
    if copy is original:
        return
    if was_target:
        (original if original.shape == copy.shape else original.resize_(copy.shape)).copy_(copy)
    elif not torch.equal(original.detach(), values := copy.detach().to(original.device)):
        original.data.copy_(values)  # such kernels write behind autograd's back too


def _run_on(device: Any, call: Call) -> Any:
    """Compute on `device`, and give the result where the program would have had it."""
    tensors = [each for each in operands.of_call(call) if each.is_tensor]
    home = call.kwargs.get("device") or next((each.device for each in tensors if each.on_gpu), "cpu")
    overrides = {"device": device} if "device" in call.kwargs or not tensors else {}
    result = _moving(call, tensors, device, **overrides)
    return rerun.map_values(lambda value: value.to(home) if is_a(value, torch.Tensor) else value, result)


def _run_on_cpu(call: Call) -> Any:
    return _run_on("cpu", call)


def _run_beside_generator(call: Call) -> Any:
    return _run_on(next(each.device for each in operands.of_call(call) if each.is_generator), call)


def present_gpu(device: Any) -> Any:
    """`device`, or the last GPU if it names one beyond that."""
    last = torch.cuda.device_count() - 1
    if type(device) is int:
        return min(device, last)
    return (
        torch.device("cuda", last)
        if rerun.is_gpu_name(device) and (torch.device(device).index or 0) > last
        else device
    )


def _use_last_gpu(call: Call) -> Any:
    takes_number = call.name in ("to", "cuda")
    args = [present_gpu(each) if type(each) is not int or takes_number else each for each in call.args]
    return call.function(*args, **{k: present_gpu(v) if k == "device" else v for k, v in call.kwargs.items()})


def _construct(call: Call) -> Any:
    """`torch.FloatTensor(data, device=...)`, `torch.FloatTensor(gpu_tensor)` and `tensor.new(...)`."""
    is_method = call.name == "new"
    source = next((each for each in call.args[is_method:] if is_a(each, torch.Tensor)), None)
    if source is not None:
        like = call.function(*call.args[:is_method])
        return source.to(
            call.kwargs.get("device") or (like.device if like.is_cuda else source.device), like.dtype
        )
    return call.function(*call.args).to(call.kwargs["device"])


def _adopt_storage(call: Call) -> Any:
    tensor, source = (each.value for each in operands.of_call(call)[:2])
    tensor.data = torch.empty(0, dtype=tensor.dtype, device=source.device)
    return call.function(*call.args, **call.kwargs)


def _move_optimizer_state(call: Call) -> Any:
    """For good, since the optimizer goes on to update the lists that this call returns."""
    parameters, *others = call.args[0]
    for tensors in others:
        for parameter, tensor in zip(parameters, tensors or (), strict=False):
            is_step = tensor is not None and tensor.is_cpu and tensor.dim() == 0 and parameter.dim() > 0
            if tensor is not None and not is_step:
                tensor.data = tensor.data.to(parameter.device)
    return call.function(*call.args, **call.kwargs)


def _move_grad_outputs(call: Call) -> Any:
    engine, outputs, gradients, *rest = call.args
    moved = tuple(g if g is None else g.to(o.device) for o, g in zip(outputs, gradients, strict=True))
    return call.function(engine, outputs, moved, *rest, **call.kwargs)


def _choose_for_script(failure: Failure, verdict: strays.Verdict) -> Repair | None:
    assert failure.call
    if failure.kind != Code.DEVICE_MISMATCH:
        return None
    inputs = {id(each.value) for each in operands.of_call(failure.call)}
    if verdict.strays and verdict.wanted:
        movable = all(id(each.value) in inputs for each in verdict.strays)
        return functools.partial(_gather, verdict.strays[0].device, verdict.wanted) if movable else None
    device = next((each.device for each in failure.operands if each.on_gpu), None)
    return functools.partial(_run_graph_on, device) if device else None


def _run_graph_on(device: str, call: Call) -> Any:
    script, *args = call.args
    graph = script.inlined_graph.copy()
    for constant in list(graphs.cpu_constants(graph)):
        if constant.kindOf("value") == "s":
            constant.s_("value", device)
        else:
            constant.t_("value", constant.t("value").to(device))
    for factory in list(graphs.factories_without_device(graph)):
        value = graph.insertConstant(torch.device(device))
        value.node().moveBefore(factory)
        names = [each.name for each in torch._C.parse_schema(factory.schema()).arguments]
        factory.replaceInput(names.index("device"), value)
    function = torch._C._create_function_from_graph(script.name, graph)
    return function(*([script.owner] if hasattr(script, "owner") else []), *args, **call.kwargs)
