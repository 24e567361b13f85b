import contextlib
import gc

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

MIB = 2**20


def _mib(count):
    return torch.empty(count * MIB, dtype=torch.uint8, device="cuda")


def one_large_request():
    torch.ones(100 * MIB, device="cuda")  # out-of-memory


def a_result_too_large_for_any_machine():
    x = torch.ones(2**20, device="cuda")
    x[:, None] * x  # out-of-memory


def several_holders():
    kept = [torch.empty(14 * MIB, dtype=torch.uint8, device="cuda")]
    kept.append(torch.empty(40 * MIB, dtype=torch.uint8, device="cuda"))  # cause
    kept.append(torch.empty(12 * MIB, dtype=torch.uint8, device="cuda"))  # out-of-memory


def losses_kept_in_a_list():
    layer, losses = nn.Linear(4, 512).cuda(), []
    for _ in range(200):
        loss = layer(torch.ones(256, 4).cuda()).tanh().mean()  # out-of-memory
        losses.append(loss)  # cause


def losses_kept_in_a_sum():
    layer, total = nn.Linear(4, 512).cuda(), 0
    for _ in range(200):
        loss = layer(torch.ones(256, 4).cuda()).tanh().mean()  # out-of-memory
        total += loss  # cause


def outputs_kept_from_one_call():
    model, x, outputs = (
        nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 512)).cuda(),
        torch.ones(256, 4).cuda(),
        [],
    )
    for _ in range(200):
        output = model(x)  # out-of-memory
        outputs.append(output)  # cause


def in_backward():
    weight = torch.ones(10 * MIB, device="cuda", requires_grad=True)  # cause
    weight.sum().backward()  # out-of-memory


def losses_kept_as_numbers():
    layer, losses = nn.Linear(4, 512).cuda(), []
    for _ in range(200):
        losses.append(layer(torch.ones(256, 4).cuda()).tanh().mean().detach())


def a_search_for_the_largest_batch():
    def attempt(size):
        first = _mib(size)
        return first + 1

    gc.disable()
    for size in (60, 50, 40, 30):
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            attempt(size)
        assert torch.cuda.memory_allocated() == 0
    attempt(30)


def attention_keeps_no_scores():
    query = torch.ones(1, 8, 2048, 8, device="cuda", requires_grad=True)
    nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()


def sizes_are_rounded():
    assert torch.cuda.memory_reserved() == 0
    small = torch.ones(1, device="cuda")
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (512, 2 * MIB)
    large = _mib(3)
    assert torch.cuda.mem_get_info() == (42 * MIB, 64 * MIB)
    assert torch.cuda.memory_stats()["inactive_split_bytes.all.current"] == 19 * MIB - 512
    assert "Allocated memory      |   3072 KiB" in torch.cuda.memory_summary()
    del small, large
    assert torch.cuda.memory_stats()["inactive_split.all.current"] == 0


def fragments_count_unless_the_allocator_is_told():
    _mib(60)
    _splinter = _mib(2)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        _mib(60)
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    _mib(60)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        _mib(63)
    torch.cuda.memory._set_allocator_settings("")


def a_fraction_of_the_memory():
    torch.cuda.set_per_process_memory_fraction(0.25)
    with pytest.raises(
        torch.cuda.OutOfMemoryError, match=r"Tried to allocate 20\.00 MiB.*16\.00 MiB allowed"
    ):
        _mib(2)
    torch.cuda.set_per_process_memory_fraction(1.0)


def pinned_memory_is_counted():
    torch.cuda.init()
    _pinned = torch.empty(1000, dtype=torch.uint8, pin_memory=True)
    if hasattr(torch.cuda, "host_memory_stats"):  # since torch 2.7
        assert torch.cuda.host_memory_stats()["active_bytes.current"] == 1024


def gradients_pile_up_behind_checkpoints():
    class Deep(nn.Sequential):
        def forward(self, x):
            for layer in self:
                x = checkpoint(layer, x, use_reentrant=True)
            return x

    model = Deep(*(nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(20))).cuda()
    model(torch.ones(256, device="cuda", requires_grad=True)).sum().backward()
