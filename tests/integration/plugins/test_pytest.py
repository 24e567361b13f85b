"""The plugin, in the real pytest and xdist."""

import json
import re
import textwrap

import pytest
from support.requirements import old_pytest

pytestmark = pytest.mark.slow

CONFTEST = """
    import torch

    GPUS_AT_START = torch.cuda.device_count()

    def pytest_report_header():
        return f"conftest saw {GPUS_AT_START}"
"""

MODEL = """
    import torch

    def shifted(x):
        offset = torch.ones(2)
        return x + offset

    def needs_more():
        torch.cuda.memory_snapshot()
"""

SUITE = """
    import contextlib, threading, unittest
    import pytest, torch
    from model import needs_more, shifted

    pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

    def bug():
        return shifted(torch.ones(2, device="cuda"))

    @pytest.fixture(scope="module")
    def broken():
        bug()

    @pytest.fixture(scope="module")
    def beyond_us():
        needs_more()

    def test_correct():
        assert torch.ones(2, device="cuda").sum() == 2

    def test_plain_failure():
        assert 1 == 2

    def test_bug():
        bug()

    def test_same_bug():
        bug()

    def test_expected():
        with pytest.raises(RuntimeError, match="same device"):
            bug()

    @pytest.mark.xfail(strict=True)
    def test_marked_as_failing():
        torch.ones(2, device="cuda") + torch.ones(2)

    @pytest.mark.filterwarnings("ignore")
    def test_thread():
        thread = threading.Thread(target=bug)
        thread.start()
        thread.join()

    def test_limit():
        needs_more()

    def test_swallowed_limit():
        with contextlib.suppress(Exception):
            needs_more()

    @pytest.mark.parametrize("n", [1, 2])
    def test_fixture_limit(beyond_us, n):
        pass

    @pytest.mark.parametrize("n", [1, 2])
    def test_fixture_bug(broken, n):
        pass

    class TestOld(unittest.TestCase):
        def test_case_bug(self):
            bug()

        def test_case_limit(self):
            needs_more()
"""

OUTCOMES = {
    "test_correct": "PASSED",
    "test_plain_failure": "FAILED",
    "test_bug": "FAILED",
    "test_same_bug": "FAILED",
    "test_expected": "PASSED",
    "test_marked_as_failing": "XFAIL",
    "test_thread": "FAILED",
    "test_limit": "SKIPPED",
    "test_swallowed_limit": "SKIPPED",
    "test_fixture_limit[1]": "SKIPPED",
    "test_fixture_limit[2]": "SKIPPED",
    "test_fixture_bug[1]": "ERROR",
    "test_fixture_bug[2]": "ERROR",
    "test_case_bug": "FAILED",
    "test_case_limit": "SKIPPED",
}
WITH_THE_BUG = ["test_bug", "test_case_bug", "test_fixture_bug[1]", "test_fixture_bug[2]", "test_same_bug"]


def run_pytest(project, *words, **options):
    outcome = project.python("-m", "pytest", "-v", "--samedevice-report=report.json", *words, **options)
    outcome.report = json.loads((project.folder / "report.json").read_text())
    return outcome


def outcomes(output):
    """From `pytest -v`, whose lines xdist writes the other way round."""
    words, name = "(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)", r"\S+::(test_\S+)"
    found = dict(re.findall(rf"^{name} {words}", output, re.MULTILINE))
    return found or {
        test: word for word, test in re.findall(rf"^\[gw.*?{words} {name}", output, re.MULTILINE)
    }


def names(tests):
    return sorted(test.rpartition("::")[2] for test in tests)


@pytest.fixture
def suite(project):
    project.write("conftest.py", CONFTEST)
    project.write("model.py", MODEL)
    project.write("test_suite.py", SUITE)
    project.write("test_whole_module.py", "import model\nmodel.needs_more()\ndef test_never(): pass")
    return project


