"""`samedevice doctor`."""

import functools
import importlib.metadata
import importlib.util
import platform
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from samedevice import frameworks
from samedevice.cli import program
from samedevice.cli.parser import Parser
from samedevice.errors import SetupError
from samedevice.model.report import ExitStatus
from samedevice.native import build, cache
from samedevice.runtime import self_test

_VERDICT_WIDTH, _SUBJECT_WIDTH = 7, 22

# Returns what it found, or raises a `SetupError` that says what to do.
_Check = Callable[[], str]


class _Result(NamedTuple):
    passed: bool
    text: str


def main(arguments: Sequence[str]) -> int:
    description = "Check the frameworks, the compiler and the cache, build the cores, and run a self-test."
    Parser(prog="samedevice doctor", description=description).parse_args(arguments)
    ready = _show_all({"system": _system, "frameworks": _frameworks, "cache": _cache})
    if ready:
        warning = "Running the self-test. Its first run compiles the cores, which takes a minute or two."
        print(warning, file=sys.stderr)
        ready = _show_all(
            {f"self-test: {name}": functools.partial(_self_test, name) for name in _installed()}
        )
    # With a filled cache, as in a container image, no compiler is needed.
    _show("compiler", _attempt(_compiler), failure="absent" if ready else "FAILED")
    return ExitStatus.OK if ready else ExitStatus.USAGE


def _show_all(checks: dict[str, _Check]) -> bool:
    """Run and show every check, and return whether all passed."""
    all_passed = True
    for subject, check in checks.items():
        result = _attempt(check)
        _show(subject, result)
        all_passed = all_passed and result.passed
    return all_passed


def _attempt(check: _Check) -> _Result:
    try:
        return _Result(True, check())
    except SetupError as error:
        return _Result(False, str(error))


def _show(subject: str, result: _Result, failure: str = "FAILED") -> None:
    verdict = "ok" if result.passed else failure
    text = result.text.replace("\n", "\n" + " " * (_VERDICT_WIDTH + _SUBJECT_WIDTH))
    print(f"{verdict:{_VERDICT_WIDTH}}{subject:{_SUBJECT_WIDTH}}{text}", flush=True)


def _system() -> str:
    program.require_supported_system()
    return f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"


def _installed() -> list[str]:
    return [name for name in frameworks.import_names() if importlib.util.find_spec(name)]


def _frameworks() -> str:
    if not _installed():
        missing = " nor ".join(frameworks.import_names())
        raise SetupError(f"neither {missing} is installed: install one with `{sys.executable} -m pip`")
    distributions = importlib.metadata.packages_distributions()
    described = []
    for name in _installed():
        versions = map(importlib.metadata.version, distributions.get(name, [])[:1])
        described.append(" ".join([name, *versions]))
    return ", ".join(described)


def _cache() -> str:
    return str(cache.prepared_folder())


def _compiler() -> str:
    command = build.compiler()
    version = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace").stdout
    return version.partition("\n")[0] or command[0]


def _self_test(name: str) -> str:
    """Run a framework's self-test, which also builds its cores if the cache lacks them."""
    framework = frameworks.load(name)
    try:
        operators = self_test.run(framework.self_test + framework.build_optional_cores)
    except self_test.SelfTestFailed as failure:
        raise SetupError(f"{failure}\nDelete {cache.folder()} and try again.") from None
    return f"passed on two virtual GPUs ({operators} operators)"
