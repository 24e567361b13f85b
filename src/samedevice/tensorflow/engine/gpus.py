"""Which GPUs the program sees, and the logical devices that its configuration makes of them."""

import ctypes
import functools
import os
from typing import Any, NamedTuple

import tensorflow as tf

from samedevice.config.settings import Settings
from samedevice.model import cards
from samedevice.tensorflow.engine import interface


class _LogicalGpu(NamedTuple):
    memory: int
    is_enforced: bool  # False if nobody set a limit, so that `memory` is only what the GPU reports


class GpuPlanner:
    """Answers the questions that the core's device factory asks."""

    def __init__(self, settings: Settings) -> None:
        self.card = settings.card(cards.TENSORFLOW_DEFAULT)
        self._installed = settings.gpus
        self._whole_gpu = _LogicalGpu(self.card.memory, is_enforced=settings.memory is not None)

    def count(self) -> int:
        """How many physical GPUs the program sees."""
        return self._visible

    @functools.cached_property
    def _visible(self) -> int:
        """As with CUDA, the variable is read once, on first use."""
        return len(cards.visible_gpus(self._installed, os.environ.get("CUDA_VISIBLE_DEVICES")))

    def plan(self, config_address: int, config_size: int, plan_pointer: Any) -> None:
        """Fill in a `DevicePlan` for a serialized `ConfigProto`."""
        config = tf.compat.v1.ConfigProto.FromString(ctypes.string_at(config_address, config_size))
        plan = plan_pointer.contents
        try:
            gpus = self._logical_gpus(config)
        except ValueError as error:
            plan.error = str(error).encode()[: interface.PLAN_ERROR_BYTES - 1]
            return
        plan.count = len(gpus)
        for index, gpu in enumerate(gpus):
            plan.bytes[index], plan.enforced[index] = gpu.memory, gpu.is_enforced

    def _logical_gpus(self, config: Any) -> list[_LogicalGpu]:
        """The GPUs that a configuration asks for. The errors are worded as on real GPUs."""
        wanted = config.device_count.get("GPU", self._visible)
        if not wanted or not self._visible:
            return []
        used = min(wanted, self._count_listed(config.gpu_options.visible_device_list))
        splits = config.gpu_options.experimental.virtual_devices  # one for each physical GPU
        if not splits:
            return [self._whole_gpu] * used
        if len(splits) > used:
            raise ValueError(
                "Not enough GPUs to create virtual devices. "
                f"num_gpus_to_use: {used} #virtual_devices: {len(splits)}"
            )
        gpus: list[_LogicalGpu] = []
        for split in splits:
            gpus += [self._part(megabytes) for megabytes in split.memory_limit_mb] or [self._whole_gpu]
        if len(gpus) > interface.MAX_LOGICAL_GPUS:
            raise ValueError(f"samedevice makes at most {interface.MAX_LOGICAL_GPUS} logical GPUs")
        return gpus

    def _part(self, megabytes: float) -> _LogicalGpu:
        return _LogicalGpu(int(megabytes * 2**20) or self.card.memory, is_enforced=True)

    def _count_listed(self, visible_device_list: str) -> int:
        """How many GPUs the configuration's own list, such as `1,0`, leaves visible."""
        if not visible_device_list:
            return self._visible
        entries = visible_device_list.split(",")
        for entry in entries:
            if not entry.strip().isdecimal() or int(entry) >= self._visible:
                raise ValueError(
                    f"'visible_device_list' listed an invalid Device id '{entry}' "
                    f"but visible device count is {self._visible}"
                )
        if len(set(map(int, entries))) < len(entries):
            raise ValueError(f"visible_device_list contained a duplicate entry: {visible_device_list}")
        return len(entries)
