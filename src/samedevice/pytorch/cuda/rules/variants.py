"""Options that the CPU's kernel takes and CUDA's refuses."""

from samedevice.pytorch.engine.operator_call import OperatorCall, Refused

_SVD_DRIVERS = ("gesvd", "gesvdj", "gesvda")


def check(call: OperatorCall) -> None:
    if call.family == "linalg_lstsq" and str(call.options.get("driver", "gels")).lower() != "gels":
        raise Refused("torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA")
    if call.family == "_linalg_svd" and (driver := call.options.get("driver", "gesvd")) not in _SVD_DRIVERS:
        raise Refused(f"torch.linalg.svd: unknown svd driver {driver} in svd_cusolver computation.")
    if call.generator and call.generator.is_cpu and not _draws_nothing(call):
        raise Refused("Expected a 'cuda' device type for generator but found 'cpu'")


def _draws_nothing(call: OperatorCall) -> bool:
    """An empty `out` may be about to grow, but that of `randperm` has come from its factory."""
    fills_its_tensor = call.name.partition(".")[0].endswith("_") or call.family == "randperm"
    return fills_its_tensor and all(tensor.empty for tensor in call.tensors)
