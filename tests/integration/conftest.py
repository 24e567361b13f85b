import socket

import pytest
from support import batch
from support.project import Project


@pytest.fixture(scope="module")
def run_batch(tmp_path_factory):
    """`support.batch.run`, in a new project each time."""

    def run(programs, *flags, **options):
        return batch.run(Project(tmp_path_factory.mktemp("batch")), programs, *flags, **options)

    return run


@pytest.fixture(scope="module")
def free_port():
    """A function that finds a port on which ranks can meet."""

    def find():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return find
