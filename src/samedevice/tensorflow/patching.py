"""Watching TensorFlow's own functions without changing what they do."""

import functools
from collections.abc import Callable
from typing import Any


def after(owner: object, name: str, observe: Callable[..., object]) -> None:
    """Whenever `owner.name` has returned, call `observe` with its result and then its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        observe(result, *args, **kwargs)
        return result

    setattr(owner, name, observed)
