"""Settings that only make a GPU faster or easier to debug. They are remembered, and have no other effect."""

import os
from collections.abc import Callable
from typing import Any

import torch

from samedevice.pytorch import gpu
from samedevice.pytorch.cuda.api.callers import called_natives
from samedevice.pytorch.engine.natives import nothing, supply, switch
from samedevice.runtime import limits

_REASON = "the setting means nothing to a virtual GPU"

# The native that reads each, the native that sets it, and its default.
_SETTINGS = (
    ("_cuda_tunableop_get_max_tuning_duration", "_cuda_tunableop_set_max_tuning_duration", 30),
    ("_cuda_tunableop_get_max_tuning_iterations", "_cuda_tunableop_set_max_tuning_iterations", 100),
    (
        "_cuda_tunableop_get_cublaslt_requested_algo_count",
        "_cuda_tunableop_set_cublaslt_requested_algo_count",
        8,
    ),
    ("_cuda_getCublasWorkspaceSize", "_cuda_setCublasWorkspaceSize", 32 * 2**20),
    ("_cuda_getCublasLtWorkspaceSize", "_cuda_setCublasLtWorkspaceSize", 2**20),
    ("_cuda_getMemoryMetadata", "_cuda_setMemoryMetadata", ""),
)


class _Flag:
    """One of TunableOp's switches. Its environment variable wins over the program's call."""

    def __init__(self, variable: str, default: bool) -> None:
        self._variable, self._value = f"PYTORCH_TUNABLEOP_{variable}", default

    def get(self) -> bool:
        return {"0": False, "1": True}.get(os.environ.get(self._variable, ""), self._value)

    def set(self, value: bool) -> None:
        self._value = value


class _TunableOp:
    """What `torch.cuda.tunable` keeps. Nothing is tuned, and no file is written."""

    def __init__(self) -> None:
        self.enabled, self.tuning = _Flag("ENABLED", False), _Flag("TUNING", True)
        self.recording = _Flag("RECORD_UNTUNED", False)
        self.filename = ""
        self.buffer_size = -1

    def set_filename(self, filename: str, insert_device_ordinal: bool = False) -> None:
        if filename and insert_device_ordinal:
            stem, ending = os.path.splitext(filename)
            pattern = filename if "%d" in filename else f"{stem}%d{ending}"
            filename = pattern.replace("%d", str(torch.cuda.current_device()), 1)
        self.filename = filename

    def set_buffer_size(self, mebibytes: int) -> None:
        self.buffer_size = mebibytes * 2**20

    def get_buffer_size(self) -> int:
        return gpu.card().l2_cache if self.buffer_size < 0 else self.buffer_size

    def results(self) -> tuple[()]:
        if self.enabled.get():
            raise limits.cannot_simulate("the results of tuning kernels (torch.cuda.tunable.get_results)")
        return ()


def install() -> None:
    for getter, setter, default in _SETTINGS:
        if getter in called_natives():
            switch(getter, setter, default)
    tunable = _TunableOp()
    natives: dict[str, Callable[..., Any]] = {
        "_cuda_tunableop_enable": tunable.enabled.set,
        "_cuda_tunableop_is_enabled": tunable.enabled.get,
        "_cuda_tunableop_tuning_enable": tunable.tuning.set,
        "_cuda_tunableop_tuning_is_enabled": tunable.tuning.get,
        "_cuda_record_untuned_enable": tunable.recording.set,
        "_cuda_record_untuned_is_enabled": tunable.recording.get,
        "_cuda_tunableop_set_filename": tunable.set_filename,
        "_cuda_tunableop_get_filename": lambda: tunable.filename,
        "_cuda_tunableop_set_rotating_buffer_size": tunable.set_buffer_size,
        "_cuda_tunableop_get_rotating_buffer_size": tunable.get_buffer_size,
        "_cuda_tunableop_get_results": tunable.results,
        "_cuda_tunableop_read_file": os.path.isfile,
        "_cuda_tunableop_write_file_on_exit": nothing,
        "_cuda_tunableop_set_numerical_check_tolerances": nothing,
        "_cuda_memoryMetadataSupported": lambda: True,
        "_cuda_annotateMemory": nothing,
    }
    supply(_REASON, **{name: native for name, native in natives.items() if name in called_natives()})
