"""The program gets each signal once, however it was sent, and the report is still written."""

import json
import os
import signal
import subprocess
import sys

import pexpect
import pytest

COUNTING = """
    import signal, sys, time
    seen = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: seen.append(number))
    for round in range(2):
        print("ready", flush=True)
        while len(seen) == round:
            time.sleep(0.01)
        time.sleep(0.6)  # for a second delivery to arrive
    print("signals:", len(seen))
    sys.exit(5)
"""
# The pause lets samedevice, which started this process, get as far as waiting for it.
SLEEPING = "import time; time.sleep(0.2); print('ready', flush=True); time.sleep(300)"
INTERRUPTING_THE_REPORT = """
    import os, signal, sys
    def interrupt(event, details):
        if event == "open" and ".report.json." in str(details[0]):
            os.kill(os.getpid(), signal.SIGINT)
    sys.addaudithook(interrupt)
"""
COMMAND = [sys.executable, "-m", "samedevice", "run", "--report", "report.json", "main.py"]


def start(project, program, env=None):
    project.write("main.py", program)
    return subprocess.Popen(
        COMMAND,
        cwd=project.folder,
        env=project.environment(env),
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def start_in_terminal(project, program):
    project.write("main.py", program)
    environment = project.environment()
    return pexpect.spawn(COMMAND[0], COMMAND[1:], cwd=project.folder, env=environment, timeout=120)


def program_exit(project):
    return json.loads((project.folder / "report.json").read_text())["program_exit"]


@pytest.fixture(autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and its children inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(params=["false", "true"], ids=["plain", "quick"])
def either_kind_of_run(request, project):
    """A quick run has the scratch file system's supervisor between samedevice and the program."""
    project.write("pyproject.toml", f"[tool.samedevice]\nquick = {request.param}")


@pytest.mark.usefixtures("either_kind_of_run")
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(project, send):
    with start(project, COUNTING) as run:
        for number in (signal.SIGINT, signal.SIGTERM):
            assert run.stdout.readline() == "ready\n"
            send(run.pid, number)
        assert run.stdout.read() == "signals: 2\n"
    assert run.returncode == program_exit(project) == 5


@pytest.mark.usefixtures("either_kind_of_run")
def test_in_a_terminal_ctrl_c_and_kill_each_arrive_once(project):
    terminal = start_in_terminal(project, COUNTING)
    terminal.expect("ready")
    terminal.sendintr()
    terminal.expect("ready")
    terminal.kill(signal.SIGINT)
    terminal.expect("signals: 2")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 5


@pytest.mark.usefixtures("either_kind_of_run")
def test_ctrl_c_ends_the_run_as_it_ends_python(project):
    terminal = start_in_terminal(project, SLEEPING)
    terminal.expect("ready")
    terminal.sendintr()
    assert terminal.read().count(b"Traceback") == 1
    terminal.wait()
    assert terminal.signalstatus == -program_exit(project) == signal.SIGINT


@pytest.mark.usefixtures("either_kind_of_run")
def test_termination_is_passed_on(project):
    with start(project, SLEEPING) as run:
        run.stdout.readline()
        run.terminate()
    assert run.returncode == program_exit(project) == -signal.SIGTERM


@pytest.mark.usefixtures("either_kind_of_run")
def test_killing_the_run_kills_the_program(project):
    with start(project, SLEEPING) as run:
        run.stdout.readline()
        run.kill()
        assert run.communicate(timeout=60)[0] == ""  # the pipe closes only when the program has ended


def test_ctrl_c_ends_the_run_by_its_signal_even_with_findings(project):
    program = """
        import signal, torch
        torch.ones(2, device="cuda") + torch.ones(2)
        signal.raise_signal(signal.SIGINT)
    """
    outcome = project.run(program, "--keep-going", "--profile")
    assert (outcome.status, outcome.report["program_exit"]) == (-signal.SIGINT, -signal.SIGINT)
    assert "error[factory-without-device]" in outcome.stderr


def test_what_runs_at_exit_does_not_make_python_forget_ctrl_c(project):
    program = """
        from samedevice.runtime.journal import journal
        journal.before_report.add(lambda: eval("0"))
        raise KeyboardInterrupt
    """
    assert project.run(program).status == -signal.SIGINT


def test_ctrl_c_while_the_report_is_written_costs_no_report(project):
    project.write("hooks/sitecustomize.py", INTERRUPTING_THE_REPORT)
    outcome = project.run("", env={"PYTHONPATH": str(project.folder / "hooks")})
    assert (outcome.status, outcome.report["program_exit"]) == (-signal.SIGINT, 0)
    assert "Traceback" not in outcome.stderr
    assert "proved nothing" in outcome.stderr
