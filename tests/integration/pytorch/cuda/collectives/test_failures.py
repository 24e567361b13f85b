"""What a run reports when ranks go wrong."""

import textwrap

import pytest
from support.project import failing_functions

# Runs the function `work` on two ranks, and prints their statuses. They are forked, to save importing torch.
TWO_RANKS = """
import multiprocessing, os, time, torch, torch.distributed as dist

def work(rank):
{body}

def start(rank):
    dist.init_process_group("nccl", f"file://{{__file__}}.store", rank=rank, world_size=2)
    work(rank)

ranks = [multiprocessing.get_context("fork").Process(target=start, args=[rank]) for rank in (0, 1)]
for process in ranks:
    process.start()
for process in ranks:
    process.join(120)
print([process.exitcode for process in ranks], flush=True)
for process in ranks:
    process.kill()
"""

# The finding's code, the ranks that have it, and what each rank does.
AGAINST_NCCLS_RULES = {
    "no_set_device": ("duplicate-gpu", [0, 1], "dist.all_gather_object([None, None], rank)"),
    "same_visible_gpu": ("duplicate-gpu", [0, 1], "dist.barrier(device_ids=[1])"),
    "cpu_model": (
        "model-not-moved",
        [0, 1],
        "torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))",
    ),
    "cpu_outputs": (
        "cpu-collective",
        [0, 1],
        """
        outputs = [torch.empty(1), torch.empty(1)]
        dist.all_gather(outputs, torch.ones(1, device=rank))
        """,
    ),
    "outputs_on_first_gpu": (
        "wrong-gpu",
        [1],
        """
        outputs = [torch.empty(1).cuda() for _ in range(2)]
        dist.all_gather(outputs, torch.ones(1, device=rank))
        """,
    ),
    "transposed": ("unsupported-collective", [0, 1], "dist.broadcast(torch.ones(2, 2, device=rank).T, 0)"),
    "gathered_shape": (
        "unsupported-collective",
        [0, 1],
        "dist.gather(torch.ones((), device=rank), [torch.ones(1, device=rank)] * 2, rank)",
    ),
    "scattered_from_cpu": (
        "cpu-collective",
        [0, 1],
        """
        whole = torch.ones(2)
        dist.reduce_scatter_tensor(torch.ones(1, device=rank), whole)
        """,
    ),
    "gloo_parameter": (
        "unsupported-collective",
        [0, 1],
        'dist.broadcast(torch.ones(1, device=rank, requires_grad=True), 0, dist.new_group(backend="gloo"))',
    ),
    "gloo_send": (
        "must-be-on-cpu",
        [0, 1],
        'dist.send(torch.ones(1, device=rank), 1 - rank, dist.new_group(backend="gloo"))',
    ),
}

# The ranks' statuses, the code and the ranks of each finding, and what each rank does.
ONE_RANK_ENDS_EARLY = {
    "one_fails": (
        [1, 1],
        [("factory-without-device", [1])],
        """
        tensor = torch.ones(2, device=rank)
        dist.barrier()
        if rank:
            dist.irecv(tensor.clone(), 0)
            dist.isend(tensor, 0)
            tensor + torch.ones(2)
        dist.all_reduce(tensor)
        """,
    ),
    "one_is_killed": (
        [1, 9],
        [],
        """
        dist.barrier()
        if rank:
            os._exit(9)
        dist.recv(torch.ones(2, device=rank), 1)
        """,
    ),
    "sender_ends_first": (
        [0, 0],
        [],
        """
        tensor = torch.full([100_000], rank, device=rank)
        if rank:
            dist.send(tensor, 0)
            dist.destroy_process_group()
            open("sent", "w").close()
        else:
            while not os.path.exists("sent"):
                time.sleep(0.1)
            dist.recv(tensor, 1)
            assert tensor.min() == 1
        """,
    ),
}

FORWARDED_TENSOR = """\
    import torch
    queue = torch.multiprocessing.get_context("spawn").Queue()
    queue.put(torch.ones(1, device="cuda"))
    queue.put({"received": queue.get()})
    queue.put(None)
    assert queue.get() is None
"""


@pytest.fixture(scope="module")
def batch(run_batch):
    programs = {
        name: TWO_RANKS.format(body=textwrap.indent(textwrap.dedent(body), "    "))
        for name, (_, _, body) in (AGAINST_NCCLS_RULES | ONE_RANK_ENDS_EARLY).items()
    }
    return run_batch(programs | {"forwarded_tensor": FORWARDED_TENSOR}, "--gpus", "2")


def codes_and_ranks(case):
    return [(finding["code"], finding["ranks"]) for finding in case.findings]


@pytest.mark.parametrize("name", AGAINST_NCCLS_RULES)
def test_nccls_rules(batch, name):
    code, ranks, _ = AGAINST_NCCLS_RULES[name]
    case = batch[name]
    assert codes_and_ranks(case) == [(code, ranks)], case.stderr
    assert failing_functions(case.findings) == ["work"]


@pytest.mark.parametrize("name", ONE_RANK_ENDS_EARLY)
def test_no_rank_is_left_waiting(batch, name):
    statuses, findings, _ = ONE_RANK_ENDS_EARLY[name]
    case = batch[name]
    assert case.stdout.endswith(f"{statuses}\n"), case.stderr  # some releases of Gloo print too
    assert codes_and_ranks(case) == findings


def test_a_tensor_that_a_queue_drops_is_a_finding(batch):
    (finding,) = batch["forwarded_tensor"].findings
    assert (finding["code"], finding["cause"]["line"]) == ("forwarded-gpu-tensor", 4)


def test_a_cpu_tensor_is_traced_and_the_ranks_are_merged(project, torchrun):
    project.write(
        "main.py",
        """
        import os, signal, torch, torch.distributed as dist
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # or torchrun may end the slower rank first
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        correct = torch.tensor([41])
        dist.all_reduce(correct)
        """,
    )
    outcome = torchrun(project, "main.py")
    (finding,) = outcome.findings
    assert (outcome.status, finding["code"], finding["ranks"]) == (1, "cpu-collective", [0, 1])
    assert finding["cause"]["line"] == 5
    assert "`correct` is on the CPU" in finding["message"]


def test_limits_are_not_findings(project):
    outcome = project.run("""
        import torch, torch.distributed as dist, torch.distributed._symmetric_memory as symmetric
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        try:
            dist.group.WORLD._enable_collectives_timing()
        finally:
            symmetric.empty(4, device="cuda")
    """)
    assert (outcome.status, outcome.findings) == (3, [])
    needed = [limit["needed"] for limit in outcome.report["limits"]]
    assert needed == ["the timing of collectives", "symmetric memory"]
