"""What a run reports when ranks go wrong."""

from harness import failing_functions

# Ranks are forked, which saves importing torch in each.
FORKED = """
import multiprocessing, os, time, torch, torch.distributed as dist

def start(rank, function):
    dist.init_process_group("nccl", f"file://{os.getcwd()}/{function.__name__}", rank=rank, world_size=2)
    function(rank)

def launch(*functions):
    for function in functions:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=start, args=(rank, function)) for rank in (0, 1)]
        [rank.start() for rank in ranks]
        [rank.join(200) for rank in ranks]
        print(function.__name__, [rank.exitcode for rank in ranks], flush=True)
        [rank.kill() for rank in ranks]
"""


def run_forked(project, program):
    project.write("forked.py", FORKED)
    return project.run(program, "--gpus", 2)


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
    outcome = torchrun("main.py")
    (finding,) = outcome.findings
    assert (outcome.status, finding["code"], finding["ranks"]) == (1, "cpu-collective", [0, 1])
    assert finding["cause"]["line"] == 5
    assert "`correct` is on the CPU" in finding["message"]


def test_nccls_rules(project):
    outcome = run_forked(
        project,
        """
        from forked import *

        def no_set_device(rank):
            dist.all_gather_object([None, None], rank)

        def same_visible_gpu(rank):
            dist.barrier(device_ids=[1])

        def cpu_model(rank):
            torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))

        def cpu_outputs(rank):
            outputs = [torch.empty(1), torch.empty(1)]
            dist.all_gather(outputs, torch.ones(1, device=rank))

        def outputs_on_first_gpu(rank):
            outputs = [torch.empty(1).cuda() for _ in range(2)]
            dist.all_gather(outputs, torch.ones(1, device=rank))

        def transposed(rank):
            dist.broadcast(torch.ones(2, 2, device=rank).T, 0)

        def gloo_send(rank):
            dist.send(torch.ones(1, device=rank), 1 - rank, dist.new_group(backend="gloo"))

        launch(no_set_device, same_visible_gpu, cpu_model, cpu_outputs, outputs_on_first_gpu)
        launch(transposed, gloo_send)
        """,
    )
    found = [(finding["code"], finding["ranks"]) for finding in outcome.findings]
    assert dict(zip(failing_functions(outcome.findings), found, strict=True)) == {
        "no_set_device": ("duplicate-gpu", [0, 1]),
        "same_visible_gpu": ("duplicate-gpu", [0, 1]),
        "cpu_model": ("model-not-moved", [0, 1]),
        "cpu_outputs": ("cpu-collective", [0, 1]),
        "outputs_on_first_gpu": ("wrong-gpu", [1]),
        "transposed": ("unsupported-collective", [0, 1]),
        "gloo_send": ("must-be-on-cpu", [0, 1]),
    }


def test_no_rank_is_left_waiting(project):
    outcome = run_forked(
        project,
        """
        from forked import *

        def one_fails(rank):
            tensor = torch.ones(2, device=rank)
            dist.barrier()
            if rank:
                dist.irecv(tensor.clone(), 0)
                dist.isend(tensor, 0)
                tensor + torch.ones(2)
            dist.all_reduce(tensor)

        def one_is_killed(rank):
            dist.barrier()
            if rank:
                os._exit(9)
            dist.recv(torch.ones(2, device=rank), 1)

        def sender_ends_first(rank):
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

        launch(one_fails, one_is_killed, sender_ends_first)
        """,
    )
    assert outcome.stdout == "one_fails [1, 1]\none_is_killed [1, 9]\nsender_ends_first [0, 0]\n", (
        outcome.stderr
    )
    assert [(each["code"], each["ranks"]) for each in outcome.findings] == [("factory-without-device", [1])]


def test_a_tensor_that_a_queue_drops_is_a_finding(project):
    outcome = project.run("""
        import torch
        queue = torch.multiprocessing.get_context("spawn").Queue()
        queue.put(torch.ones(1, device="cuda"))
        queue.put({"received": queue.get()})
        queue.put(None)
        assert queue.get() is None
    """)
    assert [(each["code"], each["cause"]["line"]) for each in outcome.findings] == [
        ("forwarded-gpu-tensor", 4)
    ]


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
