"""NVML's functions. Each takes the C function's arguments, and raises `Refused` for a status of failure."""

import ctypes
import functools
import os
import re
import time
from collections.abc import Callable
from typing import Any, NoReturn

from samedevice.model import cards
from samedevice.nvml import machine
from samedevice.nvml.c_values import Refused, Status, items, plain, put_fields, put_number, put_text, target
from samedevice.nvml.machine import Gpu, Machine
from samedevice.runtime.membership import membership

Function = Callable[..., None]

_HANDLES = (ctypes.c_char * cards.MAX_GPUS)()  # a GPU's handle is the address of its byte here
_NO_INSTANCE = 0xFFFFFFFF  # a process is in no part of a GPU that is split up
_MEMORY_CLOCK = 2
_ONE_PCIE_SWITCH = 10
_SAMPLING_MICROSECONDS = 200_000
_TESLA_BRAND = 2
_IDLE_REASON = 1  # for a clock's being what it is
_ARCHITECTURES = {
    "Pascal": 4,
    "Volta": 5,
    "Turing": 6,
    "Ampere": 7,
    "Ada Lovelace": 8,
    "Hopper": 9,
    "Blackwell": 10,
}
_PEER_BY_NVLINK, _PEER_OK, _PEER_NOT_SUPPORTED = 2, 0, 5

# The tables name functions without `nvmlDeviceGet`. These fill a buffer, whose capacity comes next.
_TEXTS: dict[str, Callable[[Gpu], str]] = {
    "Name": lambda gpu: gpu.card.name,
    "UUID": lambda gpu: gpu.uuid,
    "Serial": lambda gpu: gpu.serial,
    "VbiosVersion": lambda _gpu: machine.VBIOS_VERSION,
}

# These write a number through their last argument. Any before it, such as a kind of clock, are passed on.
_NUMBERS: dict[str, Callable[..., float]] = {
    "Index MinorNumber": lambda gpu: gpu.index,
    "BoardId": lambda gpu: gpu.bus << 8,
    "Brand": lambda _gpu: _TESLA_BRAND,
    "Architecture": lambda gpu: _ARCHITECTURES[cards.architecture_of(gpu.card)],
    "MemoryBusWidth": lambda gpu: gpu.card.memory_bus_bits,
    "PersistenceMode PowerManagementMode": lambda _gpu: True,
    "ComputeMode DisplayMode DisplayActive AccountingMode MultiGpuBoard": lambda _gpu: 0,
    "PerformanceState PowerState MaxMigDeviceCount PcieReplayCounter": lambda _gpu: 0,
    "PcieThroughput TotalEccErrors MemoryErrorCounter": lambda _gpu, *_kinds: 0,
    "Temperature": lambda _gpu, _sensor: machine.TEMPERATURE,
    "TemperatureThreshold": lambda _gpu, kind: (
        machine.SLOWDOWN_TEMPERATURE if kind else machine.SHUTDOWN_TEMPERATURE
    ),
    "PowerUsage": lambda gpu: gpu.power_draw * 1000,
    "PowerManagementLimit PowerManagementDefaultLimit EnforcedPowerLimit": lambda gpu: gpu.card.watts * 1000,
    "TotalEnergyConsumption": lambda gpu: gpu.power_draw * 1000 * time.monotonic(),
    "Clock ClockInfo MaxClockInfo ApplicationsClock DefaultApplicationsClock": lambda gpu, kind, *_which: (
        gpu.memory_clock if kind == _MEMORY_CLOCK else gpu.clock
    ),
    "CurrentClocksThrottleReasons CurrentClocksEventReasons": lambda _gpu: _IDLE_REASON,
    "SupportedClocksThrottleReasons SupportedClocksEventReasons": lambda _gpu: _IDLE_REASON,
    "CurrPcieLinkGeneration MaxPcieLinkGeneration": lambda _gpu: machine.PCIE_GENERATION,
    "CurrPcieLinkWidth MaxPcieLinkWidth": lambda _gpu: machine.PCIE_LANES,
}
_PAIRS: dict[str, Callable[[Gpu], tuple[float, float]]] = {
    "CudaComputeCapability": lambda gpu: gpu.card.capability,
    "EccMode": lambda _gpu: (True, True),
    "EncoderUtilization DecoderUtilization": lambda _gpu: (0, _SAMPLING_MICROSECONDS),
    "PowerManagementLimitConstraints": lambda gpu: (gpu.lowest_power_limit * 1000, gpu.card.watts * 1000),
}

