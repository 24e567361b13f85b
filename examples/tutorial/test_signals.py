import torch
from signals import Filter, delay


def test_filter_keeps_the_shape():
    assert Filter(8)(torch.ones(2, 8)).shape == (2, 8)


def test_delay_begins_with_silence():
    assert delay(torch.ones(2), 1).tolist() == [0, 1, 1]
