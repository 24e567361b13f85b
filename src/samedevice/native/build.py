"""Compiling a core."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from samedevice import variables
from samedevice.errors import SetupError
from samedevice.native import cache

_SHOWN_ERROR_LINES = 12
_SECONDS_BETWEEN_LINES = 10  # of progress, in a log
# The frameworks' own kernels do nearly all the work, so -O2 would only lengthen the first run.
_OPTIMISATION = ["-O1", "-finline-small-functions", "-ftree-vectorize", "-DNDEBUG", "-pipe"]

_waiting_work: list[Callable[[], object]] = []


@dataclass(frozen=True)
class Core:
    name: str  # part of a file name
    title: str  # for people: "the virtual GPU for torch 2.13.0"
    folder: Path  # its .cpp files are compiled as one unit, since the frameworks' headers are slow to parse
    framework_build: str  # differs whenever the framework's binary interface may
    flags: Sequence[str]  # for the compiler and the linker; left out of the cache's key, as they hold paths


def library_for(core: Core) -> Path:
    """The core's shared library, compiled now if the cache lacks it or has a damaged one."""
    flags = [*_extra_flags(), *(flag for flag in core.flags if os.sep not in flag)]
    setting = repr([core.framework_build, sysconfig.get_config_var("SOABI"), flags]).encode()
    sources = sorted([*core.folder.glob("*.cpp"), *core.folder.glob("*.h")])
    digest = cache.digest(setting, *(source.name.encode() + source.read_bytes() for source in sources))
    return cache.cached(f"{core.name}-{digest}.so", lambda draft: _compile(core, draft))


@contextlib.contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """If a core has to be compiled in this block, do `work` while the compiler runs. Otherwise do nothing."""
    _waiting_work.append(work)
    try:
        yield
    finally:
        _waiting_work.clear()


def compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(chosen[0]):
            raise SetupError(
                f"CXX names {chosen[0]}, which was not found: set it to a C++ compiler, or unset it"
            )
        return chosen
    if found := next(filter(None, map(shutil.which, ("c++", "g++", "clang++"))), None):
        return [found]
    raise SetupError(
        f"no C++ compiler was found: install one (for example `{_install_command()}`), or set CXX"
    )


def _install_command() -> str:
    if sys.platform == "darwin":
        return "xcode-select --install"
    return "dnf install gcc-c++ python3-devel" if shutil.which("dnf") else "apt install g++ python3-dev"


def _extra_flags() -> list[str]:
    return shlex.split(os.environ.get(variables.COMPILER_FLAGS, ""))


def _compile(core: Core, draft: Path) -> None:
    unit, log = draft.with_name("core.cpp"), draft.with_name("log.txt")
    unit.write_text("".join(f'#include "{source.name}"\n' for source in sorted(core.folder.glob("*.cpp"))))
    # Python's symbols come from the interpreter that loads the library.
    platform_flags = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    command = [*compiler(), "-shared", "-fPIC", *_OPTIMISATION, "-w", *platform_flags, f"-I{core.folder}"]
    command += [str(unit), "-o", str(draft), *core.flags, *_extra_flags()]
    with open(log, "wb") as output:
        build = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            _show_progress(core.title, build)
        finally:
            build.kill()
    if build.returncode:
        raise SetupError(_describe_failure(core, command[0], log.read_text(errors="replace")))


def _show_progress(title: str, build: "subprocess.Popen[bytes]") -> None:
    start, message = time.monotonic(), f"samedevice: compiling {title}, on this first use only"
    is_terminal = sys.stderr.isatty()
    print(f"{message}...", file=sys.stderr, flush=True)
    while _waiting_work:
        _waiting_work.pop()()
    shown = 0
    while build.poll() is None:
        time.sleep(0.05)
        seconds = int(time.monotonic() - start)
        if seconds >= shown + (1 if is_terminal else _SECONDS_BETWEEN_LINES):
            shown, line = seconds, f"samedevice: still compiling, after {seconds} s"
            print(line, end="\r" if is_terminal else "\n", file=sys.stderr, flush=True)
    if is_terminal and shown:
        print("\x1b[K", end="", file=sys.stderr, flush=True)  # erases the count


def _describe_failure(core: Core, program: str, log: str) -> str:
    if "Python.h" in log and ("No such file" in log or "not found" in log):
        return f"Python's C headers are missing: install them (for example `{_install_command()}`)"
    lines = [line for line in log.splitlines() if "error" in line] or log.splitlines()
    advice = (
        f"It needs g++ 11 or clang++ 14, or newer (install one with `{_install_command()}`, or set CXX), "
        "and a framework version that samedevice supports."
    )
    return "\n".join([f"{program} could not compile {core.title}. {advice}", *lines[:_SHOWN_ERROR_LINES]])
