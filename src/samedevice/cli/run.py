"""`samedevice run`."""

import contextlib
import dataclasses
import signal
from collections.abc import Sequence

from samedevice import reports
from samedevice.cli import program, signals
from samedevice.cli.parser import Parser
from samedevice.config.options import Surface
from samedevice.config.project import Project
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.codes import Code
from samedevice.model.report import Note, Report
from samedevice.runner import lifted_scripts, quick_runs, refusals
from samedevice.runner.conclusion import conclude
from samedevice.runner.launch import launch
from samedevice.runner.run_folder import RunFolder
from samedevice.runner.scratch.plan import Refusal


def _parser() -> Parser:
    parser = Parser(
        prog="samedevice run",
        usage="%(prog)s [options] (script.py | notebook.ipynb | -m module | -- command) [ARGS...]",
        description="Run a program on virtual GPUs, and explain its device bugs.",
        allow_abbrev=False,
    )
    parser.add_options(Surface.RUN)
    return parser


def main(arguments: Sequence[str]) -> int:
    options, command = program.parse(_parser(), arguments)
    project = Project.load(options.baseline, options.update_baseline)
    settings = project.settings(**vars(options))
    for path in options.report:
        reports.check_destination(path)
    report = None
    try:
        with RunFolder.create() as run:
            first_exit, refused = _launch(command, settings, run, allow_writes=options.allow_writes)
            program_exit = first_exit
            repeats = settings.lift and _needs_repeat(run.report(first_exit), project)
            if repeats:
                reports.tell("lifting may be why the program failed, so it is run again without")
                program_exit = launch(command, dataclasses.replace(settings, lift=False), run)
            with signals.held_back():  # a second Ctrl-C, meant for the program, must not cost the report
                report, setup_errors = run.report(program_exit), run.setup_errors()
                refusals.add_to(report, refused)
                if settings.quick:
                    quick_runs.complete(report)
                if repeats:
                    lifted_scripts.note_repeat(report, first_exit)
                _conclude(report, project, settings)
                for path in options.report:
                    reports.write(report, path)
    except KeyboardInterrupt:
        if report:
            reports.show(report)
        raise
    if report.findings or not setup_errors:
        reports.show(report, quiet=settings.is_quiet_about(report))
    if setup_errors:
        raise SetupError("\n".join(setup_errors))
    # Whatever was found, a shell's loop must stop at Ctrl-C.
    was_interrupted = report.program_exit == -signal.SIGINT
    status = -signal.SIGINT if was_interrupted else report.exit_status_given(require_gpu=settings.require_gpu)
    return status if status >= 0 else signals.end_by(-status)


def _launch(
    command: Sequence[str], settings: Settings, run: RunFolder, *, allow_writes: bool
) -> tuple[int, list[Refusal]]:
    """Return the program's exit status, and the writes that were refused."""
    if settings.quick and not allow_writes:
        from samedevice.runner.scratch import file_system  # a plain run has no need to import it

        with file_system.create(run.path, is_quick=True) as scratch:
            return launch(command, settings, run, scratch), scratch.refusals()
    could_be_quick = not (settings.quick or settings.lift or settings.real or settings.quiet)
    with quick_runs.hinting() if could_be_quick else contextlib.nullcontext():
        return launch(command, settings, run), []


def _needs_repeat(report: Report, project: Project) -> bool:
    return lifted_scripts.needs_repeat(report, project.unaccepted(report.findings))


def _conclude(report: Report, project: Project, settings: Settings) -> None:
    conclude(report, project)
    if report.suppressed and report.program_exit and not report.findings and not settings.keep_going:
        message = "if an accepted finding stopped the program, --keep-going carries on past it"
        report.notes.append(Note(Code.ACCEPTED_FINDING, message))
