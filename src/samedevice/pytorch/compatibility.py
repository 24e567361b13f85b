"""Deciding whether this torch can have virtual GPUs."""

import os
import sys
from pathlib import Path

import torch

from samedevice import variables
from samedevice.errors import SetupError
from samedevice.native import cache
from samedevice.pytorch import toolchain

OLDEST, NEWEST_TRIED = (2, 3), (2, 14)

_ADVICE = "install a CPU or CUDA build of torch {}.{} to {}.{}".format(*OLDEST, *NEWEST_TRIED)


def require_supported(self_test_program: str, *, virtual: bool) -> None:
    """Raise a `SetupError` for a torch that will not work. One newer than we know must pass a test."""
    if toolchain.RELEASE < OLDEST:
        raise SetupError(f"torch {torch.__version__} is too old: {_ADVICE}")
    if not virtual:
        return
    if torch.version.hip or getattr(torch.version, "xpu", None):
        raise SetupError(f"torch {torch.__version__} is built for another kind of GPU: {_ADVICE}")
    if toolchain.RELEASE > NEWEST_TRIED and variables.SELF_TEST not in os.environ:
        name = f"self-test-{cache.digest(toolchain.BUILD.encode(), self_test_program.encode())}.txt"
        cache.cached(name, lambda record: _pass_self_test(self_test_program, record))


def _pass_self_test(program: str, record: Path) -> None:
    """Run the self-test, and write `record` if it passes, so that it need not run again."""
    from samedevice.runtime import self_test

    torch_name = f"torch {torch.__version__}"
    print(f"samedevice: {torch_name} is newer than any tried; testing it once...", file=sys.stderr)
    try:
        self_test.run(program)
    except SetupError as failure:
        message = f"{torch_name} failed the self-test: {_ADVICE}, or update samedevice\n{failure}"
        raise SetupError(message) from None
    record.write_text(f"torch {toolchain.BUILD} passed\n")
