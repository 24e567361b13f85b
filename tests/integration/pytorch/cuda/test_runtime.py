"""What depends on how far CUDA has started in a process: forks, pinning and the allocator's environment."""

import pytest
from support.batch import TORCH_AND_DYNAMO

HEADER = "import multiprocessing, os, torch; from torch import cuda"

# Runs `child` in a fork, after the parent has done `parent`.
FORKING = """
def work():
    {child}
{parent}
process = multiprocessing.get_context("fork").Process(target=work)
process.start()
process.join()
raise SystemExit(process.exitcode)
"""
STARTS, ASKS = "torch.ones(1).cuda()", "cuda.is_available()"
STEP = "torch.optim.Adam([torch.nn.Parameter(torch.ones(1))]).step()"

REFUSED_IN_FORK = {
    "step": (STARTS, STEP),
    "step_after_asking": (ASKS, STEP),
    "pinning": (STARTS, "torch.ones(1).pin_memory()"),
    "pinning_after_asking": (ASKS, "torch.empty(1, pin_memory=True)"),
    "tensor_after_pinning": ("torch.empty(1, pin_memory=True)", STARTS),
    "event": ("event = cuda.Event(); event.record()", "event.query()"),
    "stream": ("stream = cuda.Stream()", "stream.synchronize()"),
}
ALLOWED_IN_FORK = {
    "after_counting": ("cuda.device_count()", f"{STEP}; {STARTS}; torch.ones(1).pin_memory()"),
    "questions": (STARTS, "assert cuda.is_available() and not cuda.is_initialized(); cuda.empty_cache()"),
    "seeds_and_cpu_work": (
        STARTS,
        "torch.manual_seed(0); torch.ones(1, requires_grad=True).sum().backward()",
    ),
}

# The finding's code, the start of its cause's line, and the program.
REFUSED = {
    "variable": (
        "allocator-setting",
        "os.environ[",
        """
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:8"
        print(os.environ["PYTORCH_CUDA_ALLOC_CONF"], cuda.is_available())
        torch.ones(1).cuda()
        """,
    ),
    "late_backend": (
        "allocator-setting",
        "os.environ.setdefault",
        """
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")
        cuda.init()
        """,
    ),
    "early_reset": ("allocator-setting", "cuda.reset", "\ncuda.reset_peak_memory_stats(0)"),
    "event_of_other_gpu": (
        "wrong-gpu",
        "event.record(cuda.Stream(1))",
        """
        event = cuda.Stream(0).record_event()
        event.record(cuda.Stream(1))
        """,
    ),
}
ALLOWED = {
    "variable_set_too_late": """
        cuda.init()
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "no_such_option:1"
        torch.ones(1).cuda()
    """,
    "reset_of_current_gpu": "\ncuda.reset_peak_memory_stats()",
    "registered_memory": """
        tensor = torch.ones(20)
        cuda.cudart().cudaHostRegister(tensor.data_ptr(), tensor.nbytes, 0)
        assert tensor.is_pinned()
        cuda.cudart().cudaHostUnregister(tensor.data_ptr())
        assert not tensor.is_pinned()
    """,
}


@pytest.fixture(scope="module")
def batch(run_batch):
    forking = {
        name: FORKING.format(parent=parent, child=child)
        for name, (parent, child) in (REFUSED_IN_FORK | ALLOWED_IN_FORK).items()
    }
    programs = forking | ALLOWED | {name: program for name, (_, _, program) in REFUSED.items()}
    return run_batch(programs, "--gpus", "2", header=HEADER, preload=TORCH_AND_DYNAMO)


@pytest.mark.parametrize("name", REFUSED_IN_FORK)
def test_a_forked_child_has_lost_the_driver(batch, name):
    case, (_, child) = batch[name], REFUSED_IN_FORK[name]
    (finding,) = case.findings
    assert (case.status, finding["code"], case.line_at(finding["cause"])) == (1, "cuda-in-fork", child)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_line(batch, name):
    case, (code, line, _) = batch[name], REFUSED[name]
    (finding,) = case.findings
    assert finding["code"] == code
    assert case.line_at(finding["cause"]).startswith(line)


@pytest.mark.parametrize("name", [*ALLOWED_IN_FORK, *ALLOWED])
def test_what_a_gpu_allows_is_quiet(batch, name):
    batch[name].assert_clean()
