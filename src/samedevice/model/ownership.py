"""Whose file is this: the user's, a library's, or ours?"""

import contextlib
import contextvars
import functools
import os
import re
from collections.abc import Iterable, Iterator

_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep

_PACKAGES_FOLDER = re.compile(r"^(?:.*[/\\])?(?:site|dist)-packages[/\\]")
# Code that Python or a library wrote. Other labels, such as `<string>` and `<stdin>`, are the user's.
_GENERATED = re.compile(
    r"^<(frozen |eval_with_key|ast>|__array_function__|decorator-gen)|__autograph_generated_"
)
# The standard library and installed scripts, in the layouts of Unix and of Windows.
_LOOKS_INSTALLED = re.compile(
    r"(^|/)(lib(64)?/python\d[\d.]*t?/|Lib/|runpy\.py$|bin/[^/.]+$|Scripts/[^/]+(\.exe/|-script\.py$))"
)


_adopted: list[str] = []  # the starts of their files' installed names
_libraries_are_examined = contextvars.ContextVar("libraries_are_examined", default=False)


def adopt(packages: Iterable[str]) -> None:
    """Count these as the user's own even where they are installed, as the project under test may be."""
    for package in packages:
        path = package.replace(".", os.sep)
        _adopted.extend([path + os.sep, f"{path}.py"])
    is_users.cache_clear()
    library_of.cache_clear()


@functools.cache
def is_ours(filename: str) -> bool:
    return os.path.realpath(filename).startswith(_OUR_FOLDER)


@functools.cache
def is_users(filename: str) -> bool:
    """Whether a file of this machine is the user's own.

    It is not if it belongs to the standard library, to an installed package or its scripts, or to us.
    """
    if _GENERATED.search(filename):
        return False
    if filename.startswith("<"):
        return True
    path = os.path.realpath(filename)
    if name := installed_name(path):
        return name.startswith(tuple(_adopted))
    return not path.startswith((_OUR_FOLDER, *_python_folders()))


@functools.cache
def library_of(filename: str) -> str | None:
    """The installed package that a file is part of, unless that is PyTorch itself, the user's or ours."""
    name = None if is_users(filename) or is_ours(filename) else installed_name(os.path.realpath(filename))
    package = name.partition(os.sep)[0].removesuffix(".py") if name else None
    return None if package == "torch" else package


@contextlib.contextmanager
def as_maintainer() -> Iterator[None]:
    """Within this, `may_be_at_fault` takes the libraries' files as their maintainers would: for their own."""
    token = _libraries_are_examined.set(True)
    try:
        yield
    finally:
        _libraries_are_examined.reset(token)


def may_be_at_fault(filename: str) -> bool:
    """Whether a cause is looked for in this file."""
    return is_users(filename) or (_libraries_are_examined.get() and library_of(filename) is not None)


def is_users_in_log(filename: str) -> bool:
    """`is_users` for a file on someone else's machine, of which only the name is known."""
    path = filename.replace("\\", "/")
    return not (_GENERATED.search(path) or installed_name(path) or _LOOKS_INSTALLED.search(path))


def installed_name(filename: str) -> str | None:
    """The path of an installed package's file from `site-packages`, which is the same on every machine."""
    found = _PACKAGES_FOLDER.match(filename)
    return filename[found.end() :] if found else None


@functools.cache
def _python_folders() -> tuple[str, ...]:
    import sysconfig  # slow to import, and `check` and `explain` do without it

    return tuple(os.path.realpath(sysconfig.get_path(name)) + os.sep for name in ("stdlib", "scripts"))
