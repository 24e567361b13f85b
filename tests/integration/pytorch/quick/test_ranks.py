"""Ranks skip the same rounds, although only one of them evaluates and saves."""

import pytest
from support.project import failing_place

pytestmark = pytest.mark.slow

JOB = """
    import os, torch, torch.distributed as dist
    from torch import nn
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.utils.data import DataLoader, DistributedSampler

    rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    data = torch.zeros(1, 8192).expand(1_000_000, 8192)
    for wrap in (nn.parallel.DistributedDataParallel, FullyShardedDataParallel):
        model = wrap(nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(4))).cuda())
        optimizer = torch.optim.AdamW(model.parameters())
        step = 0
        for epoch in range(100):
            for x in DataLoader(data, 64, sampler=DistributedSampler(data, shuffle=False)):
                loss = model(x.cuda()).mean()
                loss.backward()
                optimizer.step()
                step += 1
                if rank == 0 and step % 5_000 == 0:
                    print("logged", flush=True)
                if rank == 1 and step == 123_456:
                    loss.detach().numpy()
        steps = torch.tensor(step).cuda()
        dist.all_reduce(steps)
        assert steps.item() == 2 * 100 * 7_813
    dist.destroy_process_group()
"""


def test_ddp_and_fsdp_reach_their_end_and_one_ranks_bug_is_found(project, free_port):
    project.write("main.py", JOB)
    ranks = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    flags = ["--quick", "--keep-going", "--gpus", 2]
    outcome = project.reporting("run", *flags, "-m", "torch.distributed.run", *ranks, "main.py")
    assert outcome.report["program_exit"] == 0, outcome.stderr
    assert "logged" in outcome.stdout
    (finding,) = outcome.findings
    assert (finding["ranks"], finding["count"], failing_place(finding)["line"]) == ([1], 2, 23)
