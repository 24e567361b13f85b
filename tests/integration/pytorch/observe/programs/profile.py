import gc

import pytest
import torch
from torch import nn

KEPT = []


def copies():
    x = torch.ones(1000).cuda()  # up
    y = x.to("cuda:1")  # across
    y[:10].to("cpu", non_blocking=True)  # down
    torch.cuda.synchronize(1)  # wait
    torch.cuda.current_stream().query()


def in_backward():
    loss = torch.ones(100, requires_grad=True).cuda().square().sum()
    loss.backward()  # gradient


def a_peak():
    torch.empty(2**25, dtype=torch.uint8, device="cuda:1")
    torch.cuda.reset_peak_memory_stats(1)


def a_slow_loop():
    for _ in range(60):
        mask = torch.ones(8).cuda()  # repeated-upload
        batch = torch.randn(8).cuda()
        (batch * mask).sum().item()  # wait-in-loop


def a_quick_loop():
    total = torch.zeros((), device="cuda")
    for step in range(1500):
        total += torch.randn(8).cuda().sum()
        if step % 100 == 0:
            total.item()


def models():
    large, small = nn.Sequential(nn.Linear(1000, 1000)), nn.Linear(1000, 10)
    hidden = large(torch.ones(1000))  # model-on-cpu
    small(hidden)
    nn.Linear(1000, 1000).cuda()(hidden.cuda())


def debug_mode():
    x, pinned = torch.ones(4, device="cuda"), torch.ones(4).pin_memory()
    torch.cuda.set_sync_debug_mode("error")
    assert torch.cuda.get_sync_debug_mode() == 2
    for wait in (x.cpu, x[0].item, x.nonzero, pinned.cuda, torch.cuda.current_stream().synchronize):
        with pytest.raises(RuntimeError, match="called a synchronizing CUDA operation"):
            wait()
    x.sum(), x.to("cuda:1"), pinned.cuda(non_blocking=True), torch.ones(4).copy_(x, non_blocking=True)
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("warn")
    with pytest.warns(UserWarning, match="called a synchronizing CUDA operation") as seen:
        x.cpu()
    assert seen[0].filename == __file__
    torch.cuda.set_sync_debug_mode("default")


def growth():
    deep = nn.Sequential(*(nn.Linear(64, 64) for _ in range(20))).cuda()
    for _ in range(3):
        epoch = []
        for _ in range(12):
            epoch.append(torch.ones(2**17, device="cuda"))
            KEPT.append(torch.ones(2**14, device="cuda"))  # memory-growth
    deep(torch.ones(2048, 64, device="cuda"))


for part in (copies, in_backward, a_peak, a_slow_loop, a_quick_loop, models, debug_mode, growth):
    part()
    gc.collect()
