"""How the releases of Triton differ."""

import inspect
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

OLDEST = "3.4 or newer"


def _release(triton: ModuleType) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", triton.__version__)[:2]))


def is_supported(triton: ModuleType) -> bool:
    return _release(triton) >= (3, 4)


def pointer_refusal(triton: ModuleType, position: int) -> str:
    where = f" (at {position})" if _release(triton) < (3, 7) else ""
    return f"Pointer argument{where} cannot be accessed from Triton (cpu tensor?)"


def call_with_known(function: Callable[..., Any], **offered: Any) -> Any:
    """Call one of Triton's private functions with those of these arguments that this release has."""
    known = inspect.signature(function).parameters
    return function(**{name: value for name, value in offered.items() if name in known})
