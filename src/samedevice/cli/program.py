"""The options that say which program to run and on what, shared by `run` and `fix`."""

import argparse
import os
import re
import sys
from collections.abc import Sequence

from samedevice.errors import SetupError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def gpu_count(text: str) -> int | str:
    if text != "real" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of GPUs or `real`, not {text!r}")
    return text if text == "real" else int(text)


def memory_size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]i?)?b?", text.strip().lower())
    size = int(float(found[1]) * _UNITS[found[2] or ""]) if found else 0
    if not 0 < size < 2**62:
        raise argparse.ArgumentTypeError(f"expected a size such as 8GiB or 500MB, not {text!r}")
    return size


def parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return our options, which end at the script's name, `-m` or `--`, and the command to run."""
    takes_value = {flag for action in parser._actions if action.nargs != 0 for flag in action.option_strings}
    end = 0
    while end < len(words) and words[end].startswith("-") and not re.match(r"-m|--?$", words[end]):
        end += 2 if words[end] in takes_value else 1
    options, program = parser.parse_args(words[:end]), list(words[end:])
    if program in ([], ["--"], ["-m"]):
        parser.error("name a script, `-m module` or `-- command` to run")
    if sys.platform == "win32":
        raise SetupError("Windows is not supported: run samedevice inside WSL")
    if program[0] == "--":
        return options, program[1:]
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        raise SetupError(f"no such script: {program[0]} (use `-m` for a module, or `--` for a command)")
    return options, [sys.executable, *program]
