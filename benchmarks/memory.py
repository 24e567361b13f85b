"""Compare the memory statistics of training steps on a virtual GPU with those of CUDA's own allocator.

    python benchmarks/memory.py > cuda.json                   # on a GPU, or on stub NVIDIA libraries
    samedevice run benchmarks/memory.py --compare cuda.json

cuBLAS's workspace is set aside, as samedevice does not count it.
"""

import argparse
import json
import os
import sys
from pathlib import Path

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":0:0"
os.environ["CUBLASLT_WORKSPACE_SIZE"] = "0"

import torch
from torch import nn

TOLERANCE = 0.05


def mlp():
    layers = [nn.Linear(784, 1024), nn.ReLU(), nn.Dropout(), nn.Linear(1024, 1024), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(1024, 10)), torch.randn(512, 784)


def convolution(inputs, outputs, size, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3, 1)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def resnet():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head), torch.randn(16, 3, 128, 128)


def transformer():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)
    model = nn.Sequential(nn.Embedding(1000, 128), encoder, nn.Flatten(), nn.Linear(256 * 128, 10))
    return model, torch.randint(1000, (8, 256))


def train(build):
    """Bytes in the second step, when the optimizer has its state."""
    model, inputs = build()
    optimizer = torch.optim.Adam(model.cuda().parameters())
    for _ in range(2):
        torch.cuda.reset_peak_memory_stats()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs.cuda()), torch.randint(10, inputs.shape[:1]).cuda())
        figures = {"after forward": torch.cuda.memory_allocated()}
        loss.backward()
        figures["after backward"] = torch.cuda.memory_allocated()
        optimizer.step()
    return figures | {"after step": torch.cuda.memory_allocated(), "peak": torch.cuda.max_memory_allocated()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--compare", type=Path, metavar="FILE", help="figures printed by an earlier run")
    reference = parser.parse_args().compare
    measured = {}
    for build in (mlp, resnet, transformer):
        measured |= {f"{build.__name__}, {moment}": size for moment, size in train(build).items()}
        torch.cuda.empty_cache()
    if not reference:
        print(json.dumps(measured, indent=1))
        return 0
    expected = json.loads(reference.read_text())
    errors = {name: measured[name] / size - 1 for name, size in expected.items()}
    for name, error in errors.items():
        print(f"{name:28} {expected[name]:>12,} {measured[name]:>12,} {error:+7.2%}")
    return int(max(map(abs, errors.values())) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
