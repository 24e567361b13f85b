"""What `--quick` says, what it leaves behind, and how it ends."""

import json
import textwrap

import jsonschema
import nbformat
import pytest
from support import REPOSITORY

pytestmark = pytest.mark.slow

MODEL = """
    import torch
    model = torch.nn.Linear(4096, 4096).cuda()
    def train():
        model(torch.randn(256, 4096, device="cuda")).sum().backward()
"""
JOB = f"""{MODEL}
    for step in range(1_000_000):
        train()
    torch.save(model.state_dict(), "model.pt")
    open("log.txt", "a").write("placeholders")
"""
NEEDS_EVERY_ROUND = f"""{MODEL}
    names = ""
    for step in range(300):  # COMMENT
        train()
        names += f" {{step}}"
    assert len(names.split()) == 300, "some are missing"
"""


@pytest.fixture(scope="module")
def job(module_project):
    module_project.write("model.pt", "the real weights")
    return module_project.run(JOB, "--quick", "--memory", "24GiB", "--report", "report.html")


def test_it_says_what_was_left_out_and_gives_the_peak(job):
    job.assert_clean()
    heading, loop, _, verdict = job.stderr.splitlines()
    assert "the numbers that the program printed are placeholders" in heading
    assert loop.split() == ["main.py:6", "ran", "3", "of", "1,000,000", "rounds"]
    assert verdict.endswith("1 loop shortened; peak memory 196.0 MiB of 24.0 GiB on cuda:0")


def test_the_reports_say_so_too(job, module_project):
    schema = json.loads((REPOSITORY / "src/samedevice/reports/report.schema.json").read_text())
    jsonschema.validate(job.report, schema)
    (loop,) = job.report["quick"]["loops"]
    assert (loop["place"]["line"], loop["rounds_run"], loop["rounds_skipped"]) == (6, 3, 999_997)
    assert "ran 3 of 1,000,000 rounds" in (module_project.folder / "report.html").read_text()


def test_nothing_is_left_behind(job, module_project):
    names = {path.name for path in module_project.folder.iterdir()}
    assert names == {"main.py", "model.pt", "report.json", "report.html"}
    assert (module_project.folder / "model.pt").read_text() == "the real weights"


def test_writes_can_be_allowed_and_no_rewritten_code_is_cached(project):
    project.write("helper.py", "for number in range(10):\n    str(number)")
    project.run("import helper; open('log.txt', 'w')", "--quick", "--allow-writes").assert_clean()
    assert (project.folder / "log.txt").exists()
    assert list(project.folder.rglob("*.pyc")) == []


def test_a_job_that_does_not_fit_is_a_finding(project):
    outcome = project.run(JOB, "--quick", "--memory", "150MiB")
    assert (outcome.status, [finding["code"] for finding in outcome.findings]) == (1, ["out-of-memory"])


def test_an_error_after_skipped_rounds_is_a_limit_with_advice(project):
    outcome = project.run(NEEDS_EVERY_ROUND, "--quick")
    assert (outcome.status, outcome.findings) == (3, [])
    (limit,) = outcome.report["limits"]
    assert "AssertionError: some are missing" in limit["needed"]
    assert "# samedevice: every-round" in limit["needed"]


def test_a_comment_makes_a_loop_run_in_full(project):
    outcome = project.run(NEEDS_EVERY_ROUND.replace("COMMENT", "samedevice: every-round"), "--quick")
    outcome.assert_clean()
    assert outcome.report["quick"]["loops"] == []


def test_memory_that_a_placeholder_has_sized_is_no_finding(project):
    program = f"""{MODEL}
    scores = model(torch.randn(256, 4096, device="cuda")).flatten()
    chosen = scores[scores > 0.5]
    chosen[:, None] - chosen
    """
    outcome = project.run(program, "--quick")
    assert (outcome.status, outcome.findings) == (3, [])


def test_a_leak_that_is_too_slow_to_run_into_is_no_pass(project):
    program = f"""{MODEL}
    kept = []
    for step in range(10_000_000):
        train()
        kept.append(torch.zeros(4096, device="cuda"))
    """
    outcome = project.run(program, "--quick")
    assert (outcome.status, outcome.findings) == (3, [])
    assert "which does not fit" in outcome.report["limits"][0]["needed"]


def test_an_error_before_anything_was_left_out_is_the_programs_own(project):
    project.write("main.py", "def parse():\n    raise ValueError('no such option')\nparse()")
    plain, quick = project.python("main.py"), project.samedevice("run", "--quick", "main.py")
    assert quick.status == plain.status == 1
    assert quick.stderr.startswith(plain.stderr)


def test_the_loops_of_a_killed_process_are_reported(project):
    outcome = project.run(f"{JOB}    import os; os.kill(os.getpid(), 9)", "--quick")
    assert (outcome.status, len(outcome.report["quick"]["loops"])) == (-9, 1)


def test_a_notebook_is_shortened(project):
    source = textwrap.dedent(JOB)
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), project.folder / "a.ipynb"
    )
    outcome = project.reporting("run", "--quick", "a.ipynb")
    outcome.assert_clean()
    assert len(outcome.report["quick"]["loops"]) == 1


def test_it_is_a_setting(project):
    project.write("pyproject.toml", "[tool.samedevice]\nquick = true")
    assert "quick" in project.run("").report
    assert "quick" not in project.run("", "--no-quick").report
    assert "quick" not in project.run("", "--lift", "--lift-packages", "json").report


@pytest.mark.parametrize(("flags", "cause"), [(["--lift"], "lifting"), (["--gpus", "real"], "virtual GPUs")])
def test_what_needs_real_values_is_refused(project, flags, cause):
    project.run("", "--quick", *flags).assert_refused(cause)


@pytest.mark.parametrize(("flags", "hints"), [([], 1), (["--quick"], 0), (["--quiet"], 0)])
def test_a_long_plain_run_mentions_it_once(project, flags, hints):
    project.write("main.py", "import time; time.sleep(1)")
    impatient = (
        "from samedevice import cli; from samedevice.runner import quick_runs; "
        "quick_runs.SECONDS_BEFORE_HINT = 0.1; cli.main()"
    )
    assert project.python("-c", impatient, "run", *flags, "main.py").stderr.count("still running") == hints


def test_fix_repairs_a_late_bug(project):
    program = """
        import torch
        device = "cuda" if torch.cuda.is_available() else "cpu"
        model = torch.nn.Linear(4096, 4096).to(device)
        for step in range(1_000_000):
            result = model(torch.randn(256, 4096, device=device))
            result.sum().backward()
            if step > 900_000:
                result = result + torch.ones(4096)
        torch.save(model.state_dict(), "model.pt")
    """
    path = project.write("main.py", program)
    outcome = project.samedevice("fix", "--quick", "--write", "main.py")
    assert outcome.status == 0, outcome.stderr
    assert "result + torch.ones(4096, device=" in path.read_text()
    assert not (project.folder / "model.pt").exists()
