"""A library whose bugs show only on a GPU. A comment marks each cause, and names the test that reaches it."""

import dataclasses

import torch
from torch import nn

_WEIGHTS = torch.ones(2)  # test_constant


def shifted(x):
    offset = torch.ones(x.shape)  # test_factory
    return x + offset


def weighted(x):
    return x * _WEIGHTS


def as_array(x):
    return x.numpy()  # test_numpy


def counts(a, b):
    return a @ b  # test_dtype


def on_default_gpu(x):
    return x + torch.ones(2).cuda()  # test_hard_coded_gpu


def _ramp(size, device=None):
    return torch.arange(size, device=device)


def ramped(x):
    return x + _ramp(len(x))  # test_helper_without_device


def _create(function, *shape, device=None):
    return function(shape, device=device)  # test_keywords_passed_on


def _zeros(*shape, **options):
    return _create(torch.zeros, *shape, **options)


def stacked(*rows, dim):
    return torch.stack([*rows, _zeros(2)], dim)


def centred(x):
    grid = torch.arange(2)  # test_tensor_that_others_follow
    return x + (grid - torch.ones(2, device=grid.device))


def ignores_device(x, device=None):
    return x.to(device) + torch.zeros(2)  # test_ignored_device


def integrate(function, x):
    return function(x) * torch.ones(2)  # test_beside_callback


def score(distribution, x):
    return distribution.log_prob(x) - torch.zeros(2)  # test_beside_distribution


def steps(x):
    yield x
    yield x + torch.ones(2)  # test_generator


def wrapped(x):
    try:
        return x + torch.ones(2)  # test_wrapped_error
    except RuntimeError as error:
        raise ValueError("bad input") from error


@dataclasses.dataclass
class Point:
    coordinates: torch.Tensor

    def __neg__(self):
        return Point(torch.zeros(2) - self.coordinates)  # test_operator

    @property
    def lifted(self):
        return torch.cat([self.coordinates, torch.ones(1)])  # test_property


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def apply(self):
        return self.factor * torch.ones(2)  # test_object_from_no_known_call


class Filter(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.linear = nn.Linear(size, size)
        self.ramp = torch.linspace(0, 1, size)  # test_attribute

    def forward(self, x):
        return self.linear(x) * self.ramp


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(2, 2)]  # test_unregistered_layers

    def forward(self, x):
        return self.layers[0](x)


class Step(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.ones(2)  # test_backward
