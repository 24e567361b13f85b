"""A million steps, with a bug in the last line. Try `samedevice run --quick examples/long_job.py`."""

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(8))).to(device)
optimizer = torch.optim.AdamW(model.parameters())
for step in range(1_000_000):
    batch = torch.randn(1024, 4096, device=device)
    loss = (model(batch) - batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10_000 == 0:
        torch.save(model.state_dict(), "checkpoint.pt")
print(loss.detach().numpy())