def test_every_kind_of_outcome_with_xdist(suite):
    outcome = run_pytest(suite, "--samedevice", "-rs", "--junitxml=junit.xml", "-n", "2")
    assert outcomes(outcome.stdout) == OUTCOMES, outcome.stdout
    assert outcome.status == 1
    assert "conftest saw 1" in outcome.stdout
    (finding,) = outcome.findings
    assert names(finding["tests"]) == [*WITH_THE_BUG, "test_thread"]
    assert finding["cause"]["source"].strip() == "offset = torch.ones(2)"
    assert finding["suggestion"]["edits"]
    assert len({limit["test"] for limit in outcome.report["limits"]}) == 6

    failures, summary = re.split(r"=+ samedevice =+", outcome.stdout)
    assert failures.count(f"error[{finding['code']}]") == 6
    assert summary.count("error[") == 1
    assert "in 6 tests: test_suite.py::" in summary  # which three it names is up to xdist
    assert re.search(r"SKIPPED.*samedevice cannot simulate snapshots", summary)
    assert f"error[{finding['code']}]" in (suite.folder / "junit.xml").read_text()


def test_under_run_it_needs_no_flag_and_no_entry_point(suite):
    outcome = suite.reporting("run", "-m", "pytest", "-v", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert outcomes(outcome.stdout) == OUTCOMES, outcome.stdout
    assert names(outcome.findings[0]["tests"]) == [*WITH_THE_BUG, "test_thread"]
    assert "= samedevice =" not in outcome.stdout
    assert outcome.stderr.count("error[") == 1


@pytest.mark.parametrize("folder", [old_pytest("7.0.0", "1.2.0")])
def test_the_oldest_supported_pytest(suite, folder):
    environment = {"PYTHONPATH": str(folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    outcome = suite.reporting("run", "-m", "pytest", "-v", env=environment)
    assert "pytest-7.0.0, pluggy-1.2.0" in outcome.stdout
    assert outcomes(outcome.stdout) == OUTCOMES, outcome.stdout
    assert names(outcome.findings[0]["tests"]) == [*WITH_THE_BUG, "test_thread"]


@pytest.mark.parametrize(
    "words", ["pytest --samedevice -n 1 --no-summary", "samedevice run -m pytest --samedevice-report=r.json"]
)
def test_the_job_summary_is_written_once(suite, words):
    actions = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(suite.folder / "summary.md")}
    assert suite.python("-m", *words.split(), "test_suite.py::test_bug", env=actions).status == 1
    assert (suite.folder / "summary.md").read_text().count("error[factory-without-device]") == 1


def test_keep_going_finds_every_bug_of_a_test(suite):
    two_bugs = "def test_two(broken):\n    torch.zeros(2, device='cuda') * torch.zeros(2)\n"
    suite.write("test_suite.py", textwrap.dedent(SUITE) + two_bugs)
    chosen = "two or test_bug or expected or marked"
    outcome = run_pytest(suite, "--samedevice-keep-going", "test_suite.py", "-k", chosen)
    expected = {"test_bug": "FAILED", "test_expected": "PASSED", "test_marked_as_failing": "XFAIL"}
    assert outcomes(outcome.stdout) == {**expected, "test_two": "FAILED"}
    assert [names(finding["tests"]) for finding in outcome.findings] == [
        ["test_bug", "test_two"],
        ["test_two"],
    ]


def test_only_new_findings_fail_and_limits_do_not(suite):
    chosen = ["test_suite.py", "-k", "test_bug or test_limit or test_new"]
    assert run_pytest(suite, "--samedevice-update-baseline", *chosen).status == 0
    suite.write("model.py", "# Every line has moved.\n" + textwrap.dedent(MODEL))
    new_bug = "def test_new():\n    bug()\n    torch.zeros(2, device='cuda') * torch.zeros(2)\n"
    suite.write("test_suite.py", textwrap.dedent(SUITE) + new_bug)
    outcome = run_pytest(suite, "--samedevice", *chosen)
    assert outcomes(outcome.stdout) == {"test_bug": "PASSED", "test_limit": "SKIPPED", "test_new": "FAILED"}
    assert (len(outcome.findings), outcome.report["suppressed"]) == (1, 1)


def test_ignored_finding_that_stops_a_test_is_an_expected_failure(suite):
    comment = "  # samedevice: ignore[factory-without-device]"
    suite.write("model.py", MODEL.replace("torch.ones(2)", "torch.ones(2)" + comment))
    outcome = run_pytest(suite, "--samedevice", "test_suite.py::test_bug")
    assert (outcomes(outcome.stdout), outcome.status) == ({"test_bug": "XFAIL"}, 0)


def test_markers(project):
    project.write("pyproject.toml", "[tool.samedevice]\ngpus = 2")
    project.write(
        "test_marked.py",
        """
        import pytest, torch

        @pytest.fixture(scope="module")
        def shared():
            yield
            print("torn down")

        @pytest.mark.samedevice(gpus=2)
        def test_enough(shared, tmp_path):
            assert torch.cuda.device_count() == 2
            (tmp_path / "kept").touch()

        @pytest.mark.samedevice(gpus=4)
        @pytest.mark.skipif(torch.cuda.device_count() < 4, reason="needs 4 GPUs")
        def test_more():
            torch.ones(2, device="cuda:3") + torch.ones(2, device="cuda:2")

        @pytest.mark.samedevice(gpu=2)
        def test_mistyped():
            pass

        @pytest.mark.no_samedevice
        def test_opted_out():
            assert not torch.cuda.is_available()
        """,
    )
    outcome = run_pytest(project, "--samedevice", "--strict-markers", "--basetemp=base", "-rP")
    expected = {"test_enough": "PASSED", "test_more": "FAILED", "test_mistyped": "FAILED"}
    assert outcomes(outcome.stdout) == {**expected, "test_opted_out": "PASSED"}, outcome.stdout
    assert [finding["tests"] for finding in outcome.findings] == [["test_marked.py::test_more"]]
    assert "as in samedevice(gpus=2)" in outcome.stdout
    assert "torn down" in outcome.stdout
    assert list(project.folder.glob("base/*/kept"))


def test_without_the_flag_nothing_changes(project):
    project.write("pyproject.toml", "[tool.samedevice]\ngpus = 'not even read'")
    project.write(
        "test_plain.py",
        """
        import os, sys, pytest

        @pytest.mark.samedevice(gpus=2)
        @pytest.mark.no_samedevice
        def test_untouched():
            assert not {"torch", "tensorflow", "samedevice.runtime.journal"} & set(sys.modules)
            assert "SAMEDEVICE_SESSION" not in os.environ
        """,
    )
    outcome = project.python("-m", "pytest", "-q", "--strict-markers")
    assert outcome.status == 0, outcome.stdout
    assert "samedevice" not in outcome.stdout


def test_enable_in_a_conftest(suite):
    suite.write("conftest.py", "import samedevice\nsamedevice.enable()")
    outcome = suite.python("-m", "pytest", "-v", "test_suite.py", "-k", "test_bug or test_limit")
    assert outcomes(outcome.stdout) == {"test_bug": "FAILED", "test_limit": "SKIPPED"}
    assert outcome.stdout.count("error[") == outcome.stderr.count("error[") == 1


def test_build_is_seen_despite_capture(project):
    project.write("conftest.py", "import torch")
    outcome = project.python(
        "-m", "pytest", "--samedevice", env={"SAMEDEVICE_CACHE": "cache", "CXX": "false"}
    )
    assert outcome.status == 2
    assert re.search(r"compiling.*could not compile", outcome.stderr, re.DOTALL)


def test_run_that_used_no_gpu_says_so(project):
    project.write("test_plain.py", "def test_nothing(): pass")
    outcome = project.python("-m", "pytest", "--samedevice", "-W", "error")
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    assert "proved nothing" in outcome.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--samedevice-gpus 99", "from 1 to 16"),
        ("--samedevice-report report.txt", "its ending"),
        ("--samedevice -n 1", "SAMEDEVICE_CACHE"),
    ],
)
def test_bad_set_up(project, words, cause):
    project.write("test_torch.py", "import torch\ndef test_nothing(): pass")
    outcome = project.python("-m", "pytest", *words.split(), env={"SAMEDEVICE_CACHE": "test_torch.py/cache"})
    output = outcome.stdout + outcome.stderr
    assert (outcome.status, output.count(cause)) == (2, 1), output
    assert "Traceback" not in output
    assert "INTERNALERROR" not in output
