"""What the figures in a logged out-of-memory error tell."""

import re

from samedevice.model.findings import Finding, note

_SIZE = r"(\d{1,9}(?:\.\d+)? (?:bytes|[KMG]iB))"
_BYTES_IN = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

# Each has the wording since torch 2.1, with its misspelling, and then the one before.
_REQUESTED = f"Tried to allocate {_SIZE}"
_CAPACITY = f"total capaci?ty of {_SIZE}|{_SIZE} total capacity"
_FREE = f"of which {_SIZE} is free|{_SIZE} free"
_ALLOCATED = f"{_SIZE} is allocated by PyTorch|{_SIZE} already allocated"
_CACHED = f"{_SIZE} is reserved by PyTorch but unallocated|{_SIZE} cached"
_RESERVED = f"{_SIZE} reserved in total"

_LARGE_SHARE = 0.2  # of the GPU


def capacity_in(message: str) -> str | None:
    """The size of the GPU that was full, as the message writes it."""
    return _figure(_CAPACITY, message)


def describe(finding: Finding) -> None:
    """Put the figures into the finding, with what they suggest."""
    message = finding.error.message if finding.error else ""
    requested, capacity = _figure(_REQUESTED, message), capacity_in(message)
    if not (requested and capacity):
        return
    allocated = _figure(_ALLOCATED, message)
    held = f", of which tensors held {allocated}" if allocated else ""
    finding.message = f"{requested} more did not fit on a GPU of {capacity}{held}"
    finding.remarks += map(note, _suspicions(message))


def _suspicions(message: str) -> list[str]:
    requested, capacity, free, allocated, cached, reserved = (
        _bytes(_figure(pattern, message))
        for pattern in (_REQUESTED, _CAPACITY, _FREE, _ALLOCATED, _CACHED, _RESERVED)
    )
    cached = cached or max(reserved - allocated, 0)
    found = []
    if requested > capacity:
        found.append("this one tensor is larger than the GPU, so look for a wrong shape or a broadcast")
    elif requested < cached and cached > _LARGE_SHARE * capacity:
        found.append(
            "the cache had the room, but in pieces: try `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`"
        )
    if _figure(_ALLOCATED, message) and capacity - free - allocated - cached > _LARGE_SHARE * capacity:
        found.append("much of the GPU was not PyTorch's, so look for another process with `nvidia-smi`")
    return found


def _figure(pattern: str, message: str) -> str | None:
    found = re.search(pattern, message)
    return found[found.lastindex or 0] if found else None


def _bytes(figure: str | None) -> float:
    number, _, unit = (figure or "0 bytes").partition(" ")
    return float(number) * _BYTES_IN[unit]
