"""Showing a report, and writing it to a file."""

import json
import sys
from pathlib import Path

from samedevice.errors import SetupError
from samedevice.files import replace_atomically
from samedevice.findings import codec
from samedevice.findings.model import Report


def check_destination(path: Path) -> None:
    """Refuse, before any work is done, a file that a report could not be written to."""
    if path.suffix != ".json" or not path.parent.is_dir():
        raise SetupError(f"cannot write a report to {path}")


def write(report: Report, path: Path) -> None:
    """Write the report in the format that the file's ending names."""
    replace_atomically(path, json.dumps(codec.encode(report), indent=2).encode())


def show(report: Report, *, ran: bool = True) -> None:
    """Print the report to standard error. `ran` is false for a report made without running anything."""
    for finding in report.findings:
        print(f"error[{finding.code}]: {finding.message}", finding.location, finding.cause, file=sys.stderr)
    for limit in report.limits:
        print(f"samedevice: cannot simulate {limit.needed}", file=sys.stderr)
    if ran and not report.device_ops and not report.findings:
        print("samedevice: nothing touched a GPU, so this run proved nothing", file=sys.stderr)
