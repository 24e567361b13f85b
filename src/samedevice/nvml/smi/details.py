"""`nvidia-smi -q`: a tree of facts about each GPU, as indented text or as XML."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from samedevice.model import cards
from samedevice.nvml import machine
from samedevice.nvml.bookings import Booking
from samedevice.nvml.machine import Gpu
from samedevice.nvml.smi import endings, fields

_COLON_COLUMN = 42
_DISPLAYS = ("MEMORY", "UTILIZATION", "TEMPERATURE", "POWER", "CLOCK", "COMPUTE", "PIDS", "PERFORMANCE")


class _Fact(NamedTuple):
    title: str  # in the text. Without one, the facts within stand in its place.
    tag: str  # in the XML
    value: "str | Sequence[_Fact]"
    display: str = ""  # the word of `-d` that selects it


def as_text(gpus: list[Gpu], displays: str | None) -> list[str]:
    wanted = [word.strip().upper() for word in displays.split(",")] if displays else []
    if unknown := [word for word in wanted if word not in _DISPLAYS]:
        raise endings.Unsupported(f"the section {unknown[0]}")
    *versions, count = _indented(_of_machine(gpus), 0)
    lines = ["", "==============NVSMI LOG==============", "", *versions, "", count]
    for gpu in gpus:
        facts = [fact for fact in _of_gpu(gpu) if not wanted or fact.display in wanted]
        lines += [f"GPU {gpu.bus_id}", *_indented(facts, 1), ""]
    return lines


def _indented(facts: Sequence[_Fact], depth: int) -> Iterator[str]:
    for fact in facts:
        title = "    " * depth + fact.title
        if isinstance(fact.value, str) or not fact.value:
            yield f"{title:<{_COLON_COLUMN}}: {fact.value or 'None'}"
        elif fact.title:
            yield title
            yield from _indented(fact.value, depth + 1)
        else:
            yield from _indented(fact.value, depth)


def as_xml(gpus: list[Gpu]) -> list[str]:
    root = ElementTree.Element("nvidia_smi_log")
    _add_elements(root, _of_machine(gpus))
    for gpu in gpus:
        _add_elements(ElementTree.SubElement(root, "gpu", id=gpu.bus_id), _of_gpu(gpu))
    ElementTree.indent(root, "\t")
    return [
        '<?xml version="1.0" ?>',
        '<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">',
        ElementTree.tostring(root, "unicode", short_empty_elements=False),
    ]


def _add_elements(parent: ElementTree.Element, facts: Sequence[_Fact]) -> None:
    for fact in facts:
        element = ElementTree.SubElement(parent, fact.tag)
        if isinstance(fact.value, str):
            element.text = fact.value
        else:
            _add_elements(element, fact.value)


def _of_machine(gpus: list[Gpu]) -> list[_Fact]:
    return [
        _Fact("Timestamp", "timestamp", time.ctime()),
        _Fact("Driver Version", "driver_version", machine.DRIVER_VERSION),
        _Fact("CUDA Version", "cuda_version", "{}.{}".format(*machine.CUDA_VERSION)),
        _Fact("Attached GPUs", "attached_gpus", str(len(gpus[0].machine.gpus))),
    ]


def _of_gpu(gpu: Gpu) -> list[_Fact]:
    def field(title: str, tag: str, name: str, display: str = "") -> _Fact:
        return _Fact(title, tag, fields.BY_NAME[name].text(gpu), display)

    def clocks(group: str) -> list[_Fact]:
        kinds = (("Graphics", "graphics"), ("SM", "sm"), ("Memory", "mem"), ("Video", "video"))
        return [field(title, f"{kind}_clock", f"clocks.{group}.{title.lower()}") for title, kind in kinds]

    place = [
        field("Bus", "pci_bus", "pci.bus"),
        field("Device", "pci_device", "pci.device"),
        field("Domain", "pci_domain", "pci.domain"),
        field("Device Id", "pci_device_id", "pci.device_id"),
        field("Bus Id", "pci_bus_id", "pci.bus_id"),
    ]
    # Drivers since 510 have `Reserved` second. As the last, it spares scripts that count lines either way.
    memory = [field(part.title(), part, f"memory.{part}") for part in ("total", "used", "free", "reserved")]
    mapped_memory = [memory[0], _Fact("Used", "used", "0 MiB"), field("Free", "free", "memory.total")]
    utilization = [
        field(part.title(), f"{part}_util", f"utilization.{part}")
        for part in ("gpu", "memory", "encoder", "decoder")
    ]
    temperature = [
        _Fact("GPU Current Temp", "gpu_temp", f"{machine.TEMPERATURE} C"),
        _Fact("GPU Shutdown Temp", "gpu_temp_max_threshold", f"{machine.SHUTDOWN_TEMPERATURE} C"),
        _Fact("GPU Slowdown Temp", "gpu_temp_slow_threshold", f"{machine.SLOWDOWN_TEMPERATURE} C"),
        _Fact("Memory Current Temp", "memory_temp", f"{machine.TEMPERATURE} C"),
    ]
    power = [
        field("Average Power Draw", "average_power_draw", "power.draw"),
        field("Instantaneous Power Draw", "instant_power_draw", "power.draw"),
        field("Current Power Limit", "current_power_limit", "power.limit"),
        field("Default Power Limit", "default_power_limit", "power.default_limit"),
        field("Min Power Limit", "min_power_limit", "power.min_limit"),
        field("Max Power Limit", "max_power_limit", "power.max_limit"),
    ]
    return [
        field("Product Name", "product_name", "name"),
        _Fact("Product Brand", "product_brand", "NVIDIA"),
        _Fact("Product Architecture", "product_architecture", cards.architecture_of(gpu.card)),
        field("Display Mode", "display_mode", "display_mode"),
        field("Display Active", "display_active", "display_active"),
        field("Persistence Mode", "persistence_mode", "persistence_mode"),
        _Fact(
            "MIG Mode",
            "mig_mode",
            [_Fact("Current", "current_mig", "N/A"), _Fact("Pending", "pending_mig", "N/A")],
        ),
        field("Serial Number", "serial", "serial"),
        field("GPU UUID", "uuid", "uuid"),
        field("Minor Number", "minor_number", "index"),
        field("VBIOS Version", "vbios_version", "vbios_version"),
        _Fact("PCI", "pci", place),
        field("Fan Speed", "fan_speed", "fan.speed"),
        field("Performance State", "performance_state", "pstate", "PERFORMANCE"),
        _Fact("FB Memory Usage", "fb_memory_usage", memory, "MEMORY"),
        _Fact("BAR1 Memory Usage", "bar1_memory_usage", mapped_memory, "MEMORY"),
        field("Compute Mode", "compute_mode", "compute_mode", "COMPUTE"),
        _Fact("Utilization", "utilization", utilization, "UTILIZATION"),
        _Fact("Temperature", "temperature", temperature, "TEMPERATURE"),
        _Fact("GPU Power Readings", "gpu_power_readings", power, "POWER"),
        _Fact("Clocks", "clocks", clocks("current"), "CLOCK"),
        _Fact("Max Clocks", "max_clocks", clocks("max"), "CLOCK"),
        _Fact("Processes", "processes", list(map(_of_process, gpu.processes)), "PIDS"),
    ]


def _of_process(booking: Booking) -> _Fact:
    facts = [
        _Fact("Process ID", "pid", str(booking.process)),
        _Fact("    Type", "type", "C"),
        _Fact("    Name", "process_name", booking.program),
        _Fact("    Used GPU Memory", "used_memory", f"{fields.mebibytes(booking.size)} MiB"),
    ]
    return _Fact("", "process_info", facts)
