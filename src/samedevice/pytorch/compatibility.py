"""Deciding whether this torch can have virtual GPUs."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from samedevice.errors import SetupError
from samedevice.native import cache
from samedevice.pytorch import SELF_TEST, toolchain

OLDEST, NEWEST_TRIED = (2, 3), (2, 14)
_TESTING = "SAMEDEVICE_SELF_TEST"


def _dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def require_supported(*, virtual: bool) -> None:
    supported = f"install a CPU or CUDA build of torch {_dotted(OLDEST)} to {_dotted(NEWEST_TRIED)}"
    if toolchain.RELEASE < OLDEST:
        raise SetupError(f"torch {torch.__version__} is too old: {supported}")
    if not virtual:
        return
    if torch.version.hip or getattr(torch.version, "xpu", None):
        raise SetupError(f"torch {torch.__version__} is built for another kind of GPU: {supported}")
    if toolchain.RELEASE > NEWEST_TRIED and _TESTING not in os.environ:
        name = f"self-test-{cache.digest(toolchain.BUILD.encode(), SELF_TEST.encode())}.txt"
        cache.cached(name, lambda draft: _self_test(draft, supported))


def _self_test(record: Path, advice: str) -> None:
    """In another process, which may crash, and only once."""
    print(
        f"samedevice: torch {torch.__version__} is newer than any tried; testing it once...", file=sys.stderr
    )
    command = [
        sys.executable,
        "-m",
        "samedevice",
        "run",
        "--gpus",
        "2",
        "--",
        sys.executable,
        "-c",
        SELF_TEST,
    ]
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    done = subprocess.run(
        command, env={**environment, _TESTING: "1"}, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        last_words = "\n".join(done.stderr.strip().splitlines()[-6:])
        raise SetupError(
            f"torch {torch.__version__} failed the self-test: {advice}, or update samedevice\n{last_words}"
        )
    record.write_text(f"torch {toolchain.BUILD} passed\n")