# These fill a structure. None stands for its version, which the caller has set.
_STRUCTURES: dict[str, Callable[[Gpu], tuple[int | bytes | None, ...]]] = {
    "MemoryInfo": lambda gpu: (gpu.card.memory, gpu.free, gpu.used),
    "MemoryInfo_v2": lambda gpu: (None, gpu.card.memory, 0, gpu.free, gpu.used),
    "BAR1MemoryInfo": lambda gpu: (gpu.card.memory, gpu.card.memory, 0),
    "UtilizationRates": lambda _gpu: (0, 0),
    "TemperatureV": lambda _gpu: (None, None, machine.TEMPERATURE),
    "PciInfo": lambda gpu: _place_on_bus(gpu),
    "PciInfo_v3": lambda gpu: (*_place_on_bus(gpu), gpu.bus_id.encode()),
}

# What real cards lack too, so that callers are ready to hear it: a fan, NVLink, being split up, and the like.
_NOT_ON_THIS_CARD = re.compile(
    r"nvmlDeviceGet(FanSpeed|NumFans|NvLink|Mig|GpuInstanceId|ComputeInstanceId|DriverModel|GpuOperationMode"
    r"|Accounting|Inforom|BridgeChip|RetiredPages|RemappedRows|AutoBoosted|GpuFabric|ViolationStatus|NumaNodeId"
    r"|DetailedEccErrors)\w*"
)


def named(name: str) -> Function | None:
    return _lack if _NOT_ON_THIS_CARD.fullmatch(name) else _functions().get(name)


def _machine() -> Machine:
    return Machine(membership.folder, membership.settings)


def _gpu(handle: Any) -> Gpu:
    gpus = _machine().gpus
    index = (ctypes.cast(handle, ctypes.c_void_p).value or 0) - ctypes.addressof(_HANDLES)
    if not 0 <= index < len(gpus):
        raise Refused(Status.INVALID_ARGUMENT)
    return gpus[index]


def _put_handle(pointer: Any, gpu: Gpu) -> None:
    ctypes.c_void_p.from_buffer(target(pointer)).value = ctypes.addressof(_HANDLES) + gpu.index


def _handle_by_index(index: Any, handle: Any) -> None:
    gpus = _machine().gpus
    if not 0 <= plain(index) < len(gpus):
        raise Refused(Status.INVALID_ARGUMENT)
    _put_handle(handle, gpus[plain(index)])


def _handle_by_name(name: Any, handle: Any) -> None:
    """By its UUID, serial number or bus id."""
    text = os.fsdecode(plain(name))
    gpu = _machine().gpu_named(text)
    if gpu is None or text == str(gpu.index):
        raise Refused(Status.NOT_FOUND)
    _put_handle(handle, gpu)


def _place_on_bus(gpu: Gpu) -> tuple[int | bytes, ...]:
    short_id = gpu.bus_id[4:]
    return (short_id.encode(), 0, gpu.bus, 0, machine.PCI_VENDOR, machine.PCI_VENDOR)


def _compute_processes(handle: Any, count: Any, processes: Any) -> None:
    found, capacity = _gpu(handle).processes, target(count).value
    put_number(count, len(found))
    if len(found) > capacity:
        raise Refused(Status.INSUFFICIENT_SIZE)
    for position, booking in enumerate(found):
        put_fields(items(processes)[position], booking.process, booking.size, _NO_INSTANCE, _NO_INSTANCE)


def _no_processes(_handle: Any, count: Any, _processes: Any) -> None:
    put_number(count, 0)


def _process_name(process: Any, buffer: Any, capacity: Any) -> None:
    names = {booking.process: booking.program for booking in _machine().bookings}
    if plain(process) not in names:
        raise Refused(Status.NOT_FOUND)
    put_text(buffer, capacity, names[plain(process)])


def _nearby_processors(_handle: Any, length: Any, words: Any, _scope: Any = None) -> None:
    mask = sum(1 << processor for processor in machine.nearby_processors())
    for position in range(plain(length)):
        items(words)[position] = mask >> (64 * position) & (2**64 - 1)


def _field_values(_handle: Any, count: Any, fields: Any) -> None:
    """Each field has a status of its own. They are counters that cards have or lack, as of NVLink."""
    for position in range(plain(count)):
        items(fields)[position].nvmlReturn = Status.NOT_SUPPORTED


