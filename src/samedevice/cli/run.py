"""`samedevice run`."""

import contextlib
import dataclasses
import signal
from collections.abc import Sequence
from typing import NamedTuple

from samedevice import reports
from samedevice.cli import program, signals
from samedevice.cli.parser import Parser
from samedevice.config.options import Surface
from samedevice.config.project import Project
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.codes import Code
from samedevice.model.report import Note, Report
from samedevice.runner import lifted_scripts, quick_runs, refusals, several_cards
from samedevice.runner.conclusion import conclude
from samedevice.runner.launch import launch
from samedevice.runner.run_folder import RunFolder
from samedevice.runner.scratch.plan import Refusal

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class _Outcome(NamedTuple):
    """Of the run on one card."""

    report: Report
    setup_errors: list[str]

    @property
    def ends_all(self) -> bool:
        """Whether no further card is to be tried, as after Ctrl-C."""
        return bool(self.setup_errors) or -(self.report.program_exit or 0) in _STOPPING_SIGNALS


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
    each_card = settings.for_each_card()
    outcomes: list[_Outcome] = []
    report = None
    try:
        for on_card in each_card:
            if len(each_card) > 1:
                reports.tell(f"running on {several_cards.label_of(on_card)}")
            with contextlib.ExitStack() as stack:
                outcomes.append(_run(command, on_card, project, stack, allow_writes=options.allow_writes))
                if on_card is each_card[-1] or outcomes[-1].ends_all:
                    report = several_cards.merged([outcome.report for outcome in outcomes])
                    _conclude(report, project, settings)
                    for path in options.report:
                        reports.write(report, path)
                    break
    except KeyboardInterrupt:
        if report:
            reports.show(report)
        raise
    assert report
    setup_errors = outcomes[-1].setup_errors
    if report.findings or not setup_errors:
        reports.show(report, quiet=settings.is_quiet_about(report))
    if setup_errors:
        raise SetupError("\n".join(setup_errors))
    # Whatever was found, a shell's loop must stop at Ctrl-C.
    was_interrupted = outcomes[-1].report.program_exit == -signal.SIGINT
    status = -signal.SIGINT if was_interrupted else report.exit_status_given(require_gpu=settings.require_gpu)
    return status if status >= 0 else signals.end_by(-status)


def _run(
    command: Sequence[str],
    settings: Settings,
    project: Project,
    stack: contextlib.ExitStack,
    *,
    allow_writes: bool,
) -> _Outcome:
    """Run the program on one card. Signals are then held back until `stack` closes."""
    run = stack.enter_context(RunFolder.create())
    first_exit, refused = _launch(command, settings, run, allow_writes=allow_writes)
    program_exit = first_exit
    repeats = settings.lift and _needs_repeat(run.report(first_exit), project)
    if repeats:
        reports.tell("lifting may be why the program failed, so it is run again without")
        program_exit = launch(command, dataclasses.replace(settings, lift=False), run)
    # A second Ctrl-C, meant for the program, must not cost the report.
    stack.enter_context(signals.held_back())
    report = run.report(program_exit)
    refusals.add_to(report, refused)
    if settings.quick:
        quick_runs.complete(report)
    if repeats:
        lifted_scripts.note_repeat(report, first_exit)
    if settings.card:
        report.cards = [several_cards.verdict(settings, report, project.unaccepted(report.findings))]
    return _Outcome(report, run.setup_errors())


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
