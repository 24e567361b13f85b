"""What the readers of settings, baselines and comments share."""

from collections.abc import Iterable
from pathlib import Path

from samedevice.errors import SetupError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}:{line}: this is not UTF-8; save the file as UTF-8") from None


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    """A sentence that names a wrong `name`, and the nearest valid one."""
    import difflib

    nearest = difflib.get_close_matches(name.lower(), list(map(str, valid)), n=1, cutoff=0)
    return f"unknown {kind} `{name}`" + (f"; did you mean `{nearest[0]}`?" if nearest else "")
