"""The parser of every command."""

import argparse
import functools
from typing import NoReturn

from samedevice.config import options
from samedevice.config.options import Option, Surface
from samedevice.errors import SetupError


class Parser(argparse.ArgumentParser):
    """Reports wrong usage in one line."""

    def error(self, message: str) -> NoReturn:
        raise SetupError(f"{message} (see `{self.prog} --help`)")

    def add_options(self, surface: Surface) -> None:
        """Add the options that the table gives to a command."""
        for option in options.offered_by(surface):
            flag = f"--{option.name}"
            if not option.is_switch:
                self.add_argument(
                    flag,
                    type=functools.partial(_read, option),
                    action="append" if option.repeatable else "store",
                    default=[] if option.repeatable else option.default,
                    metavar=option.metavar,
                    help=option.help,
                )
            elif Surface.PYPROJECT in option.surfaces:  # `--no-NAME` overrides the setting
                self.add_argument(flag, action=argparse.BooleanOptionalAction, help=option.help)
            else:
                self.add_argument(flag, action="store_true", help=option.help)


def _read(option: Option, text: str) -> object:
    try:
        return option.read(text)
    except SetupError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
