"""Which GPUs the program sees, and the logical devices that its configuration makes of them."""

import ctypes
import functools
import os
from typing import Any

from tensorflow.core.protobuf import config_pb2

from samedevice.config.settings import Settings
from samedevice.tensorflow.engine import interface

_REPORTED_BYTES = 16 << 30  # when no limit is set


class Gpus:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def count(self) -> int:
        return self._visible

    @functools.cached_property
    def _visible(self) -> int:
        """As CUDA does, this reads the variable once, on first use, and stops at an entry that is no GPU."""
        if "CUDA_VISIBLE_DEVICES" not in os.environ:
            return self._settings.gpus
        chosen: list[int] = []
        for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(","):
            if not entry.strip().isdecimal() or int(entry) >= self._settings.gpus:
                break
            chosen.append(int(entry))
        return len(chosen) if len(set(chosen)) == len(chosen) else 0

    def plan(self, config: int, size: int, answer: Any) -> None:
        plan = answer.contents
        try:
            limits = self._limits(config_pb2.ConfigProto.FromString(ctypes.string_at(config, size)))
        except ValueError as error:
            plan.error = str(error).encode()[: interface.Plan.error.size - 1]
            return
        plan.count = len(limits)
        for index, limit in enumerate(limits):
            plan.bytes[index], plan.enforced[index] = limit or _REPORTED_BYTES, limit is not None

    def _limits(self, config: Any) -> list[int | None]:
        """Each logical GPU's memory. The errors are in the words of TensorFlow's CUDA factory."""
        wanted = config.device_count.get("GPU", self._visible)
        if not wanted or not self._visible:
            return []
        used = min(wanted, self._listed(config.gpu_options.visible_device_list))
        splits = config.gpu_options.experimental.virtual_devices
        if not splits:
            return [self._settings.memory] * used
        if len(splits) > used:
            raise ValueError(
                "Not enough GPUs to create virtual devices. "
                f"num_gpus_to_use: {used} #virtual_devices: {len(splits)}"
            )
        limits: list[int | None] = []
        for split in splits:
            limits += [int(mb * 2**20) for mb in split.memory_limit_mb] or [self._settings.memory]
        if len(limits) > interface.MAX_LOGICAL_GPUS:
            raise ValueError(f"samedevice makes at most {interface.MAX_LOGICAL_GPUS} logical GPUs")
        return limits

    def _listed(self, visible_device_list: str) -> int:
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
