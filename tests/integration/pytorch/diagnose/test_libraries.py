"""A bug in an installed library is named there, and a user's own mistake is never blamed on one."""

import re

import pytest
from support.batch import TORCH_HEADER
from support.requirements import needs

pytestmark = pytest.mark.slow

# `# at fault: NAME` marks the line for the program of that name.
LIBRARY = """
import functools
import torch
from torch import nn

def smooth(x):
    window = torch.ones(3)  # at fault: factory
    return x * window

def crop(x):
    cropped = torch.empty(2)  # at fault: result
    cropped[:] = x[:2]
    return cropped

def load_table():
    return torch.ones(3)

def positions(size, device=None):
    return torch.arange(size, device=device)

def shift(x, other):
    return other + torch.arange(3, device=x.device)

def to_host(x):
    return x.cpu()

def running_sum(x):
    return x.cpu().cumsum(0).cuda() + x  # at fault: current_gpu

def median(x):
    return sorted(x.numpy())[1]  # at fault: numpy

def attend(x):
    return (x @ x.T).masked_fill(x.new_ones(()).bool(), -1e9)  # at fault: constant

def call(function, *args, **kwargs):
    return function(*args, **kwargs)

class Blur(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(3))
        self.kernel = torch.ones(3)  # at fault: attribute
    def forward(self, x):
        return x * self.gain * self.kernel

class Meter(nn.Module):
    def __init__(self):
        super().__init__()
        self.device = torch.device("cpu")  # at fault: stale_device
        self.register_buffer("total", torch.zeros(3))
    def update(self):
        self.total += torch.ones(3, device=self.device)

class Memory:
    def __init__(self, device="cpu"):
        self.device = device
    def add(self, x):
        return x + torch.ones(3, device=self.device)

class Shared(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = functools.lru_cache(network)  # at fault: cache
    def forward(self, x):
        return self.network(x)

class Typed(nn.Linear):
    def forward(self, x):
        return super().forward(x.to(next(self.parameters()).dtype))  # at fault: replica
"""
FILES = {
    "site-packages/kit/__init__.py": LIBRARY,
    "site-packages/the_kit-2.1.dist-info/METADATA": "Name: the-kit\nVersion: 2.1\n",
    "site-packages/the_kit-2.1.dist-info/RECORD": "kit/__init__.py,,\n",
}
HEADER = f"{TORCH_HEADER}; import kit; x = torch.ones(3).cuda()\n"

# A program, and then the same with the way round that its finding's advice gives, and words of that advice.
LIBRARYS_FAULT = {
    "factory": ("kit.smooth(x)", 'with torch.device("cuda:0"): kit.smooth(x)', 'with torch.device("cuda:0")'),
    "result": ("cropped = kit.crop(x)\nx[:2] + cropped", "x[:2] + kit.crop(x).cuda()", "result.to(device)"),
    "current_gpu": (
        "kit.running_sum(x.cuda(1))",
        'with torch.cuda.device("cuda:1"): kit.running_sum(x.cuda(1))',
        'torch.cuda.device("cuda:1")',
    ),
    "numpy": ("kit.median(x)", "kit.median(x.cpu())", "on the CPU"),
    "constant": (
        'with torch.autocast("cuda"): kit.attend(x[None])',
        'with torch.autocast("cuda", enabled=False): kit.attend(x[None])',
        "enabled=False",
    ),
    "attribute": (
        "blur = kit.Blur().cuda()\nblur(x)",
        "blur = kit.Blur().cuda()\nblur.kernel = blur.kernel.cuda()\nblur(x)",
        "blur.kernel = blur.kernel.to(device)",
    ),
    "stale_device": (
        "meter = kit.Meter().cuda()\nmeter.update()",
        "meter = kit.Meter().cuda()\nmeter.device = x.device\nmeter.update()",
        "meter.device = ",
    ),
    "cache": (
        "layer = nn.Linear(3, 3)\nkit.Shared(layer).cuda()(x)",
        "layer = nn.Linear(3, 3).cuda()\nkit.Shared(layer).cuda()(x)",
        "layer.to(device)",
    ),
    "replica": (
        "nn.DataParallel(kit.Typed(3, 3).cuda())(x.repeat(2, 1))",
        "kit.Typed(3, 3).cuda()(x.repeat(2, 1))",
        "DistributedDataParallel",
    ),
}
USERS_FAULT = {
    "input_left_on_the_cpu": "kit.Typed(3, 3).cuda()(x.cpu())",
    "model_left_on_the_cpu": "kit.Typed(3, 3)(x)",
    "data_that_the_library_loads": "x + kit.load_table()",
    "device_left_out": "x + kit.positions(3)",
    "device_of_another_input": "kit.shift(torch.ones(3), x)",
    "result_that_is_meant_for_the_cpu": "copied = kit.to_host(x)\nx + copied",
    "object_built_for_the_cpu": "kit.Memory().add(x)",
    "call_that_is_only_passed_on": "kit.call(torch.mm, *[x.long()[None, :1]] * 2)",
    "library_that_knows_no_torch": "np.percentile(x, 50)",
}


