"""The parts of a finding, and that odd programs do not break one."""

from diagnose.forked import run_all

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


def marked_text(result, span):
    return result.lines[span["line"] - 1][span["column"] : span["end_column"]]


def test_findings_in_detail(project):
    results, report = run_all(project, PROGRAMS)
    assert sorted(name for each in report["findings"] for name in each["tests"]) == sorted(PROGRAMS)
    findings = {name: result.findings[0] for name, result in results.items()}

    def remarks(name, part="remarks"):
        return [(each["kind"], results[name].line_at(each["place"])) for each in findings[name][part]]

    finding = findings["attribute"]
    assert finding["message"] == "`self.ramp` is on the CPU, but `größe` is on cuda:0"
    assert (finding["operator"], finding["wanted_device"]) == ("aten::mul", "cuda:0")
    assert [
        (
            each["name"],
            each["device"],
            each["dtype"],
            each["shape"],
            each["stray"],
            marked_text(results["attribute"], each["span"]),
        )
        for each in finding["arguments"]
    ] == [
        ("self", "cuda:0", "float32", [4, 8], False, "größe"),
        ("other", "cpu", "float32", [8], True, "self.ramp"),
    ]
    assert remarks("attribute", "path") == [
        ("made", "ramp = torch.linspace(0, 1, 8)"),
        ("derived", "self.ramp = ramp.square()"),
        ("assigned", "self.ramp = ramp.square()"),
        ("module-moved", 'model.to("cuda")'),
    ]
    assert ("bare-device", 'torch.device("cuda")') in remarks("attribute")
    assert [place["function"] for place in finding["origin_stack"]][-2] == "<module>"
    assert {"model", "self", "self.ramp"} == {each["name"] for each in finding["variables"] if each["stray"]}
    (layer,) = finding["modules"]["children"]
    assert [(each["name"], each["kind"], each["device"], each["stray"]) for each in layer["children"]] == [
        ("gain", "parameter", "cuda:0", False),
        ("ramp", "attribute", "cpu", True),
    ]

    assert ("forward", "doubled = w * 2") in remarks("backward")
    assert ("stale-device", "self.device = self.weight.device") in remarks("stale_device")
    assert findings["unknown_origin"]["cause"] is None
    assert findings["unknown_origin"]["cause_text"].startswith("not known")
    assert "TORCHDYNAMO_DISABLE=1" in findings["compiled"]["cause_text"]
    assert (findings["executed"]["cause"]["file"], findings["executed"]["cause"]["line"]) == ("<string>", 1)
    for name in (
        "spawned",
        "wrapped_by_a_library",
        "changed_file",
        "removed_file",
        "hostile_objects",
        "deep_recursion",
    ):
        assert "torch.rand(" in results[name].line_at(findings[name]["cause"]), name
    assert findings["hostile_objects"]["arguments"][1]["shape"] == [10**6, 10**6]
    assert not (project.folder / "touched").exists()