def _only_clock(clock: int, count: Any, clocks: Any) -> None:
    capacity = target(count).value
    put_number(count, 1)
    if not capacity:
        raise Refused(Status.INSUFFICIENT_SIZE)
    items(clocks)[0] = clock


def _peer_status(_one: Any, _other: Any, ability: Any, result: Any) -> None:
    put_number(result, _PEER_NOT_SUPPORTED if plain(ability) == _PEER_BY_NVLINK else _PEER_OK)


def _lack(*_arguments: Any) -> NoReturn:
    raise Refused(Status.NOT_SUPPORTED)


def _no_samples(*_arguments: Any) -> NoReturn:
    """An idle card has none."""
    raise Refused(Status.NOT_FOUND)


def _give_text(text_of: Callable[[Gpu], str], handle: Any, buffer: Any, capacity: Any) -> None:
    put_text(buffer, capacity, text_of(_gpu(handle)))


def _give_number(number_of: Callable[..., float], handle: Any, *arguments: Any) -> None:
    *choices, result = arguments
    put_number(result, int(number_of(_gpu(handle), *map(plain, choices))))


def _give_pair(pair_of: Callable[[Gpu], tuple[float, float]], handle: Any, *results: Any) -> None:
    for result, number in zip(results, pair_of(_gpu(handle)), strict=True):
        put_number(result, int(number))


def _give_structure(fields_of: Callable[[Gpu], tuple[Any, ...]], handle: Any, result: Any) -> None:
    put_fields(result, *fields_of(_gpu(handle)))


_CUDA_MAJOR, _CUDA_MINOR = machine.CUDA_VERSION

# These are named without `nvml`.
_OTHERS: dict[str, Function] = {
    "SystemGetDriverVersion": lambda buffer, capacity: put_text(buffer, capacity, machine.DRIVER_VERSION),
    "SystemGetNVMLVersion": lambda buffer, capacity: put_text(
        buffer, capacity, f"{_CUDA_MAJOR}.{machine.DRIVER_VERSION}"
    ),
    "SystemGetCudaDriverVersion": lambda result: put_number(result, _CUDA_MAJOR * 1000 + _CUDA_MINOR * 10),
    "SystemGetProcessName": _process_name,
    "UnitGetCount": lambda result: put_number(result, 0),
    "DeviceGetCount": lambda result: put_number(result, membership.settings.gpus),
    "DeviceGetHandleByIndex": _handle_by_index,
    "DeviceGetHandleByUUID DeviceGetHandleBySerial DeviceGetHandleByPciBusId": _handle_by_name,
    "DeviceGetComputeRunningProcesses": _compute_processes,
    "DeviceGetGraphicsRunningProcesses DeviceGetMPSComputeRunningProcesses": _no_processes,
    "DeviceGetProcessUtilization DeviceGetSamples": _no_samples,
    "DeviceGetCpuAffinity DeviceGetCpuAffinityWithinScope": _nearby_processors,
    "DeviceSetCpuAffinity DeviceClearCpuAffinity": lambda _handle: None,
    "DeviceGetSupportedMemoryClocks": lambda handle, *results: _only_clock(
        _gpu(handle).memory_clock, *results
    ),
    "DeviceGetSupportedGraphicsClocks": lambda handle, _memory_clock, *results: _only_clock(
        _gpu(handle).clock, *results
    ),
    "DeviceGetFieldValues": _field_values,
    "DeviceIsMigDeviceHandle": lambda _handle, result: put_number(result, False),
    "DeviceOnSameBoard": lambda one, other, result: put_number(result, _gpu(one).index == _gpu(other).index),
    "DeviceGetTopologyCommonAncestor": lambda _one, _other, result: put_number(result, _ONE_PCIE_SWITCH),
    "DeviceGetP2PStatus": _peer_status,
}


@functools.cache
def _functions() -> dict[str, Function]:
    found = {f"nvml{name}": function for names, function in _OTHERS.items() for name in names.split()}
    tables: dict[Function, dict[str, Any]] = {
        _give_text: _TEXTS,
        _give_number: _NUMBERS,
        _give_pair: _PAIRS,
        _give_structure: _STRUCTURES,
    }
    for give, table in tables.items():
        for names, value_of in table.items():
            found |= {f"nvmlDeviceGet{name}": functools.partial(give, value_of) for name in names.split()}
    return found