@pytest.fixture(scope="module")
def batch(run_batch):
    programs = {name: program for name, (program, _, _) in LIBRARYS_FAULT.items()} | USERS_FAULT
    programs |= {f"round-{name}": way_round for name, (_, way_round, _) in LIBRARYS_FAULT.items()}
    return run_batch(programs, "--gpus", "2", header=HEADER, files=FILES)


def remarks_of_kind(finding, kind):
    return [remark["text"] for remark in finding["remarks"] if remark["kind"] == kind]


@pytest.mark.parametrize("name", LIBRARYS_FAULT)
def test_the_librarys_line_and_release_are_named(batch, name):
    (finding,) = batch[name].findings
    place = finding["library_cause"]
    assert place and place["file"].endswith("kit/__init__.py") and not place["user"]
    assert place["source"].endswith(f"# at fault: {name}")
    assert finding["cause"]["file"] == str(batch[name].path) and finding["suggestion"] is None
    assert remarks_of_kind(finding, "library")[0].startswith("the bug is in the-kit 2.1, not in your code")


@pytest.mark.parametrize("name", LIBRARYS_FAULT)
def test_the_way_round_works(batch, name):
    (finding,) = batch[name].findings
    assert LIBRARYS_FAULT[name][2] in remarks_of_kind(finding, "help")[-1]
    batch[f"round-{name}"].assert_clean()


@pytest.mark.parametrize("name", USERS_FAULT)
def test_the_users_own_mistake_is_not_the_librarys(batch, name):
    (finding,) = batch[name].findings
    assert finding["library_cause"] is None
    assert remarks_of_kind(finding, "library") == []


def test_the_terminal_shows_the_librarys_line(batch):
    shown = re.search(
        r"library: the bug is in the-kit 2.1.*\n  --> kit/__init__.py:6, in smooth\n(.*)",
        batch.outcome.stderr,
    )
    assert shown and "window = torch.ones(3)" in shown[1]


SPREAD = """
    from accelerate import cpu_offload, dispatch_model
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(3, 3), nn.Linear(3, 3)
        def forward(self, x):
            return x + self.down(self.up(x))
    model, x = Block(), torch.ones(3).cuda()
    first_row = model.up.weight[0].detach().clone()
"""
# What follows `SPREAD`, with the finding's code and a part of its cause's line, and whether it then ends.
WITH_DEVICE_MAP = {
    "weight_read_outside_its_module": (
        "dispatch_model(model, {'up': 'cpu', 'down': 0})\n    row = model.up.weight[0]\n"
        "    assert torch.equal((x * row).cpu(), first_row)",
        ("offloaded-weight", "row = model.up.weight[0]", True),
    ),
    "device_taken_from_a_weight": (
        "cpu_offload(model, 'cuda')\n    moved = x.to(next(model.parameters()).device)\n    model(moved)",
        ("offloaded-weight", "moved = x.to(", False),
    ),
    "model_that_is_moved_afterwards": (
        "dispatch_model(model, {'up': 'cpu', 'down': 0})\n    model.to('cuda')",
        ("offloaded-weight", "model.to('cuda')", False),
    ),
    "block_on_two_gpus": (
        "dispatch_model(model, {'up': 0, 'down': 1})\n    model(x)",
        ("wrong-gpu", "dispatch_model(model", True),
    ),
}


@pytest.fixture(scope="module")
def dispatched(run_batch):
    programs = {name: f"{SPREAD}    {program}" for name, (program, _) in WITH_DEVICE_MAP.items()}
    preload = ("torch", "accelerate")
    return run_batch(programs, "--gpus", "2", "--keep-going", header=TORCH_HEADER, preload=preload)


@needs("accelerate")
@pytest.mark.parametrize("name", WITH_DEVICE_MAP)
def test_what_a_device_map_brings_about_is_the_users_to_mend(dispatched, name):
    case, (code, line, ends) = dispatched[name], WITH_DEVICE_MAP[name][1]
    (finding,) = case.findings
    assert (finding["code"], finding["library_cause"], case.status == 0) == (code, None, ends), case.stderr
    assert line in case.line_at(finding["cause"])
