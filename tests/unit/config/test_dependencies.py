"""Whether a project's files say that it depends on flash-attn, and on which release."""

import pytest

from samedevice.config.dependencies import release_declared

DECLARING = [
    ("requirements.txt", "torch\nflash-attn\n", ""),
    ("requirements.txt", "Flash_Attn==2.6.3 ; sys_platform == 'linux'  # pinned\n", "2.6.3"),
    ("requirements/gpu.txt", "https://example.org/flash_attn-2.7.4.post1+cu12-cp311.whl\n", "2.7.4.post1"),
    ("dev-requirements.txt", "git+https://example.org/lab/flash-attention.git@main\n", ""),
    ("pyproject.toml", '[project]\ndependencies = ["flash-attn>=2.5"]\n', ""),
    ("pyproject.toml", '[tool.poetry.dependencies]\nflash-attn = "2.5.8"\n', "2.5.8"),
    ("environment.yml", "dependencies:\n  - pip:\n    - flash-attn==2.5.8\n", "2.5.8"),
    ("Pipfile", '[packages]\nflash-attn = "*"\n', ""),
    ("setup.cfg", "[options]\ninstall_requires =\n    flash-attn\n", ""),
    ("setup.py", "needed = ['flash-attn==2.5.8']\nsetup(install_requires=needed)\n", "2.5.8"),
]
SILENT = [
    ("requirements.txt", "# flash-attn\nring-flash-attn\nflash-attn-3\n"),
    ("pyproject.toml", '[project.optional-dependencies]\nfast = ["flash-attn"]\n'),
    ("pyproject.toml", '[tool.poetry.dependencies]\nflash-attn = { version = "*", optional = true }\n'),
    ("pyproject.toml", "flash-attn, in a file that is not TOML"),
    ("setup.py", "setup(extras_require={'fast': ['flash-attn']})\n"),
]
AS_SAVED = {
    "plain": str.encode,
    "from Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}


def declared(folder, name, content):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    return release_declared("flash-attn", [folder])


@pytest.mark.parametrize("saved", AS_SAVED)
@pytest.mark.parametrize(("name", "text", "release"), DECLARING)
def test_a_requirement(tmp_path, name, text, release, saved):
    assert declared(tmp_path, name, AS_SAVED[saved](text)) == release


@pytest.mark.parametrize(("name", "text"), SILENT)
def test_what_is_no_requirement(tmp_path, name, text):
    assert declared(tmp_path, name, text.encode()) is None
