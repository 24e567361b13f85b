"""Passes on a CPU and fails on a GPU. Try `samedevice run examples/bug.py`."""

import torch
from torch import nn


class Filter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.ramp = torch.linspace(0, 1, 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x) * self.ramp


device = "cuda" if torch.cuda.is_available() else "cpu"
model = Filter().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
batch = torch.randn(4, 8, device=device)
for _ in range(20):
    loss = model(batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"trained on {device}: loss {loss.item():.4f}")
