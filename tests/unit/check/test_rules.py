"""What `check` flags, and what it leaves alone. A line that ends in `#! code` must be flagged so."""

import re
import textwrap

import pytest

from samedevice.check.file_checks import check_document
from samedevice.syntax.document import Document

HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


def module(forward, init="pass", extra="", parameters="x"):
    def block(text, depth):
        return textwrap.indent(textwrap.dedent(text).strip("\n"), "    " * depth) + "\n"

    start = "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
    return (
        start
        + block(init, 2)
        + f"    def forward(self, {parameters}):\n"
        + block(forward, 2)
        + block(extra, 1)
    )


FLAGGED = {
    "dropped move of a new tensor": "x = torch.ones(3)\nx.to(device)  #! discarded-move",
    "dropped move of an annotated tensor": "def f(x: torch.Tensor):\n    x.cuda()  #! discarded-move",
    "dropped move, by use": "def f(x):\n    x.to('cuda')  #! discarded-move\n    return x.shape",
    "dropped move of a batch": "for i, (x, y) in enumerate(loader):\n    y.to(device)  #! discarded-move",
    "bare device": "torch.device('cuda')  #! bare-device",
    "aliased import": "from torch import device as where\nwhere('cuda')  #! bare-device",
    "missing device": module("return x.to(self.device)  #! missing-device-attribute"),
    "moved parameter": module("pass", "self.w = nn.Parameter(torch.ones(3)).cuda()  #! moved-parameter"),
    "attribute": module(
        "return x * self.ramp[:3]  #! left-behind-attribute", "self.ramp = torch.arange(8) / 2"
    ),
    "list of layers": module(
        "for layer in self.layers:\n    x = layer(x)  #! unregistered-module",
        "self.layers = [nn.Linear(2, 2) for _ in range(3)]",
    ),
    "dict of layers": module(
        "return self.heads['a'](x)  #! unregistered-module",
        "self.heads = {}\nself.heads['a'] = nn.Linear(2, 2)",
    ),
    "factory": module("return x + torch.randn(x.shape) * 0.1  #! factory-without-device"),
    "factory beside a later input, by use": module(
        "return y + torch.ones(3, dtype=y.dtype)  #! factory-without-device", parameters="x, y"
    ),
    "factory into a layer": module(
        "return self.table(torch.arange(3))  #! factory-without-device", "self.table = nn.Embedding(3, 2)"
    ),
    "factory after a layer": module(
        "return torch.cat([self.fc(x), torch.ones(1, 2)])  #! factory-without-device",
        "self.fc = nn.Linear(2, 2)",
    ),
    "factory in a helper": "def mask(n):\n    return torch.ones(n, n).bool()\n"
    + module("return x.masked_fill(mask(3), 0)  #! factory-without-device"),
    "factory in a method": module(
        "return self.shift(x)",
        extra="def shift(self, y):\n    y - torch.eye(2)  #! factory-without-device",
    ),
    "cast is no move": module("return x + torch.ones(3).to(x.dtype)  #! factory-without-device"),
    "grid": module(
        "rows, _ = torch.meshgrid(torch.arange(2), torch.arange(2))\nx + rows  #! factory-without-device"
    ),
    "pieces of a new tensor": module("a, b = torch.ones(4).split(2)\nx + b  #! factory-without-device"),
    "pieces of the input": module("q, k = x.chunk(2)\nq + torch.ones(3)  #! factory-without-device"),
    "handler only passes it on": module(
        "try:\n    x + torch.ones(3)  #! factory-without-device\nexcept Exception:\n    raise"
    ),
    "handler is for another error": module(
        "try:\n    x + torch.ones(3)  #! factory-without-device\nexcept KeyError:\n    pass"
    ),
    "script": "x = torch.ones(3).to(device)\ny = x + torch.ones(3)  #! factory-without-device",
}

