"""What `nvidia-smi` can say of a GPU, by the names of `--query-gpu`. Its other forms use these too."""

import datetime
from collections.abc import Callable
from typing import NamedTuple

from samedevice.nvml import machine
from samedevice.nvml.machine import Gpu

_MIB = 2**20


class Field(NamedTuple):
    names: str  # the one that a header shows, and then its other spellings
    value: Callable[[Gpu], object]  # None if this card lacks the thing
    unit: str = ""

    def text(self, gpu: Gpu, *, with_unit: bool = True, lacking: str = "N/A") -> str:
        value = self.value(gpu)
        if value is None:
            return lacking
        return f"{value} {self.unit}" if self.unit and with_unit else str(value)


def mebibytes(size: int) -> int:
    return size // _MIB


def _constant(value: object, names: str, unit: str = "") -> list[Field]:
    """A field with that value for each of the names. Commas join the spellings of one."""
    return [Field(spellings.replace(",", " "), lambda _gpu: value, unit) for spellings in names.split()]


def _watts(names: str, value: Callable[[Gpu], float]) -> list[Field]:
    return [Field(name, lambda gpu: f"{value(gpu):.2f}", "W") for name in names.split()]


def _clocks(kind: str, short: str, value: Callable[[Gpu], int]) -> list[Field]:
    """An idle card's clocks are all at their highest here."""
    groups = ("max", "applications", "default_applications")
    others = [Field(f"clocks.{group}.{kind} clocks.{group}.{short}", value, "MHz") for group in groups]
    return [Field(f"clocks.current.{kind} clocks.{short}", value, "MHz"), *others]


def _clock_reasons(value: str, reasons: str) -> list[Field]:
    names = [f"clocks_event_reasons.{name},clocks_throttle_reasons.{name}" for name in reasons.split()]
    return _constant(value, " ".join(names))


_FIELDS = (
    Field("timestamp", lambda _gpu: datetime.datetime.now().strftime("%Y/%m/%d %H:%M:%S.%f")[:-3]),
    Field("count", lambda gpu: len(gpu.machine.gpus)),
    Field("index", lambda gpu: gpu.index),
    Field("name gpu_name", lambda gpu: gpu.card.name),
    Field("serial gpu_serial", lambda gpu: gpu.serial),
    Field("uuid gpu_uuid", lambda gpu: gpu.uuid),
    Field("compute_cap", lambda gpu: "{}.{}".format(*gpu.card.capability)),
    Field("pci.bus_id gpu_bus_id", lambda gpu: gpu.bus_id),
    Field("pci.bus", lambda gpu: f"0x{gpu.bus:02X}"),
    Field("memory.total", lambda gpu: mebibytes(gpu.card.memory), "MiB"),
    Field("memory.used", lambda gpu: mebibytes(gpu.used), "MiB"),
    Field("memory.free", lambda gpu: mebibytes(gpu.free), "MiB"),
    *_constant(0, "memory.reserved", "MiB"),
    *_constant(machine.DRIVER_VERSION, "driver_version"),
    *_constant(machine.VBIOS_VERSION, "vbios_version"),
    *_constant("0x0000", "pci.domain"),
    *_constant("0x00", "pci.device"),
    *_constant(f"0x{machine.PCI_VENDOR:08X}", "pci.device_id pci.sub_device_id"),
    *_constant(machine.PCIE_GENERATION, "pcie.link.gen.current pcie.link.gen.gpucurrent"),
    *_constant(machine.PCIE_GENERATION, "pcie.link.gen.max pcie.link.gen.gpumax pcie.link.gen.hostmax"),
    *_constant(machine.PCIE_LANES, "pcie.link.width.current pcie.link.width.max"),
    *_constant("Enabled", "persistence_mode power.management ecc.mode.current ecc.mode.pending"),
    *_constant("Disabled", "display_mode display_active accounting.mode"),
    *_constant("Default", "compute_mode"),
    *_constant("P0", "pstate"),
    *_constant(None, "fan.speed", "%"),
    *_constant(None, "mig.mode.current mig.mode.pending driver_model.current driver_model.pending"),
    *_constant(0, "utilization.gpu utilization.memory utilization.encoder utilization.decoder", "%"),
    *_constant(0, "utilization.jpeg utilization.ofa", "%"),
    *_constant(0, "encoder.stats.sessionCount encoder.stats.averageFps encoder.stats.averageLatency"),
    *_constant(0, "ecc.errors.corrected.volatile.total ecc.errors.corrected.aggregate.total"),
    *_constant(0, "ecc.errors.uncorrected.volatile.total ecc.errors.uncorrected.aggregate.total"),
    *_constant(machine.TEMPERATURE, "temperature.gpu temperature.memory"),
    *_constant(machine.SLOWDOWN_TEMPERATURE - machine.TEMPERATURE, "temperature.gpu.tlimit"),
    *_watts("power.draw power.draw.average power.draw.instant", lambda gpu: gpu.power_draw),
    *_watts(
        "power.limit enforced.power.limit power.default_limit power.max_limit", lambda gpu: gpu.card.watts
    ),
    *_watts("power.min_limit", lambda gpu: gpu.lowest_power_limit),
    *_clocks("graphics", "gr", lambda gpu: gpu.clock),
    *_clocks("sm", "sm", lambda gpu: gpu.clock),
    *_clocks("video", "video", lambda gpu: gpu.clock),
    *_clocks("memory", "mem", lambda gpu: gpu.memory_clock),
    *_clock_reasons("0x0000000000000001", "active supported"),
    *_clock_reasons("Active", "gpu_idle"),
    *_clock_reasons("Not Active", "applications_clocks_setting sw_power_cap hw_slowdown sync_boost"),
    *_clock_reasons("Not Active", "hw_thermal_slowdown hw_power_brake_slowdown sw_thermal_slowdown"),
)

BY_NAME = {name: field for field in _FIELDS for name in field.names.split()}

# How the real tool's other fields begin. Any name besides is a mistake there too.
_OTHER_FIELDS = """
    accounting. addressing_mode c2c. clocks_event_reasons_counters. clocks_throttle_reasons_counters.
    display_attached ecc.errors. edpp_ fabric. gom. gpu_operation_mode. gpu_recovery_action gsp. hostname
    inforom. module. pci.baseClass pci.subClass platform. power_smoothing. protected_memory.
    remapped_rows. reset_status. retired_pages. sramThreshold vgpu_
"""
UNSUPPORTED = tuple(_OTHER_FIELDS.split())
