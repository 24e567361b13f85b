"""The one table of options reaches every place where a user can give one."""

import dataclasses
import json
import re

import pytest
from support import REPOSITORY

from samedevice import cli
from samedevice.config.options import OPTIONS, Surface, offered_by
from samedevice.config.settings import Settings
from samedevice.model.report import ExitStatus

# For each option that is a setting: its value as a user writes it, and as the program's process gets it.
VALUES = {
    "gpus": ("3", 3),
    "card": ("t4", ["t4"]),
    "keep-going": (True, True),
    "memory": ("2KiB", 2048),
    "profile": (True, True),
    "coverage": (True, True),
    "lift": (True, True),
    "lift-packages": ("a,b.c", ["a", "b.c"]),
    "supply": ("flash_attn,xformers==0.0.28", ["flash-attn", "xformers==0.0.28"]),
    "require-gpu": (True, True),
    "quiet": (True, True),
}
EXPECTED = {name.replace("-", "_"): value for name, (_, value) in VALUES.items()}
SAVE_SETTINGS = """
def test_save():
    import dataclasses, json
    from samedevice.runtime.membership import membership
    with open("settings.json", "w") as file:
        json.dump(dataclasses.asdict(membership.settings), file)
"""


def flags(prefix):
    return [
        f"{prefix}{name}" if text is True else f"{prefix}{name}={text}" for name, (text, _) in VALUES.items()
    ]


def write_table(project):
    lines = [f"{name} = {json.dumps(text)}" for name, (text, _) in VALUES.items()]
    project.write("pyproject.toml", "\n".join(["[tool.samedevice]", *lines]))


def settings_seen(project, outcome, status=ExitStatus.NO_GPU):
    assert outcome.status == status, outcome.stdout + outcome.stderr
    settings = json.loads((project.folder / "settings.json").read_text())
    return {name: settings[name] for name in EXPECTED}


@pytest.fixture(autouse=True)
def programs(project):
    project.write("test_save.py", SAVE_SETTINGS)
    project.write("main.py", SAVE_SETTINGS + "test_save()")


def test_every_option_that_is_a_setting_has_a_value_here():
    defaults = dataclasses.asdict(Settings())
    names = [option.name for option in OPTIONS if option.key in defaults]
    names.remove("quick")  # it cannot be combined with `lift`, so pytorch/quick/test_command.py has it
    names.remove("cards")  # only a setting, so cli/test_cards.py has it
    assert names == list(VALUES)
    assert [name for name, value in EXPECTED.items() if defaults[name] == value] == []


def test_from_the_command(project):
    assert settings_seen(project, project.samedevice("run", *flags("--"), "main.py")) == EXPECTED


def test_from_pytest(project):
    assert settings_seen(project, project.python("-m", "pytest", *flags("--samedevice-"))) == EXPECTED


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("-m samedevice run main.py", ExitStatus.NO_GPU),
        ("-m pytest --samedevice", ExitStatus.NO_GPU),
        ("-m IPython --ext samedevice --HistoryManager.enabled=False main.py", ExitStatus.OK),
    ],
    ids=["command", "pytest", "notebook"],
)
def test_from_the_settings(project, words, status):
    write_table(project)
    outcome = project.python(*words.split(), env={"IPYTHONDIR": str(project.folder)})
    assert settings_seen(project, outcome, status) == EXPECTED


def test_a_flag_undoes_a_setting(project):
    write_table(project)
    undoing = [f"--no-{name}" for name, (text, _) in VALUES.items() if text is True]
    seen = settings_seen(project, project.samedevice("run", "--gpus=2", *undoing, "main.py"), ExitStatus.OK)
    assert seen == {
        "gpus": 2,
        "card": ["t4"],
        "keep_going": False,
        "memory": 2048,
        "profile": False,
        "coverage": False,
        "lift": False,
        "lift_packages": ["a", "b.c"],
        "supply": ["flash-attn", "xformers==0.0.28"],
        "require_gpu": False,
        "quiet": False,
    }


@pytest.mark.parametrize(
    "surface", [Surface.RUN, Surface.FIX, Surface.CHECK], ids=lambda surface: surface.name
)
def test_a_command_offers_exactly_its_options(surface, capsys):
    with pytest.raises(SystemExit):
        cli.main([surface.name.lower(), "--help"])
    listed = re.findall(r"(?m)^  --([a-z-]+)", capsys.readouterr().out)
    assert listed == [option.name for option in offered_by(surface)]


@pytest.mark.parametrize(
    ("surface", "page", "spelling"),
    [
        (Surface.RUN, "run.md", r"`--{}\b"),
        (Surface.PYTEST, "pytest.md", r"`--samedevice-{}\b"),
        (Surface.PYPROJECT, "settings.md", r"\| `{}` \|"),
    ],
    ids=["command", "pytest", "settings"],
)
def test_the_manual_has_every_option(surface, page, spelling):
    text = (REPOSITORY / "docs" / page).read_text()
    assert [
        option.name for option in offered_by(surface) if not re.search(spelling.format(option.name), text)
    ] == []
