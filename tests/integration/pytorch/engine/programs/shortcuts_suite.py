"""The core's shortcuts give what the CPU's kernels do, and leave the odd cases to them."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from samedevice.pytorch.engine.stand_ins.half_products import SLOW_DTYPES

FOREACH = {
    "add a number": lambda x, y, z, number: torch._foreach_add_(x, number),
    "add a list": lambda x, y, z, number: torch._foreach_add_(x, y, alpha=number),
    "add to itself": lambda x, y, z, number: torch._foreach_add_(x, x, alpha=number),
    "mul": lambda x, y, z, number: torch._foreach_mul_(x, number),
    "div": lambda x, y, z, number: torch._foreach_div_(x, number),
    "div by numbers": lambda x, y, z, number: torch._foreach_div_(x, [number + i for i in range(len(x))]),
    "addcmul": lambda x, y, z, number: torch._foreach_addcmul_(x, y, z, number),
    "addcdiv": lambda x, y, z, number: torch._foreach_addcdiv_(x, y, z, number),
    "addcdiv by numbers": lambda x, y, z, number: torch._foreach_addcdiv_(x, y, z, [number] * len(x)),
    "lerp": lambda x, y, z, number: torch._foreach_lerp_(x, y, number),
}
FORMS = {
    "plain": lambda tensor: tensor,
    "offset": lambda tensor: tensor[1:],
    "transposed": lambda tensor: tensor.T,
    "strided": lambda tensor: tensor[:, ::2],
    "empty": lambda tensor: tensor[:0],
    "scalar": lambda tensor: tensor[1, 1],
    "double": lambda tensor: tensor.double(),
}


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(sorted(FOREACH)),
    st.lists(st.sampled_from(["plain", "plain", *FORMS]), min_size=1, max_size=3),
    st.integers(-3, 3) | st.floats(-4, 4, width=16),
)
def test_foreach_arithmetic_is_the_cpus(operation, forms, number):
    def compute(device):
        wholes = torch.randn(3, len(forms), 5, 7, generator=torch.Generator().manual_seed(0)).to(device)
        x, y, z = ([FORMS[form](whole) for form, whole in zip(forms, row, strict=True)] for row in wholes)
        FOREACH[operation](x, y, z, number)
        return x, wholes  # nothing beside the views may change

    assert_close(compute("cuda"), compute("cpu"), check_device=False, equal_nan=True)


def test_foreach_arithmetic_broadcasts_and_refuses_as_before():
    written = [torch.zeros(2, 3, device="cuda")]
    torch._foreach_add_(written, [torch.arange(3.0, device="cuda")])
    assert written[0].tolist() == [[0, 1, 2]] * 2
    with pytest.raises(RuntimeError, match="must match the size"):
        torch._foreach_add_(written, [torch.ones(3, 2, device="cuda")])
    with pytest.raises(RuntimeError, match="same number of"):
        torch._foreach_div_(written, [1.0, 2.0])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.permutations(range(3)),
    st.tuples(st.integers(1, 3), st.integers(1, 3), st.sampled_from([1, 5, 32, 33])),
    st.integers(1, 9),
    st.booleans(),
    st.sampled_from([None, 0.3]),
)
def test_plain_attention_has_the_cpus_values_in_cudas_layout(order, sizes, keys, causal, scale):
    torch.manual_seed(0)
    shapes = [(*sizes[:2], length, 8) for length in (sizes[2], keys, keys)]
    on_cpu = [torch.empty_permuted(shape, (*order, 3)).normal_().requires_grad_() for shape in shapes]
    on_gpu = [operand.detach().cuda().requires_grad_() for operand in on_cpu]
    results = []
    for operands, backend in ((on_cpu, SDPBackend.MATH), (on_gpu, SDPBackend.EFFICIENT_ATTENTION)):
        with sdpa_kernel(backend):
            result = F.scaled_dot_product_attention(*operands, is_causal=causal, scale=scale)
        results.append([result, *torch.autograd.grad(result.square().sum(), operands)])
    assert_close(results[1], results[0], check_device=False, atol=1e-4, rtol=1e-4)
    assert all(tensor.transpose(1, 2).is_contiguous() for tensor in results[1])


# With the shapes of their operands.
PRODUCTS = {
    "mm": (torch.mm, (5, 64), (64, 3)),
    "mm of a transpose": (lambda left, right: left.T @ right, (64, 5), (64, 3)),
    "linear": (F.linear, (5, 64), (3, 64), (3,)),
    "bmm": (torch.bmm, (2, 5, 64), (2, 64, 3)),
    "baddbmm": (torch.baddbmm, (2, 5, 3), (2, 5, 64), (2, 64, 3)),
    "convolution": (F.conv2d, (2, 8, 5, 5), (3, 8, 3, 3)),
    "transposed convolution": (F.conv_transpose2d, (2, 8, 5, 5), (8, 3, 3, 3)),
    "attention": (F.scaled_dot_product_attention, *[(2, 2, 5, 16)] * 3),
}


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_half_precision_product_is_float32s_rounded(name, dtype):
    function, *shapes = PRODUCTS[name]
    torch.manual_seed(0)
    wide = [torch.randn(shape).to(dtype).float().requires_grad_() for shape in shapes]
    narrow = [operand.detach().to("cuda", dtype).requires_grad_() for operand in wide]
    expected, actual = function(*wide), function(*narrow)
    # A processor's own kernels for half precision may round more than once.
    assert_close(
        actual.cpu(), expected.to(dtype), **({} if dtype in SLOW_DTYPES else {"atol": 0.1, "rtol": 0.05})
    )
    gradients = torch.autograd.grad(actual.sum(), narrow)
    assert {gradient.dtype for gradient in gradients} == {dtype}
    expected_gradients = torch.autograd.grad(expected.sum(), wide)
    assert_close(gradients, expected_gradients, check_device=False, check_dtype=False, atol=0.05, rtol=0.02)


def test_a_half_precision_product_still_overflows():
    large = torch.full((2, 2), 300.0, dtype=torch.half, device="cuda")
    assert (large @ large).isinf().all()


def test_a_half_precision_product_takes_only_its_results_memory():
    operand = torch.ones(256, 256, dtype=torch.bfloat16, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = operand @ operand
    assert torch.cuda.max_memory_allocated() - before == result.nbytes


def test_a_product_of_two_precisions_is_still_refused():
    with pytest.raises(RuntimeError, match="same dtype"):
        torch.ones(2, 2, dtype=torch.bfloat16, device="cuda") @ torch.ones(2, 2, device="cuda")
