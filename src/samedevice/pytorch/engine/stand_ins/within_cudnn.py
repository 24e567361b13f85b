"""Telling the operators that stand in for one call of cuDNN from the program's own.

cuBLAS's rules do not hold for the products within a recurrent layer, be they in its backward pass.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator

import torch


class _Thread(threading.local):
    is_in_layer = False


_thread = _Thread()
_nodes_of_layers: deque[range] = deque(maxlen=4096)  # autograd's sequence numbers


@contextlib.contextmanager
def running_layer() -> Iterator[None]:
    first_node, _thread.is_in_layer = torch.autograd._get_sequence_nr(), True
    try:
        yield
    finally:
        _thread.is_in_layer = False
        _nodes_of_layers.append(range(first_node, torch.autograd._get_sequence_nr()))


def is_running() -> bool:
    node = torch._C._current_autograd_node()
    if _thread.is_in_layer or node is None:
        return _thread.is_in_layer
    number = node._sequence_nr()
    return any(number in nodes for nodes in reversed(tuple(_nodes_of_layers)))
