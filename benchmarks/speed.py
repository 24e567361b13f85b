"""PyTorch training under `samedevice run`, origins on, beside plain Python on the CPU: time and peak memory.

Usage: python benchmarks/speed.py [--card NAME] [MODEL...]

Each model gets one process of one thread for each contender. They take turns at a round of steps, so that all
meet the same load on the machine, and a figure is the median ratio of processor times. If FakeGPU can be
imported, it is a contender too. The plain side of `bfloat16` is float32, since autocast slows no GPU.
"""

import argparse
import contextlib
import importlib.util
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

ROUNDS, START_UPS = 21, 9
STEPS = {"transformer": 8, "convolution": 8, "lstm": 20, "tiny": 150, "bfloat16": 3}
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1"}


class Contender(NamedTuple):
    name: str
    launcher: list[str]
    device: str

    def start(self, task, **environment):
        command = [*self.launcher, __file__, "--as", self.name, self.device, task]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=ENVIRONMENT | environment, **pipes)


PLAIN = Contender("plain", [sys.executable], "cpu")
FAKEGPU = Contender("FakeGPU", [sys.executable], "cuda")


def build(name):
    from torch import nn

    if name == "transformer":
        return nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0), (32, 8, 128)
    if name == "convolution":
        layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3)]
        return nn.Sequential(*layers), (8, 3, 32, 32)
    if name == "lstm":
        return nn.LSTM(32, 64), (32, 8, 32)
    if name == "bfloat16":
        return nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384)), (256, 384)
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1)), (8, 16)


def train(name, device):
    """Run a round for each line of input, and answer with its seconds and the peak memory so far."""
    import torch

    model, shape = build(name)
    optimizer = torch.optim.Adam(model.to(device).parameters())
    is_mixed = name == "bfloat16" and device != "cpu"
    for _ in sys.stdin:
        start = time.process_time()
        for _ in range(STEPS[name]):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16) if is_mixed else contextlib.nullcontext():
                output = model(torch.randn(shape).to(device))
            (output[0] if name == "lstm" else output).square().mean().backward()
            optimizer.step()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(time.process_time() - start, peak / 2**20, flush=True)


def contend(contender, device, task):
    answers, sys.stdout = sys.stdout, sys.stderr  # FakeGPU prints as it starts and ends
    if contender == FAKEGPU.name:
        import fakegpu

        fakegpu.init(runtime="fakecuda")
    import torch

    torch.ones(1, device=device)
    if task in STEPS:
        with contextlib.redirect_stdout(answers):
            train(task, device)


def one_round(process):
    """Seconds and MiB, or None once the process has failed."""
    with contextlib.suppress(BrokenPipeError):
        os.write(process.stdin.fileno(), b"\n")
    return tuple(map(float, process.stdout.readline().split())) or None


def compare_training(name, contenders):
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(contender.start(name)) for contender in (PLAIN, *contenders)]
        _warm_up, *rounds = [list(map(one_round, processes)) for _ in range(ROUNDS + 1)]
    plain, *others = zip(*rounds, strict=True)
    step = statistics.median(seconds for seconds, _ in plain) / STEPS[name]
    print(f"{name}: {step * 1000:.2f} ms a step and {plain[-1][1]:.0f} MiB on the plain CPU")
    for contender, results in zip(contenders, others, strict=True):
        if None in results:
            print(f"  {contender.name}: failed")
            continue
        ratio = statistics.median(own[0] / base[0] for own, base in zip(results, plain, strict=True))
        peak, growth = results[-1][1] / plain[-1][1], results[-1][1] - results[ROUNDS // 2][1]
        print(
            f"  {contender.name}: time {ratio:.2f}x; memory {peak:.2f}x, {growth:+.1f} MiB in the second half"
        )


def seconds_to_start(contender, **environment):
    """By the clock, for a program that makes one tensor and ends."""
    start = time.perf_counter()
    contender.start("start-up", **environment).communicate()
    return time.perf_counter() - start


def compare_start_up(contenders):
    _warm_up, *rounds = [list(map(seconds_to_start, (PLAIN, *contenders))) for _ in range(START_UPS + 1)]
    print(f"start-up: {statistics.median(times[0] for times in rounds):.2f} s on the plain CPU")
    for number, contender in enumerate(contenders, start=1):
        print(f"  {contender.name}: {statistics.median(times[number] / times[0] for times in rounds):.2f}x")


def time_first_run(ours):
    with tempfile.TemporaryDirectory() as empty:
        first, second = (seconds_to_start(ours, SAMEDEVICE_CACHE=empty) for _ in range(2))
    print(f"first-run: {first:.1f} s with an empty cache, and then {second:.1f} s")


def main():
    choices = [*STEPS, "start-up", "first-run"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", default="default", help="such as mps")
    parser.add_argument("models", nargs="*", metavar="MODEL", default=choices)
    options = parser.parse_args()
    if unknown := set(options.models) - set(choices):
        sys.exit(f"no such model: {', '.join(unknown)}. Choose from {', '.join(choices)}.")
    launcher = [sys.executable, "-m", "samedevice", "run", "--quiet", "--card", options.card]
    ours = Contender("samedevice", launcher, "mps" if options.card == "mps" else "cuda")
    contenders = [ours, FAKEGPU] if importlib.util.find_spec("fakegpu") else [ours]
    for name in options.models:
        if name == "first-run":
            time_first_run(ours)
        elif name == "start-up":
            compare_start_up(contenders)
        else:
            compare_training(name, contenders)


if __name__ == "__main__":
    contend(*sys.argv[2:]) if sys.argv[1:2] == ["--as"] else main()
