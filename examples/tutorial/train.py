import torch
from signals import Filter

device = "cuda" if torch.cuda.is_available() else "cpu"
model = Filter(16).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(20):
    batch = torch.randn(4, 16).to(device)
    loss = (model(batch) - batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"trained on {device}")
