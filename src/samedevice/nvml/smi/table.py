"""The table that `nvidia-smi` prints if it is asked nothing else."""

import time

from samedevice.nvml import machine
from samedevice.nvml.bookings import Booking
from samedevice.nvml.machine import Gpu
from samedevice.nvml.smi.fields import mebibytes

_WIDTH = 89
_BORDER = f"+{'-' * _WIDTH}+"
_COLUMNS = (41, 24, 22)
_DIVIDER = "+{}+".format("+".join("-" * width for width in _COLUMNS))

_GPU_TITLES = (
    "| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |",
    "| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |",
    "|                                         |                        |               MIG M. |",
    "|{}|".format("+".join("=" * width for width in _COLUMNS)),
)
_PROCESS_TITLES = (
    "| Processes:                                                                              |",
    "|  GPU   GI   CI              PID   Type   Process name                        GPU Memory |",
    "|        ID   ID                                                               Usage      |",
    f"|{'=' * _WIDTH}|",
)


def lines(gpus: list[Gpu]) -> list[str]:
    driver, cuda = machine.DRIVER_VERSION, "{}.{}".format(*machine.CUDA_VERSION)
    processes = [_process_row(booking) for gpu in gpus for booking in gpu.processes]
    return [
        f"{time.ctime():<31}",
        _BORDER,
        f"| NVIDIA-SMI {driver:<22} Driver Version: {driver:<14} CUDA Version: {cuda:<8} |",
        _DIVIDER,
        *_GPU_TITLES,
        *(row for gpu in gpus for row in _gpu_rows(gpu)),
        "",
        _BORDER,
        *_PROCESS_TITLES,
        *(processes or [f"|{'  No running processes found':<{_WIDTH}}|"]),
        _BORDER,
    ]


def _gpu_rows(gpu: Gpu) -> list[str]:
    power = f"{gpu.power_draw:.0f}W / {gpu.card.watts:4}W"
    memory = f"{mebibytes(gpu.used):7}MiB / {mebibytes(gpu.card.memory):6}MiB"
    return [
        f"| {gpu.index:3}  {gpu.card.name:<30.30} On  |   {gpu.bus_id} Off | {0:20} |",
        f"| N/A {machine.TEMPERATURE:4}C    P0 {power:>23} | {memory} | {0:6}% {'Default':>12} |",
        f"| {'':39} | {'':22} | {'N/A':>20} |",
        _DIVIDER,
    ]


def _process_row(booking: Booking) -> str:
    name = booking.program if len(booking.program) <= 36 else f"...{booking.program[-33:]}"
    size = mebibytes(booking.size)
    return f"| {booking.gpu:4}   N/A  N/A {booking.process:15}      C   {name:<36} {size:6}MiB |"
