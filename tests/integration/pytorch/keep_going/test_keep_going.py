"""What --keep-going counts, what it raises as usual, and that programs cannot tell that they are watched."""

import pytest
from support.batch import TORCH_HEADER

BUG = "torch.ones(3).cuda() + torch.ones(3)"

EXPECTING = {
    "own_try": f"""
        def attempt():
            return {BUG}
        for kinds in (RuntimeError, (ValueError, Exception)):
            try:
                attempt()
            except kinds:
                continue
            raise AssertionError
    """,
    "context_managers": f"""
        import contextlib, unittest, pytest
        with pytest.raises(RuntimeError, match="same device"):
            {BUG}
        with unittest.TestCase().assertRaises(RuntimeError):
            {BUG}
        expectation = pytest.raises(RuntimeError)
        with expectation:
            {BUG}
        with contextlib.suppress(RuntimeError):
            {BUG}
            raise AssertionError
    """,
    "given_as_a_function": f"""
        import unittest, pytest
        unittest.TestCase().assertRaises(RuntimeError, lambda: {BUG})
        pytest.raises(TypeError, torch.ones(1).cuda().numpy)
    """,
    "probe_in_a_library": """
        from pathlib import Path
        Path("site-packages/probing.py").write_text(
            "def works(x):\\n try: x.numpy()\\n except Exception: return False\\n return True"
        )
        import sys; sys.path.append("site-packages")
        import probing
        assert not probing.works(torch.ones(1).cuda())
    """,
    "around_backward": """
        import pytest
        w = torch.ones(3, device="cuda", requires_grad=True)
        w.register_hook(lambda grad: grad * torch.ones(3))
        with pytest.raises(RuntimeError):
            w.sum().backward()
    """,
    "around_replicas": """
        import pytest
        class Net(nn.Linear):
            def forward(self, x):
                return x + torch.ones(3)
        with pytest.raises(RuntimeError):
            nn.DataParallel(Net(3, 1).cuda())(torch.ones(2, 3).cuda())
    """,
}

NOT_EXPECTING = {
    "other_exception": f"""
        try:
            {BUG}
        except (KeyboardInterrupt, ValueError):
            raise SystemExit(1)
        finally:
            pass
    """,
    "logged_and_raised": f"""
        try:
            {BUG}
        except Exception as error:
            print(error)
            raise
    """,
    "handler_for_memory": f"""
        try:
            {BUG}
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
    """,
    "in_the_handler": f"""
        try:
            raise RuntimeError
        except RuntimeError:
            {BUG}
    """,
    "in_a_thread_pool": f"""
        from concurrent.futures import ThreadPoolExecutor
        ThreadPoolExecutor().submit(lambda: {BUG}).result()
    """,
    "beneath_a_librarys_look_alike": f"""
        from pathlib import Path
        Path("site-packages/checks.py").write_text("def check_never_raises(step): step()")
        import sys; sys.path.append("site-packages")
        import checks
        checks.check_never_raises(lambda: {BUG})
    """,
}

COUNTED = """
    import resource
    class Filter(nn.Module):
        def __init__(self):
            super().__init__()
            self.ramp = torch.linspace(0, 1, 8)
        def forward(self, x):
            x = x * self.ramp
            x = x + self.ramp[None]
            x = x - 2 * self.ramp
            x = torch.maximum(x, self.ramp)
            return x @ self.ramp
    model, peaks = Filter().cuda(), []
    for step in range(1000):
        model(torch.ones(8).cuda())
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    assert peaks[-1] < 1.01 * peaks[100]
"""

SECOND_BUG_BEHIND_THE_FIRST = """
    torch.mm(torch.ones(2, 3).cuda(), torch.ones(4, 5))
"""

UNNOTICED = """
    import pickle, traceback, types, weakref
    assert type(torch.add) is types.BuiltinFunctionType and pickle.loads(pickle.dumps(torch.add)) is torch.add
    assert type(torch.Tensor.add) is types.MethodDescriptorType
    assert not torch.overrides.has_torch_function((torch.ones(1),))

    def scaled(x):
        return torch.add(x, 1).relu()[0] * torch.ones(2, device=x.device)
    x = torch.ones(2, 2).cuda()
    assert torch.jit.script(scaled)(x).tolist() == [2, 2]
    assert torch.compile(scaled, backend="eager", fullgraph=True)(x).tolist() == [2, 2]
    assert torch.func.jacrev(scaled)(x).sum() == 2

    class Subclass(torch.Tensor):
        pass
    assert type(x.as_subclass(Subclass)[0]) is Subclass
    assert vars(x) == {} and not weakref.getweakrefs(x)
    torch.utils.swap_tensors(torch.ones(1), torch.ones(2))

    try:
        x + torch.ones(2)
    except RuntimeError as error:
        assert len(traceback.extract_tb(error.__traceback__)) == 1
        assert str(pickle.loads(pickle.dumps(error))) == str(copy.deepcopy(error)) == str(error)
    freed = weakref.ref(x)
    del x
    assert freed() is None
"""


@pytest.fixture(scope="module")
def batch(run_batch):
    others = {"counted": COUNTED, "second_bug": SECOND_BUG_BEHIND_THE_FIRST, "unnoticed": UNNOTICED}
    programs = EXPECTING | NOT_EXPECTING | others
    return run_batch(
        programs, "--gpus", "2", "--keep-going", header=TORCH_HEADER, preload=("torch", "pytest")
    )


@pytest.mark.parametrize("name", EXPECTING)
def test_an_error_that_the_program_expects_is_raised(batch, name):
    batch[name].assert_clean()


@pytest.mark.parametrize("name", NOT_EXPECTING)
def test_any_other_error_is_recorded_and_got_past(batch, name):
    case = batch[name]
    assert (case.status, len(case.findings)) == (0, 1), case.stderr


def test_the_program_cannot_tell_that_it_is_watched(batch):
    batch["unnoticed"].assert_clean()


def test_repeats_are_counted_and_take_no_memory(batch):
    case = batch["counted"]
    assert case.status == 0, case.stderr
    assert [(finding["code"], finding["count"]) for finding in case.findings] == [
        ("left-behind-attribute", 5000)
    ]


def test_a_second_bug_behind_the_first_is_named(batch):
    case = batch["second_bug"]
    (finding,) = case.findings
    assert "same device" in case.stderr
    assert "cannot be multiplied" in finding["remarks"][-1]["text"]