LAYERS = "self.layers = [nn.Linear(2, 2)]"
QUIET = {
    "module moves in place": "model = nn.Linear(2, 2)\nmodel.to(device)\ndef f(net):\n    net.cuda()",
    "batch objects move in place": "for i, batch in enumerate(loader):\n    batch.to(device)",
    "graph batches too": "for graph, y in loader:\n    graph.to(device)\n    print(graph.edge_index)",
    "device is validated": "try:\n    torch.device(name)\nexcept RuntimeError:\n    pass",
    "device is validated, then refused": "try:\n    torch.device(name)\nexcept RuntimeError:\n    raise Bad",
    "error is survived": module("try:\n    return x + torch.ones(3)\nexcept RuntimeError:\n    return x"),
    "rows may be scalars": module("a, b = torch.ones(2)\nreturn x + a"),
    "so may what is unbound": module("a, b = torch.ones(2).unbind()\nreturn x + a"),
    "a downloader gives no batches": "for x, y in downloader:\n    x.to(device)",
    "error is expected": "with pytest.raises(RuntimeError):\n    torch.ones(3).cuda() + torch.ones(3)",
    "another library's device": "import jax as other\nother.device('gpu')",
    "device property": module("return x.to(self.device)", extra="@property\ndef device(self): ..."),
    "device set outside": module("return x.to(self.device)") + "Net().device = 'cuda'",
    "device from a subclass": module("return x.to(self.device)") + "class Big(Net, Mixin): ...",
    "parameter already there": module("pass", "self.w = nn.Parameter(torch.ones(3, device=d)).to(device)"),
    "buffer": module("return x * self.ramp", "self.register_buffer('ramp', torch.arange(8))"),
    "attribute moved on use": module("return x * self.ramp.to(x)", "self.ramp = torch.arange(8)"),
    "attribute moved later": module(
        "self.r = self.r.to(x.device)\nreturn x * self.r", "self.r = torch.ones(8)"
    ),
    "attribute moved by a hook": module(
        "return x * self.r", "self.r = torch.ones(8)", "def _apply(self, f): ..."
    ),
    "element is a scalar": module("return x * self.ramp[2]", "self.ramp = torch.arange(8)"),
    "layers without weights": module("return self.acts[0](x)", "self.acts = [nn.ReLU()]"),
    "layers also registered": module(
        "return self.layers[0](x)", f"{LAYERS}\nself.all = nn.Sequential(*self.layers)"
    ),
    "layers moved in a loop": module("return self.layers[0](x)", f"{LAYERS}\nfor m in self.layers: m.cuda()"),
    "scalars": module("return x * torch.tensor(2.0) + torch.zeros(()) + torch.ones(3).sum()"),
    "index": module("return x[torch.arange(3)]"),
    "assignment copies": module("x[0] = torch.ones(3)"),
    "input on the CPU": module("return x.cpu() + torch.ones(3)"),
    "moved if need be": module("m = torch.ones(3)\nif x.is_cuda:\n    m = m.cuda()\nreturn x + m"),
    "moved under a flag": module("m = torch.ones(3)\nif self.fast:\n    m = m.cuda()\nreturn x + m"),
    "branch by device": module("if x.is_cuda:\n    return x\nreturn x + torch.ones(3)"),
    "options may hold a device": module("return x + torch.ones(3, **self.options)"),
    "default device": "torch.set_default_device('cuda')\n" + module("return x + torch.ones(3)"),
    "device of a CPU tensor": "a = torch.ones(3)\ndevice = a.device\nb = a + torch.ones(3, device=device)",
    "recursion": "def f(x):\n    return f(x + torch.ones(3))\nf(torch.ones(3))",
}


@pytest.mark.parametrize("name", [*FLAGGED, *QUIET])
def test_flags_exactly_the_marked_lines(name):
    text = HEADER + (FLAGGED | QUIET)[name]
    marks = [(n, re.search(r"#! (\S+)", line)) for n, line in enumerate(text.splitlines(), 1)]
    expected = [(n, mark[1]) for n, mark in marks if mark]
    assert bool(expected) == (name in FLAGGED)
    assert [(f.location.line, f.code) for f in check_document(Document("model.py", text))] == expected


def is_flagged(program):
    return bool(check_document(Document("model.py", HEADER + program)))


def meeting_with(parameter):
    return module(f"return {parameter.partition(':')[0]} + torch.ones(3)", parameters=parameter)


@pytest.mark.parametrize("annotation", ["", ": torch.Tensor"])
@pytest.mark.parametrize("name", ["x", "image", "operations", "grayscale", "silence", "timesteps"])
def test_a_word_inside_another_does_not_hide_an_input(name, annotation):
    assert is_flagged(meeting_with(name + annotation))


@pytest.mark.parametrize("name", ["scale", "alpha", "time_step"])
def test_an_annotation_beats_a_name(name):
    assert not is_flagged(meeting_with(name))
    assert is_flagged(meeting_with(f"{name}: torch.Tensor"))


def test_an_annotation_also_says_what_is_no_tensor():
    assert not is_flagged(meeting_with("x: int"))


@pytest.mark.parametrize("name", ["lengths", "seq_lens", "xlens", "image_sizes", "idx"])
def test_sizes_and_indices_may_stay_on_the_cpu_even_as_tensors(name):
    assert not is_flagged(meeting_with(f"{name}: torch.Tensor"))


@pytest.mark.parametrize(
    ("condition", "is_about_devices"),
    [
        ("self.use_bias", False),
        ("self.use_timestamps", False),
        ("self.mode == 'jumps'", False),
        ("self.use_mps", True),
        ("self.ngpu == 0", True),
        ("self.where != 'cuda:0'", True),
    ],
)
def test_only_a_branch_on_the_hardware_is_left_alone(condition, is_about_devices):
    assert is_flagged(module(f"if {condition}:\n    return x + torch.ones(3)")) != is_about_devices


def test_a_cause_is_reported_once_at_the_line_that_made_it():
    text = HEADER + module("m = torch.ones(3)\ny = x + m\nreturn y * m")
    (finding,) = check_document(Document("model.py", text))
    assert (finding.cause.source.strip(), finding.location.source.strip()) == (
        "m = torch.ones(3)",
        "y = x + m",
    )
    assert finding.location.function == "Net.forward"
