"""Functions of ours that stand for another library's compiled code, and fail as torch's operators do.

Diagnosis then sees such a call's tensors by name, and `--keep-going` can make it again.
"""

from collections.abc import Callable
from typing import Any

TRITON_KERNEL = "Triton kernel"

# Takes the error, the call's name, its function and its arguments. A 1-tuple in answer is the call's result.
FailureHandler = Callable[[Exception, str, Callable[..., Any], dict[str, Any]], tuple[Any] | None]

failure_handlers: list[FailureHandler] = []


def call(name: str, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        return function(**arguments)
    except Exception as error:
        for handler in failure_handlers:
            if result := handler(error, name, function, arguments):
                return result[0]
        raise
