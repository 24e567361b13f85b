import pytest
from support import batch
from support.project import Project


@pytest.fixture(scope="module")
def run_batch(tmp_path_factory):
    """`support.batch.run`, in a new project each time."""

    def run(programs, *flags, **options):
        return batch.run(Project(tmp_path_factory.mktemp("batch")), programs, *flags, **options)

    return run
