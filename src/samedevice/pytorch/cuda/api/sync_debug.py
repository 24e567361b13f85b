"""`torch.cuda.set_sync_debug_mode`."""

import warnings

from samedevice.pytorch.engine import waits
from samedevice.pytorch.engine.natives import supply
from samedevice.pytorch.engine.waits import Wait

_MODES = _SILENT, _WARN, _RAISE = range(3)
_COMPLAINT = "called a synchronizing CUDA operation"

_mode = _SILENT


def _complain(_gpu: int, _stream: int, _position: int, kind: int) -> None:
    if kind in (Wait.FORCED, Wait.STREAM):
        if _mode == _RAISE:
            raise RuntimeError(_COMPLAINT)
        warnings.warn(_COMPLAINT, stacklevel=3 if kind == Wait.FORCED else 4)


def _set_mode(mode: int) -> None:
    global _mode
    if not isinstance(mode, int):
        raise RuntimeError("invalid argument to set_sync_debug_mode")
    if mode not in _MODES:
        raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
    _mode = mode
    (waits.listen if mode else waits.stop_listening)(_complain)


def install() -> None:
    supply(
        "only the virtual GPU knows when the host waits for it",
        _cuda_set_sync_debug_mode=_set_mode,
        _cuda_get_sync_debug_mode=lambda: _mode,
    )
