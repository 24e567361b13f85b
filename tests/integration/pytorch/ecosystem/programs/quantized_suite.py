"""bitsandbytes on virtual GPUs, against its own code for the CPU and against torch."""

import copy

import bitsandbytes as bnb
import pytest
import torch
from bitsandbytes import functional
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def relative_error(got, wanted):
    return ((got.float() - wanted.float()).norm() / wanted.float().norm()).item()


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("shape", [(8, 64), (3, 43)])
def test_four_bits_are_read_as_its_code_for_the_cpu_reads_them(kind, shape):
    weight = torch.randn(shape, device="cuda")
    packed, state = functional.quantize_4bit(weight, quant_type=kind)
    assert (packed.dtype, packed.numel()) == (torch.uint8, (weight.numel() + 1) // 2)
    restored = functional.dequantize_4bit(packed, state)
    assert relative_error(restored, weight) < 0.15
    state.to("cpu")
    with torch.compiler.set_stance("force_eager"):  # or it would compile that code
        assert_close(restored.cpu(), functional.dequantize_4bit(packed.cpu(), state), atol=1e-4, rtol=0)


def test_eight_bits_by_blocks():
    values = torch.randn(5000, device="cuda")
    stored, state = functional.quantize_blockwise(values, blocksize=256, nested=True)
    assert relative_error(functional.dequantize_blockwise(stored, state), values) < 0.02


@pytest.mark.parametrize("rows", [1, 5, 300])
@pytest.mark.parametrize("is_doubly_quantized", [False, True])
def test_a_layer_in_four_bits(rows, is_doubly_quantized):
    layer = bnb.nn.Linear4bit(128, 64, quant_type="nf4", compress_statistics=is_doubly_quantized).cuda()
    weight = functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
    x = torch.randn(rows, 128, device="cuda")
    assert_close(layer(x), x @ weight.T + layer.bias, atol=1e-4, rtol=1e-4)
    (gradient,) = torch.autograd.grad(layer(x.requires_grad_()).sum(), x)
    assert_close(gradient, weight.sum(0).expand_as(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("threshold", [0.0, 6.0])
def test_a_layer_in_eight_bits(threshold):
    plain = nn.Linear(64, 32)
    layer = bnb.nn.Linear8bitLt(64, 32, has_fp16_weights=False, threshold=threshold)
    layer.load_state_dict(plain.state_dict())
    x = torch.randn(5, 64)
    x[0, 3] = 7
    assert layer.cuda().weight.dtype == torch.int8
    assert relative_error(layer(x.cuda().half()).cpu(), plain(x)) < 0.02


def test_only_the_quantized_weight_is_booked():
    before = torch.cuda.memory_allocated()
    layer = bnb.nn.Linear4bit(512, 512, bias=False).cuda()
    assert 0.5 < (torch.cuda.memory_allocated() - before) / 512**2 < 0.6
    assert layer.weight.is_cuda


@pytest.mark.parametrize(
    ("name", "reference", "options", "tolerance"),
    [
        ("AdamW32bit", torch.optim.AdamW, {"weight_decay": 0.1}, 1e-3),
        ("AdamW8bit", torch.optim.AdamW, {"weight_decay": 0.1}, 0.05),
        ("PagedAdamW8bit", torch.optim.AdamW, {"weight_decay": 0.1}, 0.05),
        ("SGD8bit", torch.optim.SGD, {"momentum": 0.9}, 0.05),
        ("RMSprop32bit", torch.optim.RMSprop, {}, 1e-3),
        ("Adagrad32bit", torch.optim.Adagrad, {}, 1e-3),
    ],
)
def test_an_optimizer_moves_as_torchs_does(name, reference, options, tolerance):
    start = torch.randn(400, 300, device="cuda")  # large enough to be paged
    ours, theirs = nn.Parameter(start.clone()), nn.Parameter(start.clone())
    optimizers = getattr(bnb.optim, name)([ours], 0.01, **options), reference([theirs], 0.01, **options)
    for _ in range(4):
        ours.grad = torch.randn_like(start)
        theirs.grad = copy.deepcopy(ours.grad)
        for optimizer in optimizers:
            optimizer.step()
    assert relative_error(ours - start, theirs - start) < tolerance
