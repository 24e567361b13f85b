"""The building blocks of placement rules.

A step takes a call, and either refuses it or returns it without the tensors that it has excused.
"""

from collections.abc import Callable

from samedevice.model.devices import CPU
from samedevice.pytorch import releases
from samedevice.pytorch.engine.operator_call import OperandTraits, OperatorCall, Refused

PlacementStep = Callable[[OperatorCall], OperatorCall]

_SAME_DEVICE = "Expected all tensors to be on the same device, but "


def expected(condition: str) -> str:
    """The message of a check that has none of its own."""
    return (
        f"Expected {condition} to be true, but got false.  (Could this error message be improved?  "
        "If so, please report an enhancement request to PyTorch.)"
    )


def generated(check: str) -> PlacementStep:
    """The check that torchgen writes around a kernel; `check` is an entry of the kernel table."""
    wrapper, *names = check.split()

    def step(call: OperatorCall) -> OperatorCall:
        tensors = call.named(*names)
        for tensor in tensors:
            if tensor.device != tensors[0].device:
                wording = releases.GENERATED_CHECK_WORDING
                raise Refused(_SAME_DEVICE + wording.format(first=tensors[0], other=tensor, wrapper=wrapper))
        return call

    return step


def iterator(*order: str, cpu_scalar: bool = False) -> PlacementStep:
    """TensorIterator's check, of the outputs and then of the inputs, which are all of them by default."""

    def step(call: OperatorCall) -> OperatorCall:
        outputs = [tensor for tensor in call.tensors if tensor.written]
        inputs = call.named(*order) if order else call.tensors
        operands = [*outputs, *(tensor for tensor in inputs if not tensor.written)]
        common = next((tensor.device for tensor in operands if not tensor.device.is_cpu), CPU)
        scalars: list[OperandTraits] = []
        for tensor in operands:
            if cpu_scalar and not common.is_cpu and tensor.cpu_scalar and not tensor.written:
                if scalars:
                    raise Refused("Trying to pass too many CPU scalars to non-CPU kernel!")
                scalars.append(tensor)
            elif tensor.device != common:
                raise Refused(f"{_SAME_DEVICE}found at least two devices, {common} and {tensor.device}!")
        return call.without(scalars)

    return step


def only_checking(check: PlacementStep) -> PlacementStep:
    """`check`, excusing nothing."""

    def step(call: OperatorCall) -> OperatorCall:
        check(call)
        return call

    return step


def unchecked(call: OperatorCall) -> OperatorCall:
    """Refuse tensors on two devices although CUDA does not check: its kernel could not reach one of them."""
    for tensor in call.tensors:
        if tensor.device != call.tensors[0].device:
            raise Refused(
                f"{_SAME_DEVICE}found at least two devices, {call.tensors[0].device} and {tensor.device}! "
                f"(CUDA does not check this for {call.operator}: it would use another device's memory)"
            )
    return call


def without_numbers_from_cpu(call: OperatorCall) -> OperatorCall:
    """For an operator with unknown rules. Kernels take numbers and sizes from the CPU, but seldom data."""
    on_host = [tensor for tensor in call.tensors if not tensor.on_gpu]
    return call.without(
        [tensor for tensor in on_host if tensor.cpu_scalar or tensor.dtype in ("Int", "Long")]
    )


def excused(*names: str, when: Callable[[OperandTraits], bool] = lambda _: True) -> PlacementStep:
    """These arguments may be on any device."""
    return lambda call: call.without([tensor for tensor in call.named(*names) if when(tensor)])


def on_cpu(*names: str) -> PlacementStep:
    return excused(*names, when=lambda tensor: not tensor.on_gpu)


def scalar_anywhere(*names: str) -> PlacementStep:
    return excused(*names, when=lambda tensor: tensor.zero_dim)


def scalar_on_cpu(*names: str) -> PlacementStep:
    return excused(*names, when=lambda tensor: tensor.cpu_scalar)


def beside(anchor: str, names: str, message: str) -> PlacementStep:
    """`names` must be on `anchor`'s device. The message may use `{anchor}` and `{stray}`, both devices."""

    def step(call: OperatorCall) -> OperatorCall:
        for model in call.named(anchor):
            for tensor in call.named(*names.split()):
                if tensor.device != model.device:
                    raise Refused(message.format(anchor=model.device, stray=tensor.device, name=tensor.name))
        return call

    return step


def refused(names: str, when: Callable[[OperandTraits], bool], message: str) -> PlacementStep:
    """Refuse the call with `message` if `when` holds for any of these arguments."""

    def step(call: OperatorCall) -> OperatorCall:
        if any(map(when, call.named(*names.split()))):
            raise Refused(message)
        return call

    return step


def outputs_beside(anchor: str) -> PlacementStep:
    """A structured kernel that is no TensorIterator places its outputs by one input."""

    def step(call: OperatorCall) -> OperatorCall:
        outputs = " ".join(tensor.name for tensor in call.tensors if tensor.written)
        guard = refused(
            anchor,
            lambda tensor: not tensor.on_gpu,
            "CUDAGuardImpl initialized with non-CUDA DeviceType: cpu",
        )
        wording = "Expected out tensor to have device {anchor}, but got {stray} instead"
        return beside(anchor, outputs, wording)(guard(call))

    return step
