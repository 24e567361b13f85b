"""The JSON report, which `report.schema.json` describes."""

import json

from samedevice.model import codec, lifting, shortening
from samedevice.model.report import Report
from samedevice.reports import sections


def render(report: Report) -> str:
    data = {"format": report.format, **codec.encode(report)}
    del data["sections"]
    optional = {
        "coverage": sections.coverage,
        "profile": sections.profile,
        "lift": lifting.of,
        "quick": shortening.of,
    }
    for name, merged in optional.items():
        if section := merged(report):
            data[name] = codec.encode(section)
    return json.dumps(data, indent=2) + "\n"
