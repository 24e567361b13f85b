"""PyTorch training under `samedevice run`, origins on, beside plain Python on the CPU: time and peak memory.

Usage: python benchmarks/speed.py [--card NAME] [MODEL...]

Each model gets two processes of one thread. They take turns at a round of steps, so that both meet the same
load on the machine, and the figure is the median ratio of their processor times.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time

ROUNDS, START_UPS = 21, 7
STEPS = {"transformer": 8, "convolution": 8, "lstm": 20, "tiny": 150}
PLAIN, VIRTUAL = [sys.executable], [sys.executable, "-m", "samedevice", "run"]
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1"}


def build(name):
    from torch import nn

    if name == "transformer":
        return nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0), (32, 8, 128)
    if name == "convolution":
        layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3)]
        return nn.Sequential(*layers), (8, 3, 32, 32)
    if name == "lstm":
        return nn.LSTM(32, 64), (32, 8, 32)
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1)), (8, 16)


def train(name, device):
    """Run a round for each line of input, and answer with its seconds and the peak memory so far."""
    import torch

    model, shape = build(name)
    optimizer = torch.optim.Adam(model.to(device).parameters())
    for _ in sys.stdin:
        start = time.process_time()
        for _ in range(STEPS[name]):
            optimizer.zero_grad()
            output = model(torch.randn(shape).to(device))
            (output[0] if name == "lstm" else output).square().mean().backward()
            optimizer.step()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(time.process_time() - start, peak / 2**20, flush=True)


def start(launcher, *words):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([*launcher, __file__, *words], env=ENVIRONMENT, **pipes)


def one_round(process):
    print(file=process.stdin, flush=True)
    return tuple(map(float, process.stdout.readline().split()))


def compare_training(name, launcher, device):
    with start(PLAIN, "--train", name, "cpu") as plain, start(launcher, "--train", name, device) as virtual:
        _warm_up, *rounds = [(one_round(plain), one_round(virtual)) for _ in range(ROUNDS + 1)]
    ratio = statistics.median(ours[0] / theirs[0] for theirs, ours in rounds)
    step = statistics.median(theirs[0] for theirs, _ in rounds) / STEPS[name]
    (_, plain_peak), (_, peak) = rounds[-1]
    growth = peak - rounds[ROUNDS // 2][1][1]
    print(
        f"{name}: {ratio:.2f}x of {step * 1000:.2f} ms a step; peak memory {peak / plain_peak:.2f}x of "
        f"{plain_peak:.0f} MiB, and {growth:+.1f} MiB over the second half"
    )


def start_up_seconds(launcher, device):
    def children():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = children()
    start(launcher, "--first-tensor", device).communicate()
    return children() - before


def compare_start_up(launcher, device):
    start_up_seconds(launcher, device)  # compiles the cores, on a first run
    pairs = [(start_up_seconds(PLAIN, "cpu"), start_up_seconds(launcher, device)) for _ in range(START_UPS)]
    ratio = statistics.median(ours / theirs for theirs, ours in pairs)
    print(f"start-up: {ratio:.2f}x of {statistics.median(theirs for theirs, _ in pairs):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", default="default", help="such as mps")
    parser.add_argument("models", nargs="*", metavar="MODEL", default=[*STEPS, "start-up"])
    options = parser.parse_args()
    if unknown := set(options.models) - {*STEPS, "start-up"}:
        sys.exit(f"no such model: {', '.join(unknown)}. Choose from {', '.join(STEPS)} and start-up.")
    launcher = [*VIRTUAL, "--card", options.card]
    device = "mps" if options.card == "mps" else "cuda"
    for name in options.models:
        compare_start_up(launcher, device) if name == "start-up" else compare_training(name, launcher, device)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--train"]:
        train(*sys.argv[2:])
    elif sys.argv[1:2] == ["--first-tensor"]:
        import torch

        torch.ones(1, device=sys.argv[2])
    else:
        main()
