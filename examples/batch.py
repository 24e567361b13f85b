"""Finds the tensor that is out of place, with samedevice as a library."""

import torch

from samedevice import assert_same_device

model = torch.nn.Linear(4, 2).cuda()
batch = {"x": torch.ones(8, 4).cuda(), "mask": torch.ones(8)}
assert_same_device(model, batch)
