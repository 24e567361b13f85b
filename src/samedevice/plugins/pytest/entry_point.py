"""pytest's entry point. Without `--samedevice` it imports no framework and changes nothing."""

import sys

import pytest

_STARTED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("samedevice", "virtual GPUs").addoption
    switch = {"action": "store_true", "default": None}
    add("--samedevice", help="run the tests on virtual GPUs", **switch)
    add("--samedevice-gpus", metavar="N", help="1 to 16, or `real` (default: 1)")
    add("--samedevice-keep-going", help="carry on after a finding, and fail the test at its end", **switch)
    add("--samedevice-memory", metavar="SIZE", help="each GPU's memory, such as 8GiB")
    add("--samedevice-coverage", help="list the lines that never met a GPU tensor", **switch)
    add("--samedevice-profile", help="show copies, waits and peak memory by line", **switch)
    add(
        "--samedevice-report",
        metavar="FILE",
        action="append",
        help="write a report; its ending is its format",
    )
    add("--samedevice-baseline", metavar="FILE", help="known findings (default: samedevice-baseline.json)")
    add("--samedevice-update-baseline", help="accept what is found, by adding it to the baseline", **switch)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start_if_wanted(early_config)


def pytest_collection_finish(session: pytest.Session) -> None:
    _start_if_wanted(session.config)  # a conftest or a test module may have called `samedevice.enable()`


def _start_if_wanted(config: pytest.Config) -> None:
    options = vars(config.known_args_namespace)
    asked = any(value is not None for name, value in options.items() if name.startswith("samedevice"))
    in_a_run = getattr(sys.modules.get("samedevice.plugins.startup"), "settings", None)
    if (asked or in_a_run) and not config.stash.get(_STARTED, False):
        from samedevice.plugins.pytest import session

        config.stash[_STARTED] = True
        session.start(config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "samedevice(gpus=N): with --samedevice, give the test N GPUs or more")
    config.addinivalue_line("markers", "no_samedevice: with --samedevice, run the test without virtual GPUs")
