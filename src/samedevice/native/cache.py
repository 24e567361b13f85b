"""The folder that holds built cores and derived tables."""

import contextlib
import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from samedevice import variables
from samedevice.errors import SetupError

_PREBUILT = Path(__file__).with_name("prebuilt")  # a platform wheel has it: see tools/wheel
_ADVICE = f"set {variables.CACHE} to a folder that only you can write"


def folder() -> Path:
    return Path(os.environ.get(variables.CACHE) or platformdirs.user_cache_dir("samedevice")).absolute()


def prepared_folder() -> Path:
    path = folder()
    with _explaining_failure():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        _require_private(path)
    return path


def digest(*parts: bytes) -> str:
    """A short hash for a file's name, so that the name changes with anything that the file depends on."""
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """The cache's file `name`. If it is missing or damaged, one process calls `make` with a path to write to.

    A file appears whole or not at all, and a cache that has it may be read-only. One that came with the
    package is taken first.
    """
    if _is_intact(_PREBUILT / name):
        return _PREBUILT / name
    target = prepared_folder() / name
    if _is_intact(target):
        return target
    try:
        with _explaining_failure():
            _fill(target, make)
    except SetupError as error:
        if not os.path.exists(target):
            raise
        raise SetupError(f"{target} does not match its checksum, and cannot be rebuilt: {error}") from None
    return target


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode() + b"\n"


def _is_intact(path: Path) -> bool:
    """Whether a file is as it was written. Loading a core that is not can kill the process by a signal."""
    try:
        return _checksum(path) == _checksum_file(path).read_bytes()
    except OSError:  # one of the two is missing or unreadable
        return False


@contextlib.contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot write the cache {folder()}: {error.strerror}; {_ADVICE}") from None


def _fill(target: Path, make: Callable[[Path], None]) -> None:
    import filelock  # slow to import, and needed on a first run only

    with filelock.FileLock(f"{target}.lock"):
        if _is_intact(target):
            return
        if os.path.exists(target):
            print(f"samedevice: {target} does not match its checksum", file=sys.stderr, flush=True)
        for abandoned in target.parent.glob(f"{target.name}.draft-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f"{target.name}.draft-") as scratch:
            draft = Path(scratch, target.name)
            make(draft)
            _checksum_file(draft).write_bytes(_checksum(draft))
            # A process that looks between these two steps sees a mismatch, and so waits for the lock.
            _publish(_checksum_file(draft), _checksum_file(target))
            _publish(draft, target)


def _publish(draft: Path, target: Path) -> None:
    """Put a file in place in one step. A process that has loaded the old one keeps that."""
    with open(draft, "rb") as file:
        os.fsync(file.fileno())
    draft.chmod(0o644)
    draft.replace(target)


def _require_private(path: Path) -> None:
    """Refuse a folder that others can write, since what the cache holds is loaded as code."""
    facts = path.stat()
    other_group_writes = facts.st_mode & stat.S_IWGRP and facts.st_gid != os.getegid()
    if facts.st_mode & stat.S_IWOTH or other_group_writes or facts.st_uid not in (os.geteuid(), 0):
        raise SetupError(f"other users can write the cache {path}; {_ADVICE}")
