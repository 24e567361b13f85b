"""`samedevice doctor`."""

import importlib
import importlib.metadata
import importlib.util
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

from samedevice.cli import Parser
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.findings import ExitStatus
from samedevice.native import build, cache
from samedevice.runner.launch import launch

_ENGINES = {"torch": "samedevice.pytorch", "tensorflow": "samedevice.tensorflow"}


class _Result(NamedTuple):
    passed: bool
    text: str


def _attempt(check: Callable[[], str]) -> _Result:
    try:
        return _Result(True, check())
    except SetupError as error:
        return _Result(False, str(error))


def _system() -> str:
    if sys.platform == "win32":
        raise SetupError("Windows is not supported: run samedevice inside WSL")
    return f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"


def _installed() -> list[str]:
    return [framework for framework in _ENGINES if importlib.util.find_spec(framework)]


def _frameworks() -> str:
    if not _installed():
        raise SetupError(
            f"neither torch nor tensorflow is installed: install one with `{sys.executable} -m pip`"
        )
    packages = importlib.metadata.packages_distributions()
    return ", ".join(
        " ".join([name, *map(importlib.metadata.version, packages.get(name, [])[:1])])
        for name in _installed()
    )


def _compiler() -> str:
    command = build.compiler()
    version = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace").stdout
    return version.partition("\n")[0] or command[0]


def _self_test(framework: str) -> str:
    """This also builds the framework's cores, if the cache lacks them."""
    engine = importlib.import_module(_ENGINES[framework])
    program = engine.SELF_TEST + getattr(engine, "BUILD_OPTIONAL_CORES", "")
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        report, setup_errors = launch(
            [sys.executable, "-c", program], Settings(gpus=2), stdout=output, stderr=output
        )
        output.seek(0)
        last_words = output.read().strip().splitlines()[-6:]
    if setup_errors:
        raise SetupError("\n".join(setup_errors))
    if report.exit_status or not report.device_ops:
        advice = f"unset CUDA_VISIBLE_DEVICES if it is set, or delete {cache.folder()} and try again"
        raise SetupError("\n".join([f"it ended with status {report.program_exit}: {advice}", *last_words]))
    return f"passed on two virtual GPUs ({report.device_ops} operators)"


def _show(subject: str, result: _Result, *, needed: bool = True) -> bool:
    verdict = "ok" if result.passed else "FAILED" if needed else "absent"
    print(f"{verdict:7}{subject:22}" + result.text.replace("\n", "\n" + " " * 29), flush=True)
    return result.passed or not needed


def main(arguments: Sequence[str]) -> int:
    description = "Check the frameworks, the compiler and the cache, build the cores, and run a self-test."
    Parser(prog="samedevice doctor", description=description).parse_args(arguments)
    checks = {"system": _system, "frameworks": _frameworks, "cache": lambda: str(cache.prepared_folder())}
    ready = all([_show(subject, _attempt(check)) for subject, check in checks.items()])  # noqa: C419 (show all)
    compiler = _attempt(_compiler)
    if ready:
        print(
            "Running the self-test. Its first run compiles the cores, which takes a minute or two.",
            file=sys.stderr,
        )
        tests = {framework: _attempt(lambda name=framework: _self_test(name)) for framework in _installed()}  # type: ignore[misc]
        ready = all([_show(f"self-test: {name}", result) for name, result in tests.items()])  # noqa: C419
    # With a filled cache, as in a container image, no compiler is needed.
    _show("compiler", compiler, needed=not ready)
    return ExitStatus.OK if ready else ExitStatus.USAGE
