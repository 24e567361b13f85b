"""The parts of a finding, and that odd programs do not break one."""

import operator

import pytest
from support.batch import TORCH_HEADER

PROGRAMS = {
    "attribute": """
        class Filter(nn.Module):
            def __init__(self):
                super().__init__()
                self.gain = nn.Parameter(torch.ones(8))
                ramp = torch.linspace(0, 1, 8)
                self.ramp = ramp.square()
            def forward(self, größe):
                return größe * self.ramp
        torch.device("cuda")
        model = nn.Sequential(Filter())
        model.to("cuda")
        model(torch.ones(4, 8).cuda())
    """,
    "backward": """
        w = torch.ones(3, device="cuda", requires_grad=True)
        doubled = w * 2
        doubled.register_hook(lambda grad: grad * torch.ones(3))
        doubled.sum().backward()
    """,
    "stale_device": """
        class Net(nn.Linear):
            def __init__(self):
                super().__init__(3, 1)
                self.device = self.weight.device
            def forward(self, x):
                return x + torch.ones(3, device=self.device)
        Net().cuda()(torch.ones(3).cuda())
    """,
    "spawned": """
        def work(rank):
            stray = torch.rand(3)
            torch.ones(3).cuda() + stray
        torch.multiprocessing.start_processes(work, start_method="fork")
    """,
    "wrapped_by_a_library": """
        from pathlib import Path
        Path("site-packages/wrapping.py").write_text(
            "def add(a, b):\\n try: return a + b\\n except RuntimeError as e: raise ValueError('no') from e"
        )
        import sys; sys.path.append("site-packages")
        import wrapping
        stray = torch.rand(3)
        wrapping.add(torch.ones(3).cuda(), stray)
    """,
    "unknown_origin": """
        stray = torch.from_dlpack(np.ones(3))
        torch.ones(3).cuda() + stray
    """,
    "compiled": """
        stray = torch.rand(3)
        torch.compile(lambda x: x + stray, backend="eager")(torch.ones(3).cuda())
    """,
    "executed": """
        exec("stray = torch.rand(3)\\ntorch.ones(3).cuda() + stray")
    """,
    "changed_file": """
        stray = torch.rand(3)
        open(__file__, "w").write("(")
        torch.ones(3).cuda() + stray
    """,
    "removed_file": """
        stray = torch.rand(3)
        import os; os.remove(__file__)
        torch.ones(3).cuda() + stray
    """,
    "hostile_objects": """
        class Hostile:
            def __repr__(self, *_):
                open("touched", "w")
                raise SystemExit(9)
            __getattribute__ = __iter__ = __len__ = __bool__ = __eq__ = __str__ = __repr__
            __hash__ = object.__hash__
        class Loud(torch.Tensor):
            __repr__ = Hostile.__repr__
        thing = Hostile()
        table = {thing: thing, "many": [[n] for n in range(300_000)]}
        table["cycle"] = table
        stray = torch.rand(1).expand(10**6, 10**6).as_subclass(Loud)
        torch.mm(torch.ones(1, 1).cuda().expand(1, 10**6), stray)
    """,
    "deep_recursion": """
        def climb(depth):
            return climb(depth - 1) + 1 if depth else torch.rand(3)
        torch.ones(3).cuda() + climb(800)
    """,
}


@pytest.fixture(scope="module")
def batch(run_batch):
    return run_batch(PROGRAMS, "--gpus", "2", header=TORCH_HEADER)


def marked_text(case, span):
    return case.lines[span["line"] - 1][span["column"] : span["end_column"]]


def kinds_and_lines(case, part):
    """For the remarks in one part of the case's finding."""
    return [(remark["kind"], case.line_at(remark["place"])) for remark in case.findings[0][part]]


@pytest.mark.parametrize("name", PROGRAMS)
def test_there_is_one_finding(batch, name):
    assert [finding["tests"] for finding in batch[name].findings] == [[name]]


def test_the_operator_and_its_arguments(batch):
    case = batch["attribute"]
    (finding,) = case.findings
    assert finding["message"] == "`self.ramp` is on the CPU, but `größe` is on cuda:0"
    assert (finding["operator"], finding["wanted_device"]) == ("aten::mul", "cuda:0")
    facts = operator.itemgetter("name", "device", "dtype", "shape", "stray")
    assert [(*facts(argument), marked_text(case, argument["span"])) for argument in finding["arguments"]] == [
        ("self", "cuda:0", "float32", [4, 8], False, "größe"),
        ("other", "cpu", "float32", [8], True, "self.ramp"),
    ]


def test_the_history_of_the_stray(batch):
    case = batch["attribute"]
    assert kinds_and_lines(case, "path") == [
        ("made", "ramp = torch.linspace(0, 1, 8)"),
        ("derived", "self.ramp = ramp.square()"),
        ("assigned", "self.ramp = ramp.square()"),
        ("module-moved", 'model.to("cuda")'),
    ]
    assert [place["function"] for place in case.findings[0]["origin_stack"]][-2] == "<module>"


def test_the_variables_and_modules_that_hold_the_stray(batch):
    (finding,) = batch["attribute"].findings
    holders = {variable["name"] for variable in finding["variables"] if variable["stray"]}
    assert holders == {"model", "self", "self.ramp"}
    (layer,) = finding["modules"]["children"]
    assert list(map(operator.itemgetter("name", "kind", "device", "stray"), layer["children"])) == [
        ("gain", "parameter", "cuda:0", False),
        ("ramp", "attribute", "cpu", True),
    ]


@pytest.mark.parametrize(
    ("name", "kind", "line"),
    [
        ("attribute", "bare-device", 'torch.device("cuda")'),
        ("backward", "forward", "doubled = w * 2"),
        ("stale_device", "stale-device", "self.device = self.weight.device"),
    ],
)
def test_a_remark_points_at_its_line(batch, name, kind, line):
    assert (kind, line) in kinds_and_lines(batch[name], "remarks")


def test_an_unknown_origin_is_admitted(batch):
    (finding,) = batch["unknown_origin"].findings
    assert finding["cause"] is None
    assert finding["cause_text"].startswith("not known")


def test_compiled_code_gets_advice(batch):
    assert "TORCHDYNAMO_DISABLE=1" in batch["compiled"].findings[0]["cause_text"]


def test_the_cause_may_be_in_an_executed_string(batch):
    cause = batch["executed"].findings[0]["cause"]
    assert (cause["file"], cause["line"]) == ("<string>", 1)


@pytest.mark.parametrize(
    "name",
    ["spawned", "wrapped_by_a_library", "changed_file", "removed_file", "hostile_objects", "deep_recursion"],
)
def test_the_cause_is_found_in_an_odd_program(batch, name):
    case = batch[name]
    assert "torch.rand(" in case.line_at(case.findings[0]["cause"])


def test_no_method_of_the_programs_objects_is_called(batch):
    case = batch["hostile_objects"]
    assert case.findings[0]["arguments"][1]["shape"] == [10**6, 10**6]
    assert not (batch.folder / "touched").exists()
