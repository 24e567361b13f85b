"""The parts of `torch.distributed` that cannot be simulated."""

import torch
from torch.distributed import distributed_c10d

from samedevice.runtime import limits, patches
from samedevice.runtime.import_hooks import after_import

_REASON = "it cannot be simulated"


def install() -> None:
    _decline_symmetric_memory()
    for module in (distributed_c10d, torch.distributed):
        patches.replace_if_present(
            module, "shrink_group", limits.declining("shrinking an NCCL group"), _REASON
        )
    if torch.distributed.rpc.is_available():
        _decline_gpus_in_rpc()


def _decline_symmetric_memory() -> None:
    c10d, decline = torch._C._distributed_c10d, limits.declining("symmetric memory")
    if not patches.is_present(c10d, "_SymmetricMemory", _REASON):
        return
    for name in ("empty_strided_p2p", "rendezvous"):
        patches.replace(c10d._SymmetricMemory, name, staticmethod(decline), _REASON)
    after_import(
        "torch.distributed._symmetric_memory",
        lambda module: patches.replace_if_present(module, "empty", decline, _REASON),
    )


def _decline_gpus_in_rpc() -> None:
    registry = torch.distributed.rpc.backend_registry
    validate = registry._tensorpipe_validate_devices

    @patches.wrapping(registry, "_tensorpipe_validate_devices", _REASON)
    def validate_without_gpus(devices: list[torch.device], count: int) -> bool:
        if any(device.type == "cuda" for device in devices):
            raise limits.cannot_simulate("RPC that carries GPU tensors")
        return validate(devices, count)
