"""Sizes in bytes, written as CUDA's allocator writes them."""

_UNITS = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


def format_size(size: float) -> str:
    for name, unit in _UNITS:
        if size > unit:
            return f"{size / unit:.2f} {name}"
    return f"{size:.0f} bytes"
