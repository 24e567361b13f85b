"""Which GPUs the program sees, and the logical devices that its configuration makes of them."""

import ctypes
import functools
import os
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from samedevice.config.settings import Settings
from samedevice.model import cards
from samedevice.tensorflow import internals
from samedevice.tensorflow.engine import interface

_MEGABYTE = 2**20
_SHARE_FOR_PROGRAMS = 0.95  # of a GPU. TensorFlow leaves about the rest to CUDA's libraries.


class _LogicalGpu(NamedTuple):
    physical: int  # the number of the GPU that it is a part of
    memory: int
    is_enforced: bool  # False if nobody set a limit, so that `memory` is only what the GPU reports


class _WrongConfiguration(Exception):
    """A configuration that TensorFlow refuses. The text is worded as on real GPUs."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class GpuPlanner:
    """Answers the questions that the core's device factory asks.

    `asked_by_us` says whether the devices are being made for a stand-in, and so not at the program's request.
    """

    def __init__(self, settings: Settings, asked_by_us: Callable[[], bool]) -> None:
        self.card = settings.card_or(cards.TENSORFLOW_DEFAULT)
        self._installed = settings.gpus
        self._has_memory_limit = bool(settings.memory or settings.chosen_card)
        self._asked_by_us = asked_by_us
        self._taken_at_once: dict[int, int] = {}  # the bytes of each logical GPU whose memory does not grow
        self._physical_by_logical: dict[int, int] = {}  # over all the sessions so far

    def count(self) -> int:
        """How many physical GPUs the program sees."""
        return len(self._visible_gpus)

    @functools.cached_property
    def _visible_gpus(self) -> list[int]:
        """As with CUDA, the variable is read once, on first use."""
        return cards.visible_gpus(self._installed, os.environ.get("CUDA_VISIBLE_DEVICES"))

    def booked(self) -> dict[int, int]:
        """The bytes that TensorFlow would hold, by the machine's number for each GPU. It gives none back."""
        sizes: Counter[int] = Counter()
        for number, physical in tuple(self._physical_by_logical.items()):
            sizes[self._visible_gpus[physical]] += self._taken_at_once.get(number) or _peak_of(number)
        return sizes

    def plan(self, config_address: int, config_size: int, plan_pointer: Any) -> None:
        """Fill in a `DevicePlan` for a serialized `ConfigProto`."""
        config = tf.compat.v1.ConfigProto.FromString(ctypes.string_at(config_address, config_size))
        plan = plan_pointer.contents
        try:
            gpus = self._logical_gpus(config)
            if not self._asked_by_us():
                self._keep_numbering(gpus)
                self._take_memory(gpus, config.gpu_options)
        except _WrongConfiguration as error:
            plan.error_code = error.code
            plan.error = str(error).encode()[: interface.PLAN_ERROR_BYTES - 1]
            return
        plan.count = len(gpus)
        for index, gpu in enumerate(gpus):
            plan.bytes[index], plan.enforced[index] = gpu.memory, gpu.is_enforced

    def _logical_gpus(self, config: Any) -> list[_LogicalGpu]:
        """The GPUs that a configuration asks for."""
        wanted, options = config.device_count.get("GPU", self.count()), config.gpu_options
        if not wanted or not self.count():
            return []
        listed = self._listed(options.visible_device_list)
        used = listed[:wanted] if wanted > 0 else listed
        splits = options.experimental.virtual_devices  # one for each physical GPU
        if splits:
            _check_splits(options, len(listed), len(used))
        gpus: list[_LogicalGpu] = []
        for index, physical in enumerate(used):
            limits = splits[index].memory_limit_mb if splits else []
            parts = [self._part(physical, megabytes) for megabytes in limits]
            gpus += parts or self._equal_parts(physical, options)
        if len(gpus) > interface.MAX_LOGICAL_GPUS:
            message = f"samedevice makes at most {interface.MAX_LOGICAL_GPUS} logical GPUs"
            raise _WrongConfiguration(tf.errors.INVALID_ARGUMENT, message)
        return gpus

    def _part(self, physical: int, megabytes: float) -> _LogicalGpu:
        return _LogicalGpu(physical, int(megabytes * _MEGABYTE) or self.card.memory, is_enforced=True)

    def _equal_parts(self, physical: int, options: Any) -> list[_LogicalGpu]:
        """The logical GPUs, usually one, of a GPU that was given no list of memory limits."""
        count = max(options.experimental.num_virtual_devices_per_gpu, 1)
        memory = self._usable_memory(options)
        is_enforced = self._has_memory_limit or memory < self.card.memory
        return [_LogicalGpu(physical, memory // count, is_enforced)] * count

    def _usable_memory(self, options: Any) -> int:
        """How much of a GPU the process may take. A fraction above 1 borrows from the host's memory."""
        whole = self.card.memory
        # Memory set aside for the system overrides the fraction, and the variable overrides the option.
        variable = os.environ.get("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", "").strip()
        if variable.isdecimal() and int(variable) * _MEGABYTE <= whole:
            return whole - int(variable) * _MEGABYTE
        reserved = options.experimental.gpu_system_memory_size_in_mb * _MEGABYTE
        if 0 < reserved <= whole:
            return whole - reserved
        fraction = options.per_process_gpu_memory_fraction
        return int(whole * fraction) if fraction > 0 else whole

    def _listed(self, visible_device_list: str) -> list[int]:
        """The GPUs that the configuration's own list, such as `1,0`, leaves visible."""
        if not visible_device_list:
            return list(range(self.count()))
        entries = visible_device_list.split(",")
        for entry in entries:
            if not entry.strip().isdecimal() or int(entry) >= self.count():
                raise _WrongConfiguration(
                    tf.errors.INVALID_ARGUMENT,
                    f"'visible_device_list' listed an invalid Device id '{entry}' "
                    f"but visible device count is {self.count()}",
                )
        numbers = [int(entry) for entry in entries]
        if len(set(numbers)) < len(numbers):
            message = f"visible_device_list contained a duplicate entry: {visible_device_list}"
            raise _WrongConfiguration(tf.errors.INVALID_ARGUMENT, message)
        return numbers

    def _take_memory(self, gpus: list[_LogicalGpu], options: Any) -> None:
        """Unless its memory is to grow, TensorFlow takes all that it may of a GPU at once."""
        forced = os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH")
        grows = forced == "true" if forced in ("true", "false") else options.allow_growth
        for number, gpu in enumerate(gpus):
            most = min(gpu.memory, int(self.card.memory * _SHARE_FOR_PROGRAMS))
            self._taken_at_once.setdefault(number, 0 if grows else most)

    def _keep_numbering(self, gpus: list[_LogicalGpu]) -> None:
        """Refuse to let a name such as `GPU:0` stand for another card than in an earlier session."""
        for number, gpu in enumerate(gpus):
            earlier = self._physical_by_logical.setdefault(number, gpu.physical)
            if earlier != gpu.physical:
                raise _WrongConfiguration(
                    tf.errors.ALREADY_EXISTS,
                    f"TensorFlow device (GPU:{number}) is being mapped to multiple devices "
                    f"({gpu.physical} now, and {earlier} previously), which is not supported. This may be "
                    "the result of providing different GPU configurations (ConfigProto.gpu_options, for "
                    "example different visible_device_list) when creating multiple Sessions in the same "
                    "process.",
                )


def _peak_of(logical_gpu: int) -> int:
    """Zero for a GPU that only a session of TensorFlow 1 has, since asking would fix the eager devices."""
    if not internals.has_fixed_devices() or logical_gpu >= len(tf.config.list_logical_devices("GPU")):
        return 0
    return tf.config.experimental.get_memory_info(f"GPU:{logical_gpu}")["peak"]


def _check_splits(options: Any, listed: int, used: int) -> None:
    """Refuse a list of virtual devices beside a memory fraction, or without one entry for each GPU."""
    splits = len(options.experimental.virtual_devices)
    if options.per_process_gpu_memory_fraction > 0:
        message = "It's invalid to set per_process_gpu_memory_fraction when virtual_devices is set."
        raise _WrongConfiguration(tf.errors.INVALID_ARGUMENT, message)
    if splits > used:
        message = (
            f"Not enough GPUs to create virtual devices. num_gpus_to_use: {used} #virtual_devices: {splits}"
        )
        raise _WrongConfiguration(tf.errors.UNKNOWN, message)
    if splits == listed:
        return
    mismatch = "doesn't match the number of elements in the virtual_devices list."
    if options.visible_device_list:
        raise _WrongConfiguration(
            tf.errors.INVALID_ARGUMENT,
            f"The number of GPUs in visible_device_list {mismatch} "
            f"#GPUs in visible_device_list: {listed} virtual_devices.size(): {splits}",
        )
    raise _WrongConfiguration(
        tf.errors.UNKNOWN,
        f"The number of valid GPUs {mismatch} #valid GPUs: {listed} virtual_devices.size(): {splits}",
    )
