"""pytest's entry point. Without `--samedevice` it imports no framework and changes nothing."""

import pytest

from samedevice.config import options
from samedevice.runtime.membership import membership

_STARTED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("samedevice", "virtual GPUs").addoption
    add("--samedevice", action="store_true", default=None, help="run the tests on virtual GPUs")
    for option in options.offered_by(options.Surface.PYTEST):
        flag = f"--samedevice-{option.name}"
        if option.is_switch:
            add(flag, action="store_true", default=None, help=option.help)
        else:
            add(
                flag,
                action="append" if option.repeatable else "store",
                metavar=option.metavar,
                help=option.help,
            )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "samedevice(gpus=N): with --samedevice, give the test N GPUs or more")
    config.addinivalue_line("markers", "no_samedevice: with --samedevice, run the test without virtual GPUs")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start_if_wanted(early_config)


def pytest_collection_finish(session: pytest.Session) -> None:
    _start_if_wanted(session.config)  # a conftest or a test module may have called `samedevice.enable()`


def _start_if_wanted(config: pytest.Config) -> None:
    given = vars(config.known_args_namespace)
    asked = any(value is not None for name, value in given.items() if name.startswith("samedevice"))
    if (asked or membership.joined) and not config.stash.get(_STARTED, False):
        from samedevice.plugins.pytest import session

        config.stash[_STARTED] = True
        session.start(config)
