"""What cannot be simulated is a limit, which says what was needed."""

import json
from pathlib import Path


def test_every_declined_name_raises_cannot_simulate(project, subtests):
    outcome = project.reporting("run", Path(__file__).with_name("programs") / "call_declined_names.py")
    assert (outcome.status, outcome.findings) == (3, []), outcome.stderr
    calls = json.loads(outcome.stdout)
    assert {"cuda.MemPool", "cuda.memory_snapshot"} < {call["path"] for call in calls}
    limits = [f"samedevice cannot simulate {limit['needed']}" for limit in outcome.report["limits"]]
    for call in calls:
        with subtests.test(call["path"]):
            assert "instead" not in call
            assert call["needed"] in call["refusal"]
            assert call["refusal"] in limits


# Besides those in the table of declined names. The sensors, which come last, work with NVML's bindings.
OTHER_LIMITS = """
    get_results write_file enable_cuda_sanitizer _create_jit_fn _dump_snapshot _get_current_allocator
    _use_uvm
    debug_dump raw_cuda_graph raw_cuda_graph_exec get_graph_data get_currently_capturing_graph
    begin_capture_to_if_node begin_capture_to_while_node end_capture_to_conditional_node
    set_conditional_handle_for_current_node
    clock_rate memory_usage power_draw temperature utilization"""


def test_every_name_of_cuda_and_its_backends_works_or_is_a_known_limit(project):
    outcome = project.reporting("run", "--gpus", "2", Path(__file__).with_name("programs") / "walk_api.py")
    assert (outcome.status, outcome.findings, outcome.report["program_exit"]) == (3, [], 0), outcome.stderr
    walk = json.loads(outcome.stdout)
    outcomes, known_limits = walk["outcomes"], {*walk["declined"], *OTHER_LIMITS.split()}
    assert outcomes["cudart.cudaStreamDestroy"] == outcomes["backends.cudnn.benchmark_limit"] == "works"
    assert outcomes["cuda.graphs.graph_pool_handle"] == "works"
    unexpected = {
        path: result
        for path, result in outcomes.items()
        if result != "works" and not (result == "limit" and known_limits & set(path.split(".")))
    }
    assert unexpected == {}


def test_the_stream_sanitizer_is_a_limit_when_its_variable_asks_for_it(project):
    program = """
        import torch
        ones, side = torch.ones(2, device="cuda"), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            print(ones.add_(1).sum().item())
    """
    outcome = project.run(program, env={"TORCH_CUDA_SANITIZER": "1"})
    assert (outcome.status, outcome.stdout) == (3, "4.0\n"), outcome.stderr
    assert "sanitizer" in outcome.report["limits"][0]["needed"]


def test_limits_are_named_even_when_caught(project):
    outcome = project.run(
        """
        import torch, torch.utils.cpp_extension
        for needs_more in (
            lambda: torch.cudnn_affine_grid_generator(torch.ones(1, 2, 3, device="cuda"), 1, 1, 2, 2),
            torch.cuda.MemPool,
            lambda: torch.utils.cpp_extension.load("kernels", ["kernels.cu"]),
        ):
            try:
                needs_more()
            except RuntimeError:
                pass
        raise ImportError("libcudart.so.12: cannot open shared object file")
        """
    )
    assert (outcome.status, outcome.findings) == (3, [])
    expected = (
        "aten::cudnn_affine_grid_generator",
        "memory pools",
        "extension kernels",
        "real CUDA",
    )
    for name, limit in zip(expected, outcome.report["limits"], strict=True):
        assert name in limit["needed"]
