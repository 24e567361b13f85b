"""The `samedevice` command. Each subcommand is a module of this package, imported only when it is chosen."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import Protocol

from samedevice.cli import signals, streams
from samedevice.cli.parser import Parser
from samedevice.errors import SetupError
from samedevice.model.report import ExitStatus
from samedevice.version import __version__

_COMMANDS = {
    "run": "run a program on virtual GPUs",
    "fix": "repair a program's device bugs, and prove the repair by running it",
    "check": "find plain device bugs in source, without running it",
    "explain": "explain a code, or a saved traceback",
    "cards": "list the cards that a program can be checked for",
    "doctor": "check that this machine can run samedevice",
}


class Command(Protocol):
    """The module of a subcommand."""

    def main(self, arguments: Sequence[str]) -> int:
        """Return the exit status, or raise `SetupError`."""


def main(arguments: Sequence[str] | None = None) -> int:
    streams.make_forgiving()
    try:
        with signals.as_interruptions():
            return _run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt as interruption:
        return signals.end_by(signals.number_of(interruption))


def _run(words: list[str]) -> int:
    parser = Parser(
        prog="samedevice",
        description="Virtual GPUs for unmodified PyTorch and TensorFlow programs.",
        epilog="commands:\n" + "\n".join(f"  {name:9}{purpose}" for name, purpose in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"samedevice {__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of those below")
    try:
        command: Command = importlib.import_module(f"{__name__}.{parser.parse_args(words[:1]).command}")
        return int(command.main(words[1:]))
    except SetupError as error:
        print(f"samedevice: {error}", file=sys.stderr)
        return ExitStatus.USAGE
