"""The exceptions that samedevice itself raises."""


class SetupError(Exception):
    """Wrong usage or set-up. The message says what to do about it."""


class CannotSimulate(RuntimeError):
    """The program needs something that a real GPU has and a virtual one lacks."""
