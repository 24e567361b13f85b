"""Reading the value of an option, as a user wrote it. Each reader raises `SetupError` for a wrong one."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samedevice.config.reading import unknown
from samedevice.config.settings import REAL_GPUS
from samedevice.errors import SetupError
from samedevice.model.cards import MAX_GPUS

if TYPE_CHECKING:  # every pytest session imports this module, so the readers import these when called
    import pathspec

    from samedevice.model.codes import Code

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise SetupError(f"expected true or false, not {value!r}")
    return value


def gpu_count(value: object) -> int | str:
    """A number of GPUs, or `real`."""
    if value == REAL_GPUS:
        return REAL_GPUS
    if not re.fullmatch(r"[0-9]{1,2}", str(value)) or not 1 <= int(str(value)) <= MAX_GPUS:
        raise SetupError(f"expected a number of GPUs from 1 to {MAX_GPUS}, or `real`, not {value!r}")
    return int(str(value))


def size(value: object) -> int:
    """The bytes in a size such as `8GiB`."""
    found = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?([kmgt]i?)?b?", str(value).strip().lower())
    count = int(float(found[1]) * _UNITS[found[2] or ""]) if found else 0
    if not 0 < count < 2**62:
        raise SetupError(f"expected a size such as 8GiB or 500MB, not {value!r}")
    return count


def run_count(value: object) -> int:
    if not str(value).isdecimal() or int(str(value)) < 2:
        raise SetupError(f"expected a number of runs, 2 or more, not {value!r}")
    return int(str(value))


def path(value: object) -> Path:
    return Path(_text(value))


def codes(value: object) -> "list[Code]":
    """One code, or a list of them."""
    from samedevice.model.codes import Code, lookup

    names = _texts(value)
    for name in names:
        if lookup(name) is None:
            raise SetupError(unknown("code", name, Code))
    return [Code(name) for name in names]


def package_names(value: object) -> list[str]:
    """Names as `import` takes them, in a list or between commas."""
    names = [name.strip() for text in _texts(value) for name in text.split(",")]
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise SetupError(f"expected a package's name, as it is imported, not {name!r}")
    return names


def supplied_libraries(value: object) -> list[str]:
    """Names as pip takes them, each perhaps with `==` and a release, in a list or between commas."""
    from samedevice.model import libraries

    known = [library.name for library in libraries.SUPPLIED]
    requirements = []
    for text in ",".join(_texts(value)).split(","):
        written, pin, release = (word.strip() for word in text.partition("=="))
        if (name := written.lower().replace("_", "-")) not in known:
            raise SetupError(unknown("library", written, known))
        if pin and not re.fullmatch(libraries.RELEASE, release):
            raise SetupError(f"expected a release such as 2.6.3, not {release!r}")
        requirements.append(name + pin + release)
    return requirements


def card_names(value: object) -> list[str]:
    """Names in a list or between commas. Only the project's settings can tell which are known."""
    return [_text(name).strip() for text in _texts(value or "") for name in text.strip(", ").split(",")]


def card_descriptions(value: object) -> dict[str, dict[str, Any]]:
    """A table that has a table for each card."""
    from samedevice.config import card_choice

    if not isinstance(value, dict) or not all(isinstance(table, dict) for table in value.values()):
        raise SetupError("expected a table for each card, headed [tool.samedevice.cards.NAME]")
    readers: dict[str, Callable[[object], object]] = {
        "capability": _capability,
        "memory": size,
        "multiprocessors": _multiprocessors,
        "architectures": _architectures,
    }
    descriptions = {}
    for label, table in value.items():
        try:
            descriptions[label] = {key: readers.get(key, _name)(given) for key, given in table.items()}
            card_choice.described(label, descriptions[label])
        except SetupError as error:
            raise SetupError(f"{label!r}: {error}") from None
    return descriptions


def _capability(value: object) -> list[int]:
    if not (found := re.fullmatch(r"([1-9][0-9]?)\.([0-9])", str(value))):
        raise SetupError(f'expected a compute capability such as "7.5", not {value!r}')
    return [int(found[1]), int(found[2])]


def _architectures(value: object) -> str:
    names = " ".join(_texts(value)).split()
    if not names or not all(re.fullmatch(r"(sm|compute)_[0-9]{2,3}[af]?", name) for name in names):
        raise SetupError(f'expected a list such as ["sm_70", "sm_80", "compute_90"], not {value!r}')
    return " ".join(names)


def _multiprocessors(value: object) -> int:
    if type(value) is not int or not 1 <= value <= 10_000:
        raise SetupError(f"expected a number of multiprocessors from 1 to 10000, not {value!r}")
    return value


def _name(value: object) -> str:
    if not (name := _text(value)).isprintable() or len(name) > 60:
        raise SetupError(f"expected a name of up to 60 printable characters, not {value!r}")
    return name


def patterns(value: object) -> "pathspec.GitIgnoreSpec":
    """One pattern as in .gitignore, or a list of them."""
    import pathspec

    try:
        return pathspec.GitIgnoreSpec.from_lines(_texts(value))
    except (ValueError, re.error) as error:
        raise SetupError(f"expected patterns as in .gitignore: {error}") from None


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise SetupError(f"expected a name in quotes, not {value!r}")
    return value


def _texts(value: object) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list) else [value])]
