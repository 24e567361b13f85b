"""Running each `check_*` function of a program on every rank, since starting ranks is slow."""

import json
import os
import sys
import traceback
from pathlib import Path

import torch


def run_checks(namespace):
    """Stops at the first failure, after which the ranks would be out of step."""
    outcomes = {}
    try:
        for name, check in list(namespace.items()):
            if name.startswith("check_") and (name in sys.argv or len(sys.argv) == 1):
                try:
                    check()
                except Exception:
                    outcomes[name] = traceback.format_exc()
                    raise
                outcomes[name] = "passed"
    finally:
        Path(f"outcomes-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(outcomes))


def gpu(values, dtype=torch.float32):
    return torch.tensor(values, device="cuda").to(dtype)


def same(tensor, values):
    assert tensor.device == torch.device("cuda", torch.cuda.current_device())
    assert tensor.tolist() == values, tensor


def refused(kind, words, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"not refused: {words}")
