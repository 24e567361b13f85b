import pytest

from samedevice import SetupError
from samedevice.config.project import Project

TABLE = """\
[project]
name = "café"

[tool.samedevice]
gpus = 2
keep-going = true
memory = "8GiB"
exclude = ["legacy/", "*_pb2.py"]
"""


def load(folder, content):
    (folder / "pyproject.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Project.load(start=folder)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_settings_read_the_same_however_saved(tmp_path, mark, newline):
    settings = load(tmp_path, mark + TABLE.replace("\n", newline)).settings()
    assert (settings.gpus, settings.keep_going, settings.memory) == (2, True, 8 * 2**30)


def test_flags_override_settings(tmp_path):
    settings = load(tmp_path, TABLE).settings(gpus="real", keep_going=False, memory=None)
    assert (settings.real, settings.keep_going, settings.memory) == (True, False, 8 * 2**30)


def test_nearest_table_within_the_repository(tmp_path):
    load(tmp_path, TABLE)
    package = tmp_path / "package"
    package.mkdir()
    assert load(package, "[project]\ndependencies = ['samedevice']").settings().gpus == 2
    (package / ".git").mkdir()
    assert Project.load(start=package).settings().gpus == 1


def test_exclude(tmp_path):
    choices = load(tmp_path, TABLE)
    (tmp_path / "legacy").mkdir()
    names = ["legacy", "legacy/old.py", "a/b_pb2.py", "legacy.py", ".", "../legacy/old.py"]
    assert [name for name in names if choices.excludes(tmp_path / name)] == names[:3]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"gpu = 2", "unknown setting `gpu`; did you mean `gpus`?"),
        (b"keep_going = true", "did you mean `keep-going`?"),
        (
            b"ignore = ['numpy-conversions']",
            "unknown code `numpy-conversions`; did you mean `numpy-conversion`?",
        ),
        (b"gpus = true", "from 1 to 16"),
        (b"gpus = 1.5", "from 1 to 16"),
        (b"coverage = 'yes'", "true or false"),
        (b"memory = 'lots'", "such as 8GiB"),
        (b"exclude = [1]", "a name in quotes"),
        (b"gpus = ", "not valid TOML"),
        (b"baseline = 'caf\xe9'", "not UTF-8"),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, line, message):
    with pytest.raises(SetupError, match=r"pyproject\.toml:5: ") as refusal:
        load(tmp_path, b"[tool.other]\ngpus = 1\n[tool.samedevice]\nprofile = true\n" + line + b"\n")
    assert message in str(refusal.value)
