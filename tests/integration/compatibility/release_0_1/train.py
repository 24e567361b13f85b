"""One bug for each way of accepting a finding, and one that nothing accepts."""

import sys

import torch
from legacy.padding import padded
from torch import nn


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.ramp = torch.linspace(0, 1, 8)

    def forward(self, x):
        return self.linear(x) * self.ramp


def shifted(x):
    return x + torch.arange(8)


model = Filter().cuda()
batch = torch.ones(4, 8)
output = model(batch).detach()

noise = torch.randn(8)
output + noise
jitter = torch.rand(8)  # samedevice: ignore[input-not-moved]
output * jitter
output.numpy()
padded(output)
for _ in range(60):
    output.sum().item()
if "--new-bug" in sys.argv:
    shifted(output)
