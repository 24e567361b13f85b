"""Which GPUs there are, and CUDA's life cycle in a process."""

import itertools
import os
import types
from typing import Any

import torch

from samedevice.pytorch import releases
from samedevice.pytorch.cuda.api.natives import nothing, replace_public, supply
from samedevice.pytorch.engine.core import core

CAPABILITY = (9, 0)
DEFAULT_MEMORY = 80 * 2**30

total_memory = DEFAULT_MEMORY
_installed_gpus = 0
_visible: list[int] = []  # the installed GPU behind each index, once CUDA has looked
_used = False  # CUDA has been asked about, after which it is lost to a forked child


def _uuid(gpu: int) -> str:
    return f"5a3ede71-ce00-4000-8000-{gpu:012x}"


def _parse_visible() -> list[int]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: the list ends at the first GPU that does not exist."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return list(range(_installed_gpus))
    known: dict[int | str, int] = {gpu: gpu for gpu in range(_installed_gpus)}
    known |= {f"GPU-{_uuid(gpu)}": gpu for gpu in range(_installed_gpus)}
    return [
        known[name] for name in itertools.takewhile(known.__contains__, torch.cuda._parse_visible_devices())
    ]


def count_visible_gpus() -> int:
    _visible[:] = _parse_visible()
    return len(_visible)


def installed_index(index: int) -> int:
    """Which of the machine's GPUs `cuda:index` is."""
    core.device_count()
    return _visible[index]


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


def _count_with_driver() -> int:
    global _used
    _used = True
    return core.device_count()


def _count_without_driver() -> int:
    return core.device_count() if core.device_count_is_fixed() else len(_parse_visible())


def _initialize() -> None:
    if not _count_with_driver():
        raise missing_gpu()
    torch.cuda.default_generators = tuple(map(core.default_generator, range(core.device_count())))


def _after_fork() -> None:
    if _used:
        core.enter_bad_fork()
        core.forget_verdicts()


def _exchange(index: int) -> int:
    if index < 0:
        return -1
    torch.cuda._lazy_init()
    previous = core.current_device()
    core.set_device(index)
    return previous


def _set_device(index: int) -> None:
    _exchange(index)


def generator_gpu(args: tuple[Any, ...], options: dict[str, Any] | None) -> int | None:
    """The GPU that `torch.Generator(*args, **options)` asks for, if any."""
    device = torch.device(args[0] if args else (options or {}).get("device", "cpu"))
    return None if device.type != "cuda" else -1 if device.index is None else device.index


class DeviceProperties:
    """Those of a current data-centre card, so that programs take their modern paths."""

    name = "samedevice virtual GPU"
    gcnArchName = name
    major, minor = CAPABILITY
    multi_processor_count = 132
    max_threads_per_multi_processor = 2048
    max_threads_per_block = 1024
    regs_per_multiprocessor = 65536
    warp_size = 32
    L2_cache_size = 50 * 2**20
    shared_memory_per_block = 48 * 2**10
    shared_memory_per_block_optin = 227 * 2**10
    shared_memory_per_multiprocessor = 228 * 2**10
    clock_rate, memory_clock_rate, memory_bus_width = 1980000, 2619000, 5120
    is_integrated = is_multi_gpu_board = pci_device_id = pci_domain_id = 0

    def __init__(self, index: int) -> None:
        self.total_memory = total_memory
        self.pci_bus_id = installed_index(index) + 1
        self.uuid = _uuid(installed_index(index))

    def __repr__(self) -> str:
        return (
            f"_CudaDeviceProperties(name='{self.name}', major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory // 2**20}MB, "
            f"multi_processor_count={self.multi_processor_count})"
        )


class _Status(int):
    success = 0


def _runtime() -> Any:
    """`torch.cuda.cudart()`."""
    return types.SimpleNamespace(
        cudaError=_Status,
        cudaGetErrorString=lambda status: "unknown error" if status else "no error",
        cudaProfilerStart=lambda: 0,
        cudaProfilerStop=lambda: 0,
        cudaHostRegister=lambda address, size, _flags: core.pin(address, size) or 0,
        cudaHostUnregister=lambda address: core.unpin(address) or 0,
    )


def install(gpus: int) -> None:
    global _installed_gpus
    _installed_gpus = gpus
    os.register_at_fork(after_in_child=_after_fork)
    supply(
        _cuda_init=_initialize,
        _cuda_getDeviceCount=_count_with_driver,
        _cuda_getDevice=core.current_device,
        _cuda_setDevice=_set_device,
        _cuda_exchangeDevice=_exchange,
        _cuda_maybeExchangeDevice=_exchange,
        _cuda_isInBadFork=core.in_bad_fork,
        _cuda_hasPrimaryContext=lambda _index: torch.cuda.is_initialized(),
        _cuda_canDeviceAccessPeer=lambda one, other: one != other,
        _cuda_getArchFlags=lambda: "sm_{}{}".format(*CAPABILITY),
        _cuda_ipc_collect=nothing,
        _cuda_sleep=nothing,
    )
    cuda = torch.cuda
    cuda._exchange_device = torch._C._cuda_exchangeDevice
    cuda._maybe_exchange_device = torch._C._cuda_maybeExchangeDevice
    cuda._is_in_bad_fork = torch._C._cuda_isInBadFork
    cuda._device_count_nvml = _count_without_driver
    cuda._raw_device_count_nvml = lambda: gpus
    cuda._raw_device_uuid_nvml = lambda: [f"GPU-{_uuid(gpu)}" for gpu in range(gpus)]
    cuda._get_device_properties = DeviceProperties
    cuda._cudart = torch._C._cudart = _runtime()
    replace_public("device_memory_used", lambda device=None: cuda.memory_reserved(device))
    replace_public("_CudaDeviceProperties", DeviceProperties)
    if not releases.GENERATORS_USE_HOOKS:
        core.take_over_generator_constructor()
    _forget_earlier_answers()


def _forget_earlier_answers() -> None:
    """The program may have asked about CUDA before we were turned on."""
    torch.cuda._cached_device_count = None
    getattr(torch.cuda.device_count, "cache_clear", nothing)()
