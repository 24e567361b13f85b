"""`--query-gpu` and `--query-compute-apps`, whose answers are comma-separated values."""

from collections.abc import Mapping
from typing import NamedTuple

from samedevice.nvml.bookings import Booking
from samedevice.nvml.machine import Gpu
from samedevice.nvml.smi import endings, fields
from samedevice.nvml.smi.fields import Field


class Style(NamedTuple):
    has_header: bool
    has_units: bool


def style(given: str | None, is_first: bool) -> Style:
    """What `--format` asks for. In a loop, only the first answer has a header."""
    words = {word.strip() for word in (given or "csv").split(",")}
    if unknown := words - {"csv", "noheader", "nounits"}:
        raise endings.Unsupported(f"the format {min(unknown)}")
    return Style(is_first and "noheader" not in words, "nounits" not in words)


def of_gpus(gpus: list[Gpu], names: str, style: Style) -> list[str]:
    chosen = _chosen(names, fields.BY_NAME, fields.UNSUPPORTED)
    return [*_header(chosen, style), *(_row(chosen, gpu, style) for gpu in gpus)]


def of_processes(gpus: list[Gpu], names: str, style: Style) -> list[str]:
    rows = [_row(_of_process(names, booking), gpu, style) for gpu in gpus for booking in gpu.processes]
    return [*_header(_of_process(names, Booking(0, "", 0, 0)), style), *rows]


def _of_process(names: str, booking: Booking) -> list[Field]:
    of_its_gpu = ("timestamp", "gpu_name", "gpu_bus_id", "gpu_serial", "gpu_uuid")
    known = [
        *(fields.BY_NAME[name]._replace(names=name) for name in of_its_gpu),
        Field("pid", lambda _gpu: booking.process),
        Field("process_name name", lambda _gpu: booking.program),
        Field("used_gpu_memory used_memory", lambda _gpu: fields.mebibytes(booking.size), "MiB"),
    ]
    return _chosen(names, {name: field for field in known for name in field.names.split()})


def _chosen(names: str, known: Mapping[str, Field], unsupported: tuple[str, ...] = ()) -> list[Field]:
    wanted = [name.strip() for name in names.split(",")]
    lacked = [name for name in wanted if name not in known]
    if invalid := [name for name in lacked if not name.startswith(unsupported)]:
        raise endings.Refused(f'Field "{invalid[0]}" is not a valid field to query.\n')
    if lacked:
        raise endings.Unsupported(f"the field {lacked[0]}")
    return [known[name] for name in wanted]


def _header(chosen: list[Field], style: Style) -> list[str]:
    titles = [field.names.split()[0] + (f" [{field.unit}]" if field.unit else "") for field in chosen]
    return [", ".join(titles)] if style.has_header else []


def _row(chosen: list[Field], gpu: Gpu, style: Style) -> str:
    return ", ".join(field.text(gpu, with_unit=style.has_units, lacking="[N/A]") for field in chosen)
