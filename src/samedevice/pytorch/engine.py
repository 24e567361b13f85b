"""Putting the virtual GPUs in place."""

import ctypes

import torch

from samedevice.pytorch import cuda_api, distributed, hazards, policy, routing
from samedevice.pytorch.core import core
from samedevice.session import journal
from samedevice.session.settings import Settings


def install(settings: Settings) -> None:
    policy.install()
    core.count_operators_at(ctypes.addressof(journal.device_op_counter()))
    core.install()
    cuda_api.install(settings)
    routing.install()
    distributed.install()
    hazards.install(settings)
    if not getattr(torch.__spec__, "_initializing", False):
        # The program has had torch for a while. If it ran backward, autograd has no threads for GPUs.
        torch.autograd.set_multithreading_enabled(False)
