"""A fused optimizer's kernel walks through a parameter, its gradient and its state as flat memory."""

import torch
from torch import Tensor

from samedevice.pytorch.engine import combinators
from samedevice.pytorch.engine.operator_call import OperatorCall, Refused, family_of
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.optimizers import STATES, has_narrow_state
from samedevice.pytorch.engine.stand_ins.registry import checks

_LISTS = ("self", "grads", *STATES)


def _may_differ(call: OperatorCall) -> bool:
    tensors = call.named(*_LISTS)
    return not all(tensor.plain and tensor.dtype == tensors[0].dtype for tensor in tensors)


def _walk_alike(parameter: Tensor, other: Tensor) -> bool:
    strides = zip(parameter.shape, parameter.stride(), other.stride(), strict=False)
    return parameter.shape == other.shape and all(size == 1 or own == others for size, own, others in strides)


@checks("_fused_adam", "_fused_adamw", "_fused_adagrad", "_fused_sgd", when=_may_differ)
def _check_alike(call: Invocation) -> None:
    lists = {name: call.arguments[name] for name in _LISTS if call.arguments.get(name)}
    dtypes = {tensor.dtype for tensors in lists.values() for tensor in tensors}
    is_alike = (len(dtypes) == 1 or has_narrow_state(call)) and all(
        torch.ops.aten.is_non_overlapping_and_dense(parameter)
        and all(_walk_alike(parameter, each) for each in others)
        for parameter, *others in zip(*lists.values(), strict=False)
    )
    if is_alike:
        return
    *names, last = "params", *list(lists)[1:]
    if family_of(call.operator) != "_fused_sgd":
        raise Refused(f"{', '.join(names)}, and {last} must have same dtype, device, and layout")
    given = f"{' ' if len(names) > 1 else ''}{{{', '.join([*names, last])}}}"
    raise Refused(combinators.expected(f"at::native::check_fast_path_restrictions({given})"))
