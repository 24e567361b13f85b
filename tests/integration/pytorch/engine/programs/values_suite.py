"""A virtual GPU computes what the CPU does."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

STEPS = {
    "view": lambda a, b: a.reshape(-1)[1:],
    "transpose": lambda a, b: a.transpose(0, -1),
    "unsqueeze_": lambda a, b: a.unsqueeze_(0) if a.dim() < 4 else a,
    "expand": lambda a, b: a.expand(2, *a.shape).sum(0),
    "add": lambda a, b: a + b.sum(),
    "mul_": lambda a, b: a.mul_(0.5),
    "add_": lambda a, b: a.add_(b),
    "copy_": lambda a, b: a.copy_(b),
    "assign": lambda a, b: a.index_put_((a > 1,), b.sum()),
    "select": lambda a, b: a[a > 0],
    "out": lambda a, b: torch.sin(a, out=b),
    "out, grown": lambda a, b: torch.cat([a.flatten()[:50]] * 3, out=b.resize_(0)),
    "sort out": lambda a, b: torch.sort(a, out=(b, a.new_empty(0, dtype=torch.long)))[0],
    "shrink": lambda a, b: a.resize_(a.numel() // 2) if a.is_contiguous() else a,
    "grow": lambda a, b: a.resize_(a.untyped_storage().nbytes() // 4 + 3).fill_(2),
    "set_": lambda a, b: a.set_(b),
    "empty set_": lambda a, b: a.set_(),
    "clone": lambda a, b: copy.deepcopy(a),
    "foreach": lambda a, b: torch._foreach_neg_([a]) and None,
    "negative view": lambda a, b: torch.complex(a, a).conj().imag,
}


def play(script, device):
    pool = [torch.arange(float(size)).view(2, -1).to(device) - 2 for size in (6, 6, 12)]
    failures = []
    for name, first, second in script:
        try:
            result = STEPS[name](pool[first % len(pool)], pool[second % len(pool)])
        except (RuntimeError, IndexError):
            failures.append(name)
            pool[second % len(pool)].untyped_storage().fill_(0)  # it may have grown, and not been written
        else:
            pool += [] if result is None else [result]
    return pool, failures


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 15), st.integers(0, 15)), max_size=14)
)
def test_random_sequences(script):
    (expected, expected_failures), (actual, failures) = play(script, "cpu"), play(script, "cuda:1")
    assert failures == expected_failures
    for want, got in zip(expected, actual, strict=True):
        assert got.device == torch.device("cuda:1")
        assert (got.stride(), got.storage_offset()) == (want.stride(), want.storage_offset())
        assert_close(got.cpu(), want, equal_nan=True)


def results_and_gradients(layer, inputs, device):
    layer = copy.deepcopy(layer).to(device)
    inputs = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
    outputs = torch.utils._pytree.tree_leaves(layer(*inputs))
    sum(
        (output.flatten() * torch.arange(output.numel(), device=device).cos()).sum() for output in outputs
    ).backward()
    return [
        tensor.detach().cpu()
        for tensor in [*outputs, *(leaf.grad for leaf in [*inputs, *layer.parameters()])]
    ]


class Attention(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, *tensors):
        return F.scaled_dot_product_attention(*tensors, **self.options)


LAYERS = {
    "LSTM": (lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True), [(2, 5, 3)]),
    "LSTM without bias": (lambda: nn.LSTM(3, 4, bias=False), [(5, 2, 3)]),
    "LSTM with projection": (lambda: nn.LSTM(3, 4, proj_size=2), [(5, 2, 3)]),
    "GRU": (lambda: nn.GRU(3, 4, 2, bidirectional=True), [(5, 2, 3)]),
    "LSTM cell": (lambda: nn.LSTMCell(3, 4), [(2, 3)]),
    "GRU cell": (lambda: nn.GRUCell(3, 4, bias=False), [(2, 3), (2, 4)]),
    "convolution": (lambda: nn.Sequential(nn.Conv2d(2, 4, 3, groups=2), nn.BatchNorm2d(4)), [(2, 2, 5, 5)]),
    "RMS norm": (lambda: getattr(nn, "RMSNorm", nn.LayerNorm)([3, 4]), [(2, 3, 4)]),
    "attention": (lambda: Attention(is_causal=True), [(2, 2, 5, 8)] * 3),
    "attention with a bias and equal widths": (Attention, [(2, 2, 5, 8)] * 3 + [(2, 1, 5, 5)]),
    "attention with one key head": (Attention, [(2, 4, 5, 8), (2, 1, 3, 8), (2, 1, 3, 8)]),
    "attention with a bias": (
        lambda: Attention(scale=0.3),
        [(2, 2, 5, 8), (2, 2, 3, 8), (2, 2, 3, 4), (5, 3)],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.filterwarnings("ignore:LSTM with projections")  # from the CPU's run
def test_layers(name):
    torch.manual_seed(0)
    make, shapes = LAYERS[name]
    layer, inputs = make(), [torch.randn(shape) for shape in shapes]
    assert_close(
        results_and_gradients(layer, inputs, "cuda"),
        results_and_gradients(layer, inputs, "cpu"),
        atol=1e-4,
        rtol=1e-3,
    )


def test_attention_drops_the_same_weights_in_backward():
    value = torch.eye(8, device="cuda").expand(1, 1, 8, 8).clone().requires_grad_()
    blank = torch.zeros(1, 1, 8, 8, device="cuda")
    weights = F.scaled_dot_product_attention(blank, blank, value, dropout_p=0.5)
    weights.sum().backward()
    assert set(weights.flatten().tolist()) == {0.0, 0.25}
    assert_close(value.grad[0, 0, :, 0], weights[0, 0].sum(0))


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("masked", [False, True])
def test_each_attention_kernel_computes_the_same(backend, masked):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 5, 4, 8).transpose(1, 2).half() for _ in range(3)]
    mask = torch.ones(5, 5, dtype=torch.bool).tril() if masked else None
    expected = results_and_gradients(Attention(attn_mask=mask), [each.float() for each in inputs], "cpu")
    options = {"is_causal": masked} if "FLASH" in backend else {"attn_mask": mask.cuda() if masked else None}
    is_offered = "CUDNN" not in backend or torch.__version__ >= "2.5"
    with sdpa_kernel(getattr(SDPBackend, backend if is_offered else "MATH")):
        actual = results_and_gradients(Attention(**options), inputs, "cuda")
    assert_close(actual, expected, check_dtype=False, atol=2e-2, rtol=2e-2)


def test_a_causal_mask_may_end_at_the_last_key():
    from torch.nn.attention.bias import causal_lower_right

    query, key = torch.randn(1, 2, 3, 8).half(), torch.randn(1, 2, 5, 8).half()
    mask = torch.ones(3, 5, dtype=torch.bool).tril(2)
    expected = F.scaled_dot_product_attention(query.float(), key.float(), key.float(), mask)
    actual = F.scaled_dot_product_attention(query.cuda(), key.cuda(), key.cuda(), causal_lower_right(3, 5))
    assert_close(actual.cpu().float(), expected, atol=1e-2, rtol=1e-2)


def test_results_keep_their_values_in_cudas_layout():
    images = torch.randn(2, 4, 6, 6).contiguous(memory_format=torch.channels_last)
    for function in (
        lambda t: F.group_norm(t, 2),
        lambda t: F.pad(t, [1] * 4, "reflect"),
        lambda t: t.roll(1, 1),
        lambda t: torch.linalg.svd(t).Vh,
        lambda t: torch.fft.rfft2(t[0, 0], norm="ortho"),
    ):
        on_gpu, on_cpu = function(images.cuda()), function(images)
        assert on_gpu.stride() != on_cpu.stride()
        assert_close(on_gpu.cpu(), on_cpu, atol=1e-5, rtol=1e-4)
    plane = images[0, 0]
    assert_close(torch.fft.irfft2(torch.fft.rfft2(plane.cuda())).cpu(), plane)


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.LayerNorm])
def test_norms_of_half_precision(kind):
    torch.manual_seed(0)
    wide, narrow, batch = kind(4), kind(4).to("cuda", torch.bfloat16), torch.randn(16, 4).bfloat16()
    actual = results_and_gradients(narrow, [batch], "cuda")
    assert {tensor.dtype for tensor in actual} == {torch.bfloat16}
    assert_close(
        actual, results_and_gradients(wide, [batch.float()], "cpu"), check_dtype=False, atol=0.1, rtol=0.05
    )
    wide(batch.float()), narrow(batch.cuda())
    assert_close(
        narrow.state_dict(), wide.state_dict(), check_dtype=False, check_device=False, atol=0.01, rtol=0.01
    )


def test_cudnns_ctc_loss():
    def loss_and_gradient(device):
        scores = torch.linspace(-2, 2, 60, device=device).cos().view(6, 2, 5).requires_grad_()
        loss = F.ctc_loss(
            scores.log_softmax(2), torch.tensor([1, 2, 3, 4, 1], dtype=torch.int), (6, 6), (3, 2)
        )
        return loss, *torch.autograd.grad(loss, scores)

    assert_close(loss_and_gradient("cuda"), loss_and_gradient("cpu"), check_device=False)


def test_lu_without_pivoting():
    matrices = (torch.rand(2, 4, 3) + 3 * torch.eye(4, 3)).cuda()
    permutation, lower, upper = torch.linalg.lu(matrices, pivot=False)
    assert permutation.numel() == 0 and lower.triu(1).abs().sum() == upper.tril(-1).abs().sum() == 0
    assert_close(lower @ upper, matrices)
    singular = torch.linalg.lu_factor_ex(torch.ones(2, 2, device="cuda"), pivot=False)
    assert (singular.pivots.tolist(), singular.info.item()) == ([1, 2], 2)


def test_integer_division_by_zero_spoils_only_its_own_element():
    totals, counts = torch.tensor([7, 5], device="cuda"), torch.tensor([2, 0], device="cuda")
    assert [(totals // counts)[0], (totals % counts)[0], totals.floor_divide_(counts)[0]] == [3, 1, 3]
    totals //= 2
    totals %= 2
    assert totals[0] == 1


def test_an_exponential_draw_of_half_precision_is_never_zero():
    torch.manual_seed(0)  # about one draw in 30 million would be
    draws = torch.empty(10_000_000, dtype=torch.half, device="cuda")
    assert all(draws.exponential_().count_nonzero() == len(draws) for _ in range(6))
    assert draws.float().mean().item() == pytest.approx(1, abs=0.01)


def test_a_lazy_clone_is_a_copy():
    original = torch.arange(6.0, device="cuda")[2:]
    clone = original._lazy_clone()
    original += 1
    assert (clone.tolist(), clone.device) == ([2, 3, 4, 5], original.device)


def test_a_recurrent_layers_weights_keep_their_values_in_one_block():
    layer = nn.LSTM(3, 4, 2)
    moved = copy.deepcopy(layer).cuda()
    assert len({weight.untyped_storage().data_ptr() for weight in moved.parameters()}) == 1
    assert_close(moved.state_dict(), layer.state_dict(), check_device=False)


def test_fused_adam_updates_a_state_of_bfloat16():
    weights, means = torch.ones(3, device="cuda"), torch.zeros(3, device="cuda", dtype=torch.bfloat16)
    lists = [weights], [weights * 2], [means], [means.clone()], [], [torch.ones((), device="cuda")]
    options = {"beta1": 0.5, "beta2": 0.5, "weight_decay": 0, "eps": 0, "amsgrad": False, "maximize": False}
    torch._fused_adam_(*lists, lr=0.25, **options)
    assert (weights.tolist(), means.tolist()) == ([0.75] * 3, [1.0] * 3)


def test_half_precision_that_the_cpu_lacks():
    values = torch.randn(1, 2, 4, 4, 4)
    for function in (
        lambda t: F.avg_pool3d(t, 2),
        lambda t: t.softmax(-1, dtype=torch.float),
        lambda t: torch.fft.irfft(torch.fft.rfft(t)),
    ):
        assert_close(function(values.cuda().half()).cpu().float(), function(values), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD])
@pytest.mark.parametrize("mode", ["foreach", "fused"])
def test_optimizers(kind, mode):
    def train(device, **options):
        weight = torch.linspace(-1, 1, 6, device=device).requires_grad_()
        options |= {"momentum": 0.9, "nesterov": True} if kind is torch.optim.SGD else {"amsgrad": True}
        optimizer = kind([weight], lr=0.1, weight_decay=0.1, **options)
        for _ in range(4):
            weight.grad = weight.detach().cos()
            optimizer.step()
        return weight.detach().cpu()

    assert_close(train("cuda", **{mode: True}), train("cpu"))


def test_autograd_notices_foreach_writes():
    weight = torch.ones(2, device="cuda", requires_grad=True)
    result = weight.exp()
    torch._foreach_mul_([result.detach()], 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_each_gpu_has_its_own_random_state():
    torch.manual_seed(1)
    on_cpu = torch.get_rng_state()
    first = F.dropout(torch.rand(64, device="cuda:0"))
    assert torch.equal(torch.get_rng_state(), on_cpu)
    assert torch.equal(F.dropout(torch.rand(64, device="cuda:1")).cpu(), first.cpu())
    state = torch.cuda.get_rng_state()
    assert state.numel() == 16  # a seed and an offset, as a real GPU saves it
    later = torch.rand(64, device="cuda:0")
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(64, device="cuda:0"), later)
    assert not torch.equal(torch.rand(64, device="cuda:0"), later)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_layer_norm_sums_in_float32(dtype):
    x, upstream = torch.randn(2, 2000, 8, device="cuda").to(dtype)
    gradients = []
    for each in dtype, torch.float32:
        norm = nn.LayerNorm(8).to("cuda", each)
        gradients.append(torch.autograd.grad(norm(x.to(each)), list(norm.parameters()), upstream.to(each)))
    assert_close(gradients[0], [gradient.to(dtype) for gradient in gradients[1]])


def test_a_convolution_in_one_dimension_with_a_frozen_weight():
    layer, x = nn.Conv1d(4, 4, 3), torch.randn(2, 8, 4).transpose(1, 2).requires_grad_()
    layer.weight.requires_grad_(False)
    (wanted,) = torch.autograd.grad(layer(x).sum(), x)
    assert_close(torch.autograd.grad(layer.cuda()(x.cuda()).sum(), (x, layer.bias))[0], wanted)


def test_a_transposed_convolution_may_leave_nothing():
    layer, x = nn.ConvTranspose1d(4, 3, 2, stride=2, padding=1).cuda(), torch.ones(2, 4, 1, device="cuda")
    result = layer(x)
    result.sum().backward()
    assert result.shape == (2, 3, 0) and not layer.weight.grad.any()


def test_eight_threads_on_two_gpus():
    losses = {}

    def train(number):
        with torch.cuda.device(number % 2):
            model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.05), nn.Linear(8, 1)).cuda()
            optimizer, batch = torch.optim.Adam(model.parameters(), 0.02), torch.randn(32, 4, device="cuda")
            for _ in range(100):
                optimizer.zero_grad()
                loss = F.mse_loss(model(batch), batch[:, :1])
                loss.backward()
                optimizer.step()
        losses[number] = loss.detach()

    threads = [threading.Thread(target=train, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [losses[number].device.index for number in range(8)] == [0, 1] * 4
    assert max(map(float, losses.values())) < 0.3
