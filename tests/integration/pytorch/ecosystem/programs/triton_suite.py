"""Triton's kernels against torch's own operators. It runs on two virtual GPUs."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.testing import assert_close
from triton.language.extra import libdevice

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


@triton.jit
def multiply_add(x, y, out, count, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.store(out + at, tl.load(x + at, inside) * factor + tl.load(y + at, inside), inside)


def blocks_of(count):
    return lambda constants: (triton.cdiv(count, constants["BLOCK"]),)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64, torch.int32, torch.int64])
def test_elementwise(dtype):
    x, y = (noise(100) * 9).to(dtype), (noise(100) * 9).to(dtype)
    out = torch.empty_like(x)
    multiply_add[blocks_of(100)](x, y, out, 100, 2, BLOCK=32)
    assert_close(out, x * 2 + y, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_rounding_to_the_formats_that_numpy_lacks(dtype):
    @triton.jit
    def convert(source, target):
        at = tl.arange(0, 1024)
        tl.store(target + at, tl.load(source + at).to(target.dtype.element_ty))

    x = noise(1024) * 10 ** noise(1024).clamp(-3, 1)
    narrow, back = torch.empty_like(x, dtype=dtype), torch.empty_like(x)
    convert[(1,)](x, narrow)
    convert[(1,)](narrow, back)
    assert torch.equal(back, x.to(dtype).float())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")
def test_a_product_through_block_pointers(dtype):
    @triton.jit
    def product(a, b, out, rows, inner, columns, BLOCK: tl.constexpr):
        top, left, block = (
            tl.program_id(0) * BLOCK,
            tl.program_id(1) * BLOCK,
            tl.zeros((BLOCK, BLOCK), tl.float32),
        )
        of_a = tl.make_block_ptr(a, (rows, inner), (inner, 1), (top, 0), (BLOCK, BLOCK), (1, 0))
        of_b = tl.make_block_ptr(b, (inner, columns), (columns, 1), (0, left), (BLOCK, BLOCK), (1, 0))
        for _ in range(tl.cdiv(inner, BLOCK)):
            x = tl.load(of_a, boundary_check=(0, 1), padding_option="zero")
            block = tl.dot(x, tl.load(of_b, boundary_check=(0, 1), padding_option="zero"), block)
            of_a, of_b = tl.advance(of_a, (0, BLOCK)), tl.advance(of_b, (BLOCK, 0))
        of_out = tl.make_block_ptr(out, (rows, columns), (columns, 1), (top, left), (BLOCK, BLOCK), (1, 0))
        tl.store(of_out, block.to(out.dtype.element_ty), boundary_check=(0, 1))

    a, b, out = noise(20, 37, dtype=dtype), noise(37, 18, dtype=dtype), noise(20, 18, dtype=dtype)
    product[2, 2](a, b, out, 20, 37, 18, BLOCK=16)
    assert_close(out, (a.double() @ b.double()).to(dtype))


@triton.jit
def larger(a, b):
    if a > b:
        return a
    return b


def test_reductions_scans_and_functions():
    @triton.jit
    def describe(x, out):
        at = tl.arange(0, 16)
        row = tl.load(x + at)
        tl.store(out + at, tl.cumsum(row))
        tl.store(out + 16 + at, tl.associative_scan(row, 0, larger, reverse=True))
        tl.store(out + 32 + at, tl.sort(row))
        tl.store(out + 48 + at, tl.exp(row - tl.max(row)) / tl.sum(tl.exp(row - tl.max(row))))
        tl.store(out + 64 + at, libdevice.tanh(row) + tl.erf(row) + tl.sigmoid(row) + tl.argmin(row, 0))

    x, out = noise(16), noise(5, 16)
    describe[(1,)](x, out)
    mixed = x.tanh() + x.erf() + x.sigmoid() + x.argmin()
    assert_close(
        out, torch.stack([x.cumsum(0), x.flip(0).cummax(0)[0].flip(0), x.sort()[0], x.softmax(0), mixed])
    )


def test_integers_behave_as_on_a_gpu_and_not_as_in_python():
    @triton.jit
    def compute(out, minus_seven, large):
        tl.store(out, minus_seven // 2)
        tl.store(out + 1, minus_seven % 2)
        tl.store(out + 2, large * 4)
        tl.store(out + 3, large.to(tl.int64) * 4)
        tl.store(out + 4, minus_seven.to(tl.uint32) >> 28)

    out = torch.zeros(5, dtype=torch.int64, device="cuda")
    compute[(1,)](out, -7, 2**30 + 1)
    assert out.tolist() == [-3, -1, 4, 2**32 + 4, 15]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32])
def test_atomic_sums_and_a_lock(dtype):
    @triton.jit
    def count(bins, lock, total):
        tl.atomic_add(bins + tl.arange(0, 8) % 2, 1)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + 1)
        tl.atomic_xchg(lock, 0)

    bins, (lock, total) = torch.zeros(2, dtype=dtype).cuda(), torch.zeros(2, dtype=torch.int32).cuda()
    count[(3,)](bins, lock, total)
    assert (bins.tolist(), total.item()) == ([12, 12], 3)


def test_random_numbers_follow_their_seed():
    @triton.jit
    def draw(out, seed):
        tl.store(out + tl.arange(0, 1024), tl.rand(seed, tl.arange(0, 1024)))

    first, again, other = noise(3, 1024)
    for out, seed in (first, 1), (again, 1), (other, 2):
        draw[(1,)](out, seed)
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert first.min() >= 0 and first.max() < 1 and abs(first.mean() - 0.5) < 0.05


def test_tuning_tries_each_distinct_configuration_once_and_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    tried = []

    @triton.autotune(
        [triton.Config({"BLOCK": block}, num_warps=warps) for block in (16, 64) for warps in (64, 4, 8)],
        key=["count"],
        restore_value=["total"],
        cache_results=True,
    )
    @triton.heuristics({"IS_EVEN": lambda given: tried.append(given["BLOCK"]) or given["count"] % 2 == 0})
    @triton.jit
    def add_up(x, total, count, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(total, tl.sum(tl.load(x + at, at < count, 0)) * (2 if IS_EVEN else 1))

    x, total = noise(100), torch.zeros((), device="cuda")
    add_up[blocks_of(100)](x, total, 100)
    assert_close(total, 2 * x.sum())
    assert tried == [16, 64, 64]
    assert list(tmp_path.rglob("*.json")) == []


def test_what_is_within_a_kernels_reach():
    whole, pinned = noise(3, 8), torch.ones(8).pin_memory()
    multiply_add[(1,)](whole[0, :1], pinned, whole[2], 8, 1, BLOCK=8)  # the whole of a view's storage
    assert_close(whole[2], whole[0] + 1)
    with torch.cuda.device(1):
        other = noise(8)
        multiply_add[(1,)](other, other, other, 8, -1, BLOCK=8)
    assert not other.any()
    nothing = noise(0)
    multiply_add[(0,)](nothing, nothing, nothing, 0, 1, BLOCK=8)


def test_a_table_of_addresses():
    @triton.jit
    def gather(table, out):
        row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        tl.store(out + tl.program_id(0), tl.sum(tl.load(row + tl.arange(0, 4))))

    rows, out = [noise(4), noise(4)], noise(2)
    gather[(2,)](torch.tensor([row.data_ptr() for row in rows], device="cuda"), out)
    assert_close(out, torch.stack(rows).sum(1))


def test_what_tritons_compiler_refuses_is_refused():
    @triton.jit
    def uneven(x):
        tl.store(x + tl.arange(0, 3), 0)

    @triton.jit
    def changes_type(x):
        total = 0
        for _ in range(4):
            total = total + tl.load(x)

    with pytest.raises(triton.CompilationError, match="arange"):
        uneven[(1,)](noise(3))
    with pytest.raises(triton.CompilationError, match="Loop-carried variable"):
        changes_type[(1,)](noise(3))
    with pytest.raises(triton.OutOfResources, match="threads"):
        multiply_add[(1,)](*noise(3, 8), 8, 1, BLOCK=8, num_warps=64)
    with pytest.raises(RuntimeError, match="invalid argument"):
        multiply_add[1, 2**16](*noise(3, 8), 8, 1, BLOCK=8)


def test_a_kernel_is_captured_in_a_cuda_graph():
    x, out, graph = noise(8), torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        multiply_add[(1,)](x + 1, out, out, 8, 2, BLOCK=8)
    assert not out.any()
    x.fill_(1)
    graph.replay()
    graph.replay()
    assert out.tolist() == [8] * 8


def launch_directly(x):
    out = torch.empty_like(x)
    multiply_add[blocks_of(x.numel())](x, x, out, x.numel(), 2, BLOCK=16)
    return out


@torch.library.triton_op("suite::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    torch.library.wrap_triton(multiply_add)[blocks_of(x.numel())](x, x, out, x.numel(), 2, BLOCK=16)
    return out


triple.register_autograd(lambda _ctx, gradient: triple(gradient.contiguous()))


def test_an_operator_made_of_a_kernel():
    x = noise(40).requires_grad_()
    for function in triple, torch.compile(triple, fullgraph=True):
        assert_close(function(x), 3 * x)
        assert_close(torch.autograd.grad(function(x).sum(), x)[0], torch.full_like(x, 3))


def test_a_launch_in_a_compiled_function():
    x = noise(40)
    assert_close(torch.compile(lambda x: launch_directly(x.sin()) + 1, fullgraph=True)(x), 3 * x.sin() + 1)


def test_ligers_loss_and_norm():
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss, LigerRMSNorm

    x, head = noise(6, 16).requires_grad_(), noise(50, 16).requires_grad_()
    labels = torch.tensor([3, -100, 49, 0, 7, 7], device="cuda")
    got = LigerFusedLinearCrossEntropyLoss()(head, LigerRMSNorm(16).cuda()(x), labels)
    wanted = F.cross_entropy(F.rms_norm(x, (16,), eps=1e-6) @ head.T, labels)
    assert_close(got, wanted)
    assert_close(torch.autograd.grad(got, (x, head)), torch.autograd.grad(wanted, (x, head)))
