"""What the source shows to happen only where there is a GPU."""

import ast

import pytest

from samedevice.syntax import gpu_conditions, nodes
from samedevice.syntax.document import Document
from samedevice.syntax.sites import sites_of

PRELUDE = """
import torch
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
args = parse("Train on a GPU")
"""


def call_of(name, source):
    calls = sites_of(Document("train.py", PRELUDE + source), ast.Call)
    return next(call for call in calls if nodes.called_name(call.node) == name)


@pytest.mark.parametrize(
    ("source", "is_for_gpu_only"),
    [
        ("torch.autocast('cuda')", True),
        ("torch.cuda.amp.autocast(args.amp)", True),
        ("accelerator.autocast()", True),
        ("torch.autocast(device.type, enabled=device.type == 'cuda')", True),
        ("fast = device.type != 'cpu'\ntorch.autocast(device_type=device.type, enabled=fast)", True),
        ("if torch.cuda.is_available():\n    torch.autocast(device.type)", True),
        ("context = None if device.type == 'cpu' else torch.autocast(device.type)", True),
        ("torch.autocast(device.type)", False),
        ("torch.autocast(device.type, dtype=torch.bfloat16)", False),
        ("torch.autocast(device.type, enabled=args.amp)", False),
        ("if args.amp:\n    torch.autocast(device.type)", False),
    ],
)
def test_whether_a_switch_is_on_for_a_gpu_only(source, is_for_gpu_only):
    assert gpu_conditions.is_on_for_gpu_only(call_of("autocast", source)) is is_for_gpu_only


@pytest.mark.parametrize(
    ("source", "depends"),
    [
        ("kind = torch.half if device.type == 'cuda' else torch.float", True),
        ("kind = torch.float\nif torch.cuda.is_available():\n    kind = torch.half", True),
        ("narrow = torch.cuda.is_available()\nkind = torch.half if narrow else torch.float", True),
        ("kind = pick(device)", True),
        ("kind = torch.half", False),
        ("kind = torch.half if args.fp16 else torch.float", False),
        ("kind = other\nother = kind", False),
    ],
)
def test_whether_a_dtype_depends_on_the_gpu(source, depends):
    call = call_of("cast", f"{source}\ncast(kind)")
    assert gpu_conditions.depends_on_gpu(call.at(call.node.args[0])) is depends
