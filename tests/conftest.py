"""`unit` runs no framework on virtual GPUs, and takes seconds. `integration` does, and takes minutes.

Both mirror the source. Files in a `programs` folder run under samedevice, started by the tests beside that
folder. Those among them that are pytest suites are named `*_suite.py`.
"""

import pytest

pytest.register_assert_rewrite("support")

from support.project import Project  # noqa: E402

pytest_plugins = ["support.requirements"]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    """For one run whose outcome the tests of a file share."""
    return Project(tmp_path_factory.mktemp("project"))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Slow files first, so that quick ones are left to fill the gaps and xdist's workers end together."""
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path not in slow_files, "unit" in item.nodeid.split("/")))
