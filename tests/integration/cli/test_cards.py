"""`samedevice cards`, `--card`, and a run on several cards."""

import pytest
from support.requirements import needs

SHOW_CARD = [
    "--quiet",
    "--",
    "nvidia-smi",
    "--query-gpu=name,compute_cap,memory.total",
    "--format=csv,noheader",
]
OWN_CARDS = """
[tool.samedevice]
card = "RTX 2080 Ti"

[tool.samedevice.cards.RTX-2080-Ti]
capability = "7.5"
memory = "11GiB"

[tool.samedevice.cards.V100-32GB]
like = "V100"
name = "Tesla V100-SXM2-32GB"
memory = "32GiB"
"""


def test_the_cards_are_listed_with_the_projects_own(project):
    project.write("pyproject.toml", OWN_CARDS)
    rows = [line.split() for line in project.samedevice("cards").stdout.split("\n\n")[0].splitlines()]
    assert ["T4", "Tesla", "T4", "Turing", "7.5", "14.7", "GiB", "40"] in rows
    assert [row[0] for row in rows[-3:]] == ["mps", "RTX-2080-Ti", "V100-32GB"]


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ([], "RTX-2080-Ti, 7.5, 11264 MiB"),
        (["--card", "v100 32gb"], "Tesla V100-SXM2-32GB, 7.0, 32768 MiB"),
        (["--card", "nvidia a100", "--memory", "1GiB"], "NVIDIA A100-SXM4-40GB, 8.0, 1024 MiB"),
        (["--card", "default"], "samedevice virtual GPU, 9.0, 81920 MiB"),
    ],
)
def test_the_driver_reports_the_card(project, flags, shown):
    project.write("pyproject.toml", OWN_CARDS)
    assert project.samedevice("run", *flags, *SHOW_CARD).stdout == f"{shown}\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run --card T4,A1000 main.py", "unknown card `A1000`; did you mean `A10"),
        ("fix --card potato main.py", "unknown card `potato`"),
        ("run --card T4 --gpus real main.py", "cannot be combined with `real`"),
        ("run --card , main.py", "--card: expected a name"),
    ],
)
def test_a_wrong_choice_is_refused_before_anything_runs(project, words, cause):
    project.write("main.py", "print('ran')")
    project.samedevice(*words.split()).assert_refused(cause)


def test_pytest_by_itself_takes_one_card(project):
    outcome = project.python("-m", "pytest", "--samedevice-card", "T4,mps")
    outcome.assert_refused("start it with `samedevice run --card T4,mps`")


CHOOSES_ITS_CARD = """
import subprocess, samedevice

samedevice.enable(card="t4")
subprocess.run(["nvidia-smi", "-L"])
"""


def test_a_program_chooses_its_own_card(project):
    assert "Tesla T4" in project.python("-c", CHOOSES_ITS_CARD).stdout


def test_the_commands_card_wins_over_the_programs(project):
    assert "Tesla V100" in project.run(CHOOSES_ITS_CARD, "--card", "V100").stdout
    assert "too late to choose another: use --card" in project.run(CHOOSES_ITS_CARD).stderr


def test_several_cards_end_with_a_table(project):
    program = """
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel

        device = torch.accelerator.current_accelerator()
        heads = torch.ones(1, 2, 4, 8, dtype=torch.half, device=device)
        if device.type == "mps" or torch.cuda.get_device_capability() < (8, 0):
            heads + torch.ones(8)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
    """
    outcome = project.run(program, "--card", "T4,A100,t4,mps", "--keep-going", "--report", "report.html")
    assert outcome.status == 1
    assert [(finding["code"], finding["cards"]) for finding in outcome.findings] == [
        ("factory-without-device", ["T4", "mps"]),
        ("no-attention-kernel", ["T4"]),
    ]
    verdicts = outcome.report["cards"]
    assert [(each["card"], each["exit_status"]) for each in verdicts] == [
        ("T4", 1),
        ("A100-40GB", 0),
        ("mps", 1),
    ]
    assert outcome.stderr.splitlines()[-6:-1] == [
        "cards: the verdict on each",
        "   T4         2 findings: factory-without-device, no-attention-kernel",
        f"   A100-40GB  passes, in {verdicts[1]['device_ops']} operations",
        "   mps        1 finding: factory-without-device",
        "",
    ]
    assert "<td>A100-40GB</td>" in (project.folder / "report.html").read_text()


def test_a_card_on_which_nothing_ran_or_the_program_failed_is_no_pass(project):
    program = "import shutil, sys; sys.exit(7 if 'samedevice' in str(shutil.which('nvidia-smi')) else 0)"
    outcome = project.run(program, "--card", "mps,T4")
    assert outcome.status == 7
    assert "mps  nothing touched the GPU" in outcome.stderr
    assert "T4   no findings, but the program ended with status 7" in outcome.stderr


def test_a_signal_ends_the_whole_series(project):
    outcome = project.run("import os; print('ran', flush=True); os.kill(os.getpid(), 15)", "--card", "T4,L4")
    assert (outcome.status, outcome.stdout) == (-15, "ran\n")


@needs("tensorflow")
def test_tensorflow_gets_the_card_but_no_mac(project):
    program = """
        import tensorflow as tf
        for gpu in tf.config.list_physical_devices("GPU"):
            print(tf.config.experimental.get_device_details(gpu), (tf.ones(2) * 2).device[-5:])
    """
    outcome = project.run(program, "--card", "L4,mps")
    assert "'compute_capability': (8, 9)" in outcome.stdout and "'device_name': 'NVIDIA L4'" in outcome.stdout
    assert [each["exit_status"] for each in outcome.report["cards"]] == [0, 3]
    assert "tensorflow-metal" in outcome.report["limits"][0]["needed"]
