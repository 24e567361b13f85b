"""Whose file is it? A live run and the readers of each framework's logs give one answer."""

import json
import sysconfig

import pytest

import samedevice
from samedevice import frameworks
from samedevice.model import ownership

ERRORS = {
    "torch": "RuntimeError: CUDA error: invalid device ordinal",
    "tensorflow": "RuntimeError: /job:localhost/replica:0/task:0/device:GPU:2 unknown device.",
}
IS_USERS = {
    "/home/ada/proj/train.py": True,
    "/home/ada/proj/bin/train.py": True,
    "/home/ada/torch/model.py": True,
    "/home/ada/tensorflow/python/model.py": True,
    "/home/ada/proj/lib/layers.py": True,
    "/home/ada/my-site-packages/model.py": True,
    "<string>": True,
    "<stdin>": True,
    "<ipython-input-3-0123abcd>": True,
    "/home/ada/.venv/lib/python3.11/site-packages/torch/nn/functional.py": False,
    "/usr/lib/python3/dist-packages/keras/src/layers/layer.py": False,
    json.__file__: False,
    f"{sysconfig.get_path('scripts')}/torchrun": False,
    "<frozen runpy>": False,
    "<eval_with_key>.3": False,
    "/tmp/__autograph_generated_file1a2b.py": False,
}


def is_users_in_log_of(framework, file):
    log = f'Traceback (most recent call last):\n  File "{file}", line 1, in f\n{ERRORS[framework]}\n'
    (finding,) = frameworks.load(framework).read_log(log)
    (place,) = finding.stack
    return place.user


@pytest.mark.parametrize("file", IS_USERS)
def test_live_and_logged_answers_agree(file):
    answers = {framework: is_users_in_log_of(framework, file) for framework in frameworks.import_names()}
    answers["live"] = ownership.is_users(file)
    assert answers == dict.fromkeys(answers, IS_USERS[file])


@pytest.mark.parametrize(
    ("file", "is_users"),
    [
        (r"C:\Users\ada\train.py", True),
        (r"C:\Python311\Lib\runpy.py", False),
        (r"C:\venv\Lib\site-packages\torch\nn\functional.py", False),
        (r"C:\venv\Scripts\torchrun.exe\__main__.py", False),
    ],
)
def test_a_log_from_windows(file, is_users):
    assert ownership.is_users_in_log(file) is is_users


def test_our_own_files_are_not_the_users():
    assert (ownership.is_ours(samedevice.__file__), ownership.is_users(samedevice.__file__)) == (True, False)
    assert (ownership.is_ours(__file__), ownership.is_users(__file__)) == (False, True)


def test_a_link_belongs_to_whoever_owns_its_target(tmp_path):
    (tmp_path / "linked.py").symlink_to(json.__file__)
    assert not ownership.is_users(str(tmp_path / "linked.py"))


def test_an_installed_file_has_one_name_on_every_machine():
    assert ownership.installed_name("/a/site-packages/b/dist-packages/torch/optim.py") == "torch/optim.py"
    assert ownership.installed_name("/home/ada/train.py") is None
