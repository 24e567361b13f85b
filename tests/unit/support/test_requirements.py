import pytest
from support import REPOSITORY

SUITE = """
    import pytest
    from support.requirements import needs

    @needs("json")
    def test_present():
        assert True

    @needs("a_package_that_is_absent")
    def test_absent():
        assert False

    def test_skips_itself():
        pytest.skip("no reason")

    @pytest.mark.real_gpu
    def test_hardware():
        assert False

    @pytest.mark.xfail
    def test_known_fault():
        assert False
"""


@pytest.mark.parametrize(
    ("forbid", "summary"),
    [
        ("", "1 passed, 4 skipped, 1 xfailed in"),
        ("1", "1 failed, 1 passed, 1 skipped, 1 xfailed, 2 errors in"),
    ],
    ids=["locally", "in CI"],
)
def test_only_hardware_excuses_a_skip_in_ci(project, forbid, summary):
    project.write("test_suite.py", SUITE)
    project.write("test_whole_file.py", "import pytest; pytest.importorskip('a_package_that_is_absent')")
    project.write("torch.py", "class version: cuda = None")
    environment = {
        "FORBID_SKIPS": forbid,
        "PYTHONPATH": str(REPOSITORY / "tests"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    options = ["-q", "-p", "support.requirements", "--continue-on-collection-errors"]
    outcome = project.python("-m", "pytest", *options, env=environment)
    assert outcome.stdout.splitlines()[-1].startswith(summary), outcome.stdout
