"""Putting the virtual GPUs in place."""

import ctypes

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
