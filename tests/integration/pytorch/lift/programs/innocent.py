"""A library that works on a GPU for anyone who uses it as intended, and on the CPU."""

import functools

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

registry = {}


def add(a, b):
    return a + b


def add_registered(x):
    return x + registry["offset"]


def add_next(x, offsets):
    return x + next(offsets)


def add_loaded(x, path):
    return x + torch.load(path)


def identity(size, device=None):
    return torch.eye(size, device=device)


def _identity_with(**options):
    return identity(2, **options)


def add_identity(x):
    return torch.as_tensor(x) + _identity_with(device=x.device)


def add_configured_identity(x, **options):
    options.setdefault("device", registry.get("device"))
    return x + _identity_with(**options)


def square(x):
    return x * x


def pack(x, lengths):
    return pack_padded_sequence(x, lengths).data


def where_is(x):
    return x.device.type


def integer_product(a, b):
    return a.cpu() @ b.cpu()


def with_fallback(x):
    try:
        return x.numpy().sum()
    except TypeError:
        return x.cpu().numpy().sum()


def inspected(x):
    if x.is_cuda:
        torch.cuda.memory_snapshot()
    return x


def inspected_if_possible(x):
    try:
        return inspected(x)
    except Exception:
        return x


def evaluate(x, use_cuda):
    ones = torch.ones(2)
    return x + (ones.cuda() if use_cuda else ones)


def mean_over(loader, model):
    device = next(model.parameters()).device
    return sum(model(batch.to(device)).mean() for (batch,) in loader)


@functools.cache
def _window(size, device):
    return torch.ones(size, device=device)


def windowed(x):
    return x * _window(len(x), x.device)


_first_seen = []


def minus_first_seen(x):
    _first_seen.append(x * 1)
    return x - _first_seen[0]


class Grid:
    """Its users choose a device when they build it."""

    def __init__(self, size, device="cpu"):
        self.device = device
        self.points = torch.arange(size, device=device)

    def distances(self, x):
        return x - self.points + torch.zeros(1, device=self.device)


class Placed(nn.Module):
    def __init__(self, device=None):
        super().__init__()
        self.offset = torch.ones(2, device=device)

    def forward(self, x):
        return x + self.offset


class Holder(nn.Module):
    """Its users give it a tensor that is where they want it."""

    def __init__(self, offset):
        super().__init__()
        self.offset = offset

    def forward(self, x):
        return x + self.offset


class FollowsItsInput(nn.Module):
    def __init__(self):
        super().__init__()
        self.ramp, self.scale = torch.arange(2.0), torch.tensor(2.0)

    def forward(self, x):
        return x * self.scale + self.ramp.to(x.device)


class Negate(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return -x

    @staticmethod
    def backward(context, gradient):
        return -gradient


def negated(x):
    return Negate.apply(x)


def compiled_negation(x):
    return torch.compile(negated, backend="aot_eager", fullgraph=True)(x)


class Squares(torch.utils.data.Dataset):
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return (torch.from_numpy(self.values[index].numpy() ** 2),)
