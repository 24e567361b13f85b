"""Compare the dtypes that the virtual MPS takes with PyTorch's own tables. See docs/measurements.md.

usage: samedevice run --card mps tools/check_mps_dtypes.py [REGEX]

REGEX chooses operators by name. It needs `numpy` and `expecttest`, and exits with 1 below 99% agreement.
"""

import platform
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch

platform.mac_ver = lambda *_: ("15.5", ("", "", ""), "arm64")  # some of the tables ask

from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.testing._internal.common_mps import mps_ops_modifier  # noqa: E402

_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
_DTYPES = [getattr(torch, name) for name in _NAMES.split()]
_LEAST_AGREEMENT = 0.99
_UNDEFINED = ["resize_", "resize_as_"]  # expected to fail for their values, which are not initialised


def _marks(op: Any, kinds: str) -> Iterator[Any]:
    """The marks by which PyTorch skips a test on MPS, or expects it to fail."""
    for mark in op.decorators:
        if getattr(mark, "device_type", "") in (None, "mps") and mark.active_if:
            names = " ".join(getattr(each, "__qualname__", "") for each in mark.decorators)
            if re.search(kinds, names):
                yield mark


def _is_list_confirmed(op: Any) -> bool:
    """Whether PyTorch's CI checks the operator's list of dtypes on a Mac."""
    return not any(
        mark.test_name in (None, "test_dtypes") and mark.cls_name in (None, "TestCommon") and not mark.dtypes
        for mark in _marks(op, "skip|expectedFailure")
    )


def _expected(op: Any, is_confirmed: bool) -> dict[torch.dtype, bool]:
    """Whether each dtype works. A list that is not confirmed is corrected by the failures that CI expects."""
    listed = op.supported_dtypes("mps")
    if is_confirmed:
        return {dtype: dtype in listed for dtype in _DTYPES}
    failing, skipped = (
        {dtype for mark in _marks(op, kind) if not mark.test_name for dtype in mark.dtypes or _DTYPES}
        for kind in ("expectedFailure", "skip")
    )
    return {dtype: dtype not in failing for dtype in _DTYPES if dtype in listed - skipped}


def _is_tested_on_macs(op: Any) -> bool:
    is_for_others = any(getattr(mark, "__name__", "").startswith("only") for mark in op.decorators)
    return not is_for_others and not op.name.startswith("jiterator") and op.name not in _UNDEFINED


def _difference(op: Any, dtype: torch.dtype, works: bool) -> str | None:
    """As in PyTorch's test, one sample must pass in a dtype that works, and one must fail in any other."""
    last_error, is_float = None, dtype.is_floating_point or dtype.is_complex
    try:
        for sample in op.sample_inputs("mps", dtype, requires_grad=op.supports_autograd and is_float):
            try:
                op(sample.input, *sample.args, **sample.kwargs)
            except Exception as error:
                last_error = error
                if not works:
                    break
            else:
                if works:
                    return None
    except Exception as error:
        last_error = error
    if works:
        return last_error and f"refused ({str(last_error).partition(chr(10))[0][:90]})"
    return None if last_error else "accepted"


def main(pattern: str = "") -> int:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    chosen = [op for op in op_db if re.search(pattern, op.full_name) and _is_tested_on_macs(op)]
    confirmed = [_is_list_confirmed(op) for op in chosen]
    agreeing = compared = 0
    for op, is_confirmed in zip(mps_ops_modifier(chosen), confirmed, strict=True):
        dtypes_by_difference: dict[str, list[str]] = {}
        expected = _expected(op, is_confirmed)
        for dtype, works in expected.items():
            if difference := _difference(op, dtype, works):
                dtypes_by_difference.setdefault(difference, []).append(str(dtype).removeprefix("torch."))
        compared += bool(expected)
        agreeing += bool(expected) and not dtypes_by_difference
        for difference, dtypes in dtypes_by_difference.items():
            doubt = "" if is_confirmed else " (not confirmed)"
            print(f"{op.full_name}{doubt}: {' '.join(dtypes)}: {difference}")
    print(f"{agreeing} of {compared} operators agree in every dtype ({agreeing / compared:.1%})")
    return 0 if agreeing >= _LEAST_AGREEMENT * compared else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
