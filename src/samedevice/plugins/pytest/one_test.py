"""The other side of `separate`: a pytest that runs one test, and sends its results back."""

import json
from dataclasses import dataclass, field

import _pytest.config
import pytest

from samedevice.plugins import pytest_loading


@dataclass(eq=False)
class OneTest:
    nodeid: str
    file: str
    destination: str
    config: pytest.Config = field(init=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        self.config = session.config
        self.config.args = [self.file]
        self.config.option.pyargs = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        # xdist's groups add `@name` to a test's id.
        items[:] = [item for item in items if f"{self.nodeid}@".startswith(f"{item.nodeid}@")][:1]
        if not items and not session.testsfailed:
            self._send(None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self.config.hook.pytest_report_to_serializable(config=self.config, report=report)
        self._send({**data, "nodeid": self.nodeid})

    def _send(self, data: object) -> None:
        with open(self.destination, "a") as file:
            print(json.dumps(data, default=repr), file=file)


def main(nodeid: str, file: str, destination: str) -> int:
    pytest_loading.attach(_pytest.config)
    return pytest.main(plugins=[OneTest(nodeid, file, destination)])
