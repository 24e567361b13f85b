"""Each failure in public_reports.txt happens on its card, with its cause, and not on one that it names."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest
from support.batch import TORCH_AND_DYNAMO, TORCH_HEADER

HEADER = (
    f"{TORCH_HEADER}; from torch.nn.attention import SDPBackend, sdpa_kernel; "
    "device = 'mps' if torch.backends.mps.is_available() else 'cuda'\n"
)
# The old cards have a build that suits them, and the new one has a build that is too old.
SETTINGS = """
[tool.samedevice.cards]
P100 = {like = "P100", architectures = ["sm_60"]}
V100 = {like = "V100", architectures = ["sm_70"]}
RTX-5090 = {like = "RTX-5090", architectures = ["sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]}
"""


class Report(NamedTuple):
    card: str
    code: str
    words: str
    program: str


def read_reports():
    reports = {}
    for case in re.split(r"(?m)^=== ", Path(__file__).with_name("public_reports.txt").read_text())[1:]:
        heading, _, program = case.partition("\n")
        source, *facts = heading.split(" | ")
        reports[re.sub(r"\W", "_", source)] = Report(*facts, program)
    return reports


REPORTS = read_reports()
ON_EVERY_CARD = "huggingface_trl_502"


def run_on(run_batch, card, names):
    programs = {name: REPORTS[name].program for name in names}
    preload = TORCH_AND_DYNAMO if any("compile" in text for text in programs.values()) else ("torch",)
    return run_batch(
        programs, "--card", card, header=HEADER, preload=preload, files={"pyproject.toml": SETTINGS}
    )


@pytest.fixture(scope="module")
def batches(run_batch):
    cards = dict.fromkeys(report.card for report in REPORTS.values())
    return {
        card: run_on(run_batch, card, [name for name in REPORTS if REPORTS[name].card == card])
        for card in cards
    }


@pytest.fixture(scope="module")
def on_h100(run_batch):
    return run_on(run_batch, "H100", [name for name in REPORTS if name != ON_EVERY_CARD])


@pytest.mark.parametrize("name", REPORTS)
def test_the_failure_is_reproduced_with_its_cause(batches, name):
    report = REPORTS[name]
    case = batches[report.card][name]
    (finding,) = case.findings
    assert report.words in case.error.message
    assert (finding["code"], finding["cards"]) == (report.code, [report.card])
    assert case.line_at(finding["cause"]).endswith("# cause")


@pytest.mark.parametrize("name", REPORTS)
def test_a_card_that_the_finding_names_does_pass(batches, on_h100, name):
    (finding,) = batches[REPORTS[name].card][name].findings
    says_so = any(remark["kind"] == "card" for remark in finding["remarks"])
    if name == ON_EVERY_CARD:
        assert (finding["passes_on"], says_so) == ([], False)
    else:
        assert says_so and "H100" in finding["passes_on"] and REPORTS[name].card not in finding["passes_on"]
        on_h100[name].assert_clean()
