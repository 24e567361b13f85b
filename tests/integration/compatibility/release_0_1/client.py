"""Uses every name of the public library, with every argument."""

import torch

import samedevice
from samedevice import CannotSimulate, SetupError, assert_same_device, device_of, to_device

assert issubclass(CannotSimulate, RuntimeError)
assert isinstance(samedevice.__version__, str)
try:
    samedevice.enable(gpus=0)
except SetupError:
    print("refused no GPUs")
samedevice.enable(gpus=2)

model = torch.nn.Linear(2, 2)
batch = to_device(obj={"x": torch.ones(2), "more": [torch.ones(2)]}, device="cuda:1", non_blocking=True)
print(device_of(obj=batch))
try:
    assert_same_device(model, batch)
except AssertionError:
    print("refused two devices")
assert to_device(model, 1) is model
assert_same_device(model, batch)
try:
    device_of([])
except ValueError:
    print("refused no tensors")
try:
    torch.cuda.temperature()
except CannotSimulate:
    print("met a limit")
