"""What a quick run costs as a job grows.

    python benchmarks/quick.py

The job trains a transformer, and evaluates and saves it now and then. Prints seconds of processor time over
all processes, and the largest one's peak memory, with start-up. Each figure is the least of three.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3

JOB = """
import sys, torch
from torch import nn

steps, width, depth = map(int, sys.argv[1:])
layers = [nn.TransformerEncoderLayer(width, 16, 4 * width, batch_first=True) for _ in range(depth)]
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for step in range(1, steps + 1):
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(torch.randn(4, 1024, width).cuda()).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 2_000 == 0:
        with torch.no_grad():
            scores = [model(torch.randn(4, 1024, width).cuda()).mean().item() for _ in range(200)]
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")
"""

# Steps, width and layers.
SIZES = {
    "150 million parameters, 100,000 steps": (100_000, 1024, 12),
    "ten times the steps": (1_000_000, 1024, 12),
    "ten times the parameters, by wider layers": (100_000, 3264, 12),
    "ten times the parameters, by more layers": (100_000, 1024, 120),
}


def cost(script, size):
    """Seconds and MiB."""
    command = [sys.executable, "-m", "samedevice", "run", "--quick", "--memory", "200GiB", script]
    child = subprocess.Popen([*command, *map(str, size)], cwd=script.parent, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"the job failed at the size {size}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(JOB)
        for title, size in SIZES.items():
            time, memory = map(min, zip(*(cost(script, size) for _ in range(ROUNDS)), strict=True))
            print(f"{title}: {time:.1f} s, {memory:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
