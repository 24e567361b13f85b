"""A small library with two device bugs, for docs/tutorial.md."""

import torch
from torch import nn


class Filter(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(size, size)
        self.window = torch.hann_window(size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x * self.window)


def delay(signal: torch.Tensor, steps: int) -> torch.Tensor:
    silence = torch.zeros(steps)
    return torch.cat([silence, signal])
