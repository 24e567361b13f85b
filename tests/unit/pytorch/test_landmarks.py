"""The installed torch still has each file, function and variable that we recognise in a stack."""

import ast
import importlib.util
from pathlib import Path

import pytest

from samedevice.pytorch import landmarks
from samedevice.pytorch.landmarks import Landmark

LANDMARKS = {name: value for name, value in vars(landmarks).items() if isinstance(value, Landmark)}


@pytest.fixture(scope="module")
def torch_files():
    """Found without importing torch."""
    return [str(path) for path in Path(importlib.util.find_spec("torch").origin).parent.rglob("*.py")]


def variables_in(function):
    names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    return names | {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}


@pytest.mark.parametrize("landmark", LANDMARKS.values(), ids=LANDMARKS)
def test_torch_has_the_landmark(torch_files, landmark):
    files = [file for file in torch_files if landmark.path in file]
    assert files
    for name in landmark.functions:
        sources = (source for file in files if f"def {name}(" in (source := Path(file).read_text("utf-8")))
        functions = (
            node
            for source in sources
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.FunctionDef) and node.name == name
        )
        assert any(set(landmark.variables) <= variables_in(function) for function in functions), name


@pytest.mark.parametrize(
    ("filename", "function", "matches"),
    [
        ("/env/torch/nn/modules/module.py", "_call_impl", True),
        ("/env/torch/nn/modules/module.py", "forward", False),
        ("/project/my_nn/modules/module.py", "_call_impl", False),
    ],
)
def test_both_the_file_and_the_function_must_match(filename, function, matches):
    code = compile("", filename, "exec").replace(co_name=function)
    assert landmarks.MODULE_CALL.matches(code) is matches
