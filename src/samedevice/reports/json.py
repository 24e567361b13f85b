"""The JSON report, which `report.schema.json` describes."""

import json

from samedevice.model import codec
from samedevice.model.report import Report
from samedevice.reports import sections


def render(report: Report) -> str:
    data = {"format": report.format, **codec.encode(report)}
    del data["sections"]
    for name, section in (("coverage", sections.coverage(report)), ("profile", sections.profile(report))):
        if section:
            data[name] = codec.encode(section)
    return json.dumps(data, indent=2) + "\n"
