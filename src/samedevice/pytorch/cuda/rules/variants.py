"""Options that the CPU's kernel takes and CUDA's refuses."""

from samedevice.pytorch.engine.operator_call import OperatorCall, Refused


def check(call: OperatorCall) -> None:
    if call.family == "linalg_lstsq" and str(call.options.get("driver", "gels")).lower() != "gels":
        raise Refused("torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA")
