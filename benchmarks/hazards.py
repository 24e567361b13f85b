"""What watching pinned copies and memory adds to a training step of a tiny MLP, the worst case.

    samedevice run benchmarks/hazards.py
    samedevice run --profile benchmarks/hazards.py

Prints microseconds of processor time for each step: the median of alternating rounds.
"""

import statistics
import time

import torch
from torch import nn

ROUNDS, STEPS = 15, 100

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters())


def train(non_blocking, keep_batch):
    start = time.process_time()
    for _ in range(STEPS):
        batch = torch.randn(8, 16).pin_memory()
        inputs = batch.to("cuda", non_blocking=non_blocking)
        if not keep_batch:
            del batch
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
    return (time.process_time() - start) / STEPS * 1e6


KINDS = {"blocking": (False, True), "batch dropped": (True, False), "batch kept": (True, True)}
rounds = [{name: train(*options) for name, options in KINDS.items()} for _ in range(ROUNDS)]
for name in KINDS:
    print(f"{name}: {statistics.median(times[name] for times in rounds):.0f}")
