"""The options that say which program to run and on what, shared by `run` and `fix`."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence

from samedevice.errors import SetupError
from samedevice.session.settings import parse_gpus, parse_size


def _option_type(read: Callable[[str], object]) -> Callable[[str], object]:
    def read_option(text: str) -> object:
        try:
            return read(text)
        except SetupError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read_option


gpu_count = _option_type(parse_gpus)
memory_size = _option_type(parse_size)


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
