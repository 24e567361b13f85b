"""The ways in which `nvidia-smi` ends without an answer."""

INVALID_ARGUMENT, NOT_FOUND = 2, 6
INVALID_COMBINATION = "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.\n"


class Refused(Exception):
    """The real tool prints this text, on its standard output, and ends with this status."""

    def __init__(self, text: str, status: int = INVALID_ARGUMENT) -> None:
        super().__init__(text)
        self.status = status


class Unsupported(Exception):
    """The real tool may know this part of the command, which the text names, and we do not."""
