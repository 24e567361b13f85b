"""Which GPUs there are, and CUDA's life cycle in a process."""

import os
from dataclasses import dataclass, field
from typing import Any

import torch

from samedevice.model import cards
from samedevice.pytorch import architectures, gpu, releases
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.natives import nothing, replace_public, supply
from samedevice.runtime import patches
from samedevice.runtime.listeners import Listeners
from samedevice.runtime.membership import membership

_REASON = "the GPUs are virtual, and the driver does not know them"


@dataclass
class _Machine:
    installed_gpus: int = 0
    visible_gpus: list[int] = field(default_factory=list)  # the GPU behind each index, once CUDA has looked
    cuda_was_used: bool = False  # after which it is lost to a forked child


_machine = _Machine()

on_start: Listeners[[]] = Listeners()  # CUDA is starting, and fails to if a listener raises


def _visible_now() -> list[int]:
    return cards.visible_gpus(_machine.installed_gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))


def count_visible_gpus() -> int:
    """Fix which GPUs this process sees. The core asks once, as CUDA reads its environment once."""
    _machine.visible_gpus = _visible_now()
    return len(_machine.visible_gpus)


def installed_index(index: int) -> int:
    """Which of the machine's GPUs `cuda:index` is."""
    core.device_count()  # so that the list is fixed
    return _machine.visible_gpus[index]


def cuda_error(text: str) -> Exception:
    return releases.CudaError(f"CUDA error: {text}")


def missing_gpu() -> Exception:
    if not core.device_count():
        return RuntimeError("No CUDA GPUs are available")
    return cuda_error("invalid device ordinal\nGPU device may be out of range, do you have enough GPUs?")


def bad_fork() -> Exception:
    return RuntimeError(
        "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "
        "multiprocessing, you must use the 'spawn' start method"
    )


def require_driver() -> None:
    """Fail as each of the driver's calls does, in a process that was forked after CUDA had started."""
    if core.in_bad_fork():
        raise cuda_error("initialization error")


def _count_with_driver() -> int:
    _machine.cuda_was_used = True
    return core.device_count()


def _count_without_driver() -> int:
    return core.device_count() if core.device_count_is_fixed() else len(_visible_now())


def _initialize() -> None:
    if not _count_with_driver():
        raise missing_gpu()
    on_start.tell()
    core.start_in_libtorch()
    generators = tuple(map(core.default_generator, range(core.device_count())))
    patches.replace(torch.cuda, "default_generators", generators, "CUDA's own start fills this in too")


def _after_fork() -> None:
    (_current, _peak, blocks_pinned, _freed), _bytes = core.pinned_statistics()
    if _machine.cuda_was_used or core.is_started_in_libtorch() or blocks_pinned:
        core.enter_bad_fork()
        core.forget_verdicts()


def _exchange(index: int) -> int:
    """Make a GPU the current one, and return the last. A negative index changes nothing."""
    if index < 0:
        return -1
    torch.cuda._lazy_init()
    previous = core.current_device()
    core.set_device(index)
    return previous


def _set_device(index: int) -> None:
    _exchange(index)


def generator_gpu(args: tuple[Any, ...], options: dict[str, Any] | None) -> int | None:
    """The GPU that `torch.Generator(*args, **options)` asks for, if any. -1 is the current one."""
    device = torch.device(args[0] if args else (options or {}).get("device", "cpu"))
    if device.type != "cuda":
        return None
    return -1 if device.index is None else device.index


class _Uuid(str):
    """A GPU's UUID, which prints as text."""

    @property
    def bytes(self) -> list[int]:
        return list(bytes.fromhex(self.replace("-", "")))


class DeviceProperties:
    """What `torch.cuda.get_device_properties` returns."""

    # The same on every card.
    max_threads_per_block = 1024
    regs_per_multiprocessor = 65536
    warp_size = 32
    shared_memory_per_block = 48 * 2**10
    is_integrated = is_multi_gpu_board = pci_device_id = pci_domain_id = 0

    def __init__(self, index: int) -> None:
        own = gpu.card()
        self.name = self.gcnArchName = own.name
        self.major, self.minor = own.capability
        self.total_memory = own.memory
        self.multi_processor_count = own.multiprocessors
        self.max_threads_per_multi_processor = own.threads_per_multiprocessor
        self.shared_memory_per_multiprocessor = own.shared_memory_per_multiprocessor
        self.shared_memory_per_block_optin = own.shared_memory_per_block
        self.L2_cache_size = own.l2_cache
        self.clock_rate, self.memory_clock_rate = own.clock_khz, own.memory_clock_khz
        self.memory_bus_width = own.memory_bus_bits
        self.pci_bus_id = cards.bus_of(installed_index(index))
        self.uuid = _Uuid(cards.uuid_of(installed_index(index)))

    def __repr__(self) -> str:
        return (
            f"_CudaDeviceProperties(name='{self.name}', major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory // 2**20}MB, "
            f"multi_processor_count={self.multi_processor_count})"
        )


def install(gpus: int) -> None:
    _machine.installed_gpus = gpus
    core.set_card_threads(gpu.card().multiprocessors * gpu.card().threads_per_multiprocessor)
    os.register_at_fork(after_in_child=_after_fork)
    supply(
        _REASON,
        _cuda_init=_initialize,
        _cuda_getDeviceCount=_count_with_driver,
        _cuda_getDevice=core.current_device,
        _cuda_setDevice=_set_device,
        _cuda_exchangeDevice=_exchange,
        _cuda_maybeExchangeDevice=_exchange,
        _cuda_isInBadFork=core.in_bad_fork,
        _cuda_hasPrimaryContext=lambda _index: torch.cuda.is_initialized(),
        _cuda_canDeviceAccessPeer=lambda one, other: one != other,
        _cuda_getArchFlags=architectures.listed,
        _cuda_ipc_collect=nothing,
    )
    _replace_in_python(gpus)
    if not releases.GENERATORS_USE_HOOKS:
        core.take_over_generator_constructor()
        patches.record_native(
            "torch.Generator.__new__", "this release makes CUDA's generators without the hooks"
        )
    _forget_earlier_answers()


def _replace_in_python(gpus: int) -> None:
    """Replace what `torch.cuda` took from `torch._C` on import, and what it asks of NVML."""
    replacements = {
        "_exchange_device": torch._C._cuda_exchangeDevice,
        "_maybe_exchange_device": torch._C._cuda_maybeExchangeDevice,
        "_is_in_bad_fork": torch._C._cuda_isInBadFork,
        "_CudaDeviceProperties": DeviceProperties,
        "_device_count_nvml": _count_without_driver,
        "_raw_device_count_nvml": lambda: gpus,
        "_raw_device_uuid_nvml": lambda: [f"GPU-{cards.uuid_of(index)}" for index in range(gpus)],
        "device_memory_used": _used_by_all_processes,
    }
    for name, value in replacements.items():
        replace_public(name, value, _REASON)
    patches.supply(torch.cuda, "_get_device_properties", DeviceProperties, _REASON)


def _used_by_all_processes(device: Any = None) -> int:
    """What torch asks of NVML's bindings, which need not be installed for it here."""
    from samedevice.nvml.machine import Machine

    index = installed_index(torch.cuda._get_device_index(device, optional=True))
    return Machine(membership.folder, membership.settings).gpus[index].used


def _forget_earlier_answers() -> None:
    reason = "the program may have counted its GPUs before we were turned on"
    patches.replace_if_present(torch.cuda, "_cached_device_count", None, reason)
    getattr(torch.cuda.device_count, "cache_clear", nothing)()
