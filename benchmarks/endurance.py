"""Resident memory over 100,000 training steps: `samedevice run benchmarks/endurance.py`. Linux only."""

import os
from pathlib import Path

import torch
from torch import nn

STEPS, SAMPLES = 100_000, 5


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main() -> None:
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 4).cuda()).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        if step % (STEPS // SAMPLES) == 0:
            print(f"step {step}: {resident_mib():.1f} MiB resident, {torch.cuda.memory_allocated()} B on GPU")


if __name__ == "__main__":
    main()
