"""Writing users' files."""

import os
import shutil
from pathlib import Path


def replace_atomically(path: Path, content: bytes) -> None:
    """Write `path` whole or not at all, keeping its mode and any link that leads to it."""
    target = path.resolve()
    scratch = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(scratch, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
