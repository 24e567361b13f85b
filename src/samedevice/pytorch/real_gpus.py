"""`--gpus real`."""

import torch

from samedevice.errors import SetupError
from samedevice.runtime.membership import membership

_ADVICE = "leave out `--gpus real` to use virtual GPUs"


def require_gpu() -> None:
    """Once one process of the run has found a GPU, others may do without, as workers that hide it do."""
    found = membership.folder / "gpu-found"
    if not found.exists():
        _look_for_gpu()
        found.touch()


def _look_for_gpu() -> None:
    if not torch.backends.cuda.is_built():
        raise SetupError(f"torch {torch.__version__} is built without CUDA, so it has no real GPU: {_ADVICE}")
    # Asking the CUDA runtime would fix CUDA_VISIBLE_DEVICES, which programs set after importing torch,
    # and would make CUDA unusable in forked workers. NVML does neither.
    count = torch.cuda._device_count_nvml()
    if count == 0 or (count < 0 and not torch.cuda.is_available()):
        raise SetupError(f"torch finds no real GPU on this machine: {_ADVICE}")
