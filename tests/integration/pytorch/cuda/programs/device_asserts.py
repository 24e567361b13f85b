import pytest
import torch
from torch import nn
from torch.nn import functional as F


def _gpu(values):
    return torch.tensor(values, device="cuda")


def _ones(*shape):
    return torch.ones(shape, device="cuda")


def embedding():
    nn.Embedding(10, 2).cuda()(_gpu([[1, 12], [3, 15]]))  # index-out-of-range


def embedding_bag():
    F.embedding_bag(_gpu([[1, 12]]), _ones(10, 2))  # index-out-of-range


def embedding_with_max_norm():
    F.embedding(_gpu([1, 12]), _ones(10, 2), max_norm=1)  # index-out-of-range


def negative_index_select():
    _ones(3).index_select(0, _gpu([0, -1]))  # index-out-of-range


def gather():
    _ones(2, 3).gather(-1, _gpu([[0], [12]]))  # index-out-of-range


def scatter():
    _ones(3).scatter_(0, _gpu([12]), 1.0)  # index-out-of-range


def scatter_add():
    _ones(3).scatter_add(0, _gpu([12]), _ones(1))  # index-out-of-range


def index_add():
    _ones(3).index_add_(0, _gpu([12]), _ones(1))  # index-out-of-range


def index_copy():
    _ones(3).index_copy(0, _gpu([12]), _ones(1))  # index-out-of-range


def index_fill():
    _ones(3).index_fill(0, _gpu([-1, 12]), 0)  # index-out-of-range


def indexing():
    _ones(20, 3)[:, _gpu([-3, 12])]  # index-out-of-range


def indexing_with_a_list_after_a_mask():
    _ones(20, 1, 3)[_ones(20, 1) > 0, [12]]  # index-out-of-range


def assignment():
    _ones(3)[_gpu([12])] = 0  # index-out-of-range


def take():
    _ones(2, 3).take(_gpu([-6, 12]))  # index-out-of-range


def one_hot():
    F.one_hot(_gpu([0, 12]), 3)  # index-out-of-range


def cross_entropy():
    F.cross_entropy(_ones(2, 3), _gpu([-100, 12]))  # index-out-of-range


def cross_entropy_by_pixel():
    F.cross_entropy(_ones(1, 3, 1, 2), _gpu([[[0, 12]]]), reduction="none")  # index-out-of-range


def multi_margin():
    F.multi_margin_loss(_ones(1, 3), _gpu([12]))  # index-out-of-range


def unpooling():
    F.max_unpool2d(_ones(1, 1, 1, 1), _gpu([[[[12]]]]), 2)  # index-out-of-range


def logits_for_probabilities():
    F.binary_cross_entropy(_gpu([0.5, 1.25]), _ones(2))  # device-assert


def bernoulli():
    torch.bernoulli(_gpu([0.5, 1.25]))  # device-assert


def sampling_from_nan():
    torch.multinomial(_gpu([0.5, torch.nan]), 1)  # device-assert


def the_hosts_own_errors_stay():
    x = _ones(3)
    for mistake in (
        lambda: x[12],
        lambda: x[_gpu(12)],
        lambda: x[_gpu([True, False])],
        lambda: x.gather(4, _gpu([0])),
        lambda: x[:0][_gpu([0])],
        lambda: torch.ones(3)[torch.tensor([12])],
        lambda: F.embedding(torch.tensor([12]), torch.ones(10, 2)),
    ):
        with pytest.raises(IndexError):
            mistake()


def indices_at_the_edges():
    assert _ones(3)[_gpu([-3, 2])].tolist() == [1, 1]
    F.cross_entropy(_ones(2, 3), _gpu([255, 2]), ignore_index=255)
    F.binary_cross_entropy(_gpu([0.0, 1.0]), _ones(2))
