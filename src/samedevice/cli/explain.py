"""`samedevice explain`."""

import dataclasses
import difflib
import sys
from collections.abc import Sequence

from rich.text import Text

from samedevice import reports
from samedevice.cli.parser import Parser
from samedevice.errors import SetupError
from samedevice.model import codes
from samedevice.model.codes import Code
from samedevice.model.findings import Finding, RemarkKind
from samedevice.model.report import ExitStatus
from samedevice.reports import finding_lines, terminal
from samedevice.reports.escaping import visible
from samedevice.reports.finding_lines import heading


def main(arguments: Sequence[str]) -> int:
    parser = Parser(prog="samedevice explain", description="Explain a code, or a saved traceback.")
    parser.add_argument(
        "subject",
        nargs="?",
        metavar="CODE | LOGFILE | -",
        help="a finding's code, a log, or `-` for a log on standard input (default: list the codes)",
    )
    subject = parser.parse_args(arguments).subject
    colour = terminal.wants_colour(sys.stdout)
    if subject is None:
        rows = finding_lines.columns([(code, code.gist) for code in sorted(Code)])
        text = "".join(f"{row}\n" for row in rows)
    elif code := codes.lookup(subject):
        text = terminal.markdown(code.page) if colour else code.page
    else:
        explanations = map(_explanation, _findings(subject))
        text = "\n".join(reports.render_lines(lines, colour=colour) for lines in explanations)
    reports.emit(text, sys.stdout)
    return ExitStatus.OK


def _read(subject: str) -> bytes:
    try:
        with open(0 if subject == "-" else subject, "rb") as file:
            return file.read()
    except FileNotFoundError:
        nearest = difflib.get_close_matches(subject.lower(), list(map(str, Code)), n=1)
        hint = f"did you mean `{nearest[0]}`?" if nearest else "`samedevice explain` lists the codes"
        raise SetupError(f"{visible(subject)} is neither a code nor a file: {hint}") from None
    except OSError as error:
        raise SetupError(f"cannot read {visible(subject)}: {error.strerror}") from None


def _findings(subject: str) -> list[Finding]:
    from samedevice import frameworks, tracebacks
    from samedevice.explain import logs

    if findings := logs.findings(tracebacks.plain_text(_read(subject))):
        return findings
    name = "standard input" if subject == "-" else visible(subject)
    raise SetupError(f"found no device error of {' or '.join(frameworks.titles())} in {name}")


def _explanation(finding: Finding) -> list[Text]:
    from samedevice.explain import next_command

    likely = [remark for remark in finding.remarks if remark.kind is RemarkKind.LIKELY]
    others = [remark for remark in finding.remarks if remark not in likely]
    # The headline says all that a log knows of the arguments.
    lines = finding_lines.draw(dataclasses.replace(finding, remarks=others, arguments=[]))
    if likely:
        lines.append(heading("likely", "these usually cause it (see `samedevice explain CODE`)", "cause"))
        lines += [Text(f"   {remark.text}") for remark in likely]
    lines.append(heading("next", "this finds the cause, with no GPU", "fix"))
    return [*lines, Text(f"   {visible(next_command.command(finding))}")]
