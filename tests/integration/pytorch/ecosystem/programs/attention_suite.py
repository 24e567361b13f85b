"""The supplied attention libraries against plain attention in float64. It runs on virtual GPUs."""

import itertools
import math
import pickle
import random

import flash_attn
import pytest
import torch
import torch.nn.functional as F
from flash_attn import bert_padding, flash_attn_interface
from flash_attn.layers import rotary
from flash_attn.losses.cross_entropy import CrossEntropyLoss
from flash_attn.ops.triton.layer_norm import RMSNorm, layer_norm_fn
from xformers import ops as xops
from xformers.ops.fmha import attn_bias as masks

SEEDS = range(20)


@pytest.fixture
def draw(seed):
    torch.manual_seed(seed)
    return random.Random(seed)


def noise(*shape, dtype=torch.float16):
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


def int32(numbers):
    return torch.tensor(list(numbers), dtype=torch.int32, device="cuda")


def starts(lengths):
    return int32([0, *itertools.accumulate(lengths)])


def plain(q, k, v, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None, bias=0, kept=1):
    """Attention as the textbook has it. The dimensions are batch, position, head and feature."""
    k, v = (each.double().repeat_interleave(q.size(2) // k.size(2), 2) for each in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k) / math.sqrt(q.size(3))
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    queries, keys = scores.shape[2:]
    distance = torch.arange(keys - queries, keys)[:, None].cuda() - torch.arange(keys).cuda()
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[..., None, None] * distance.abs()
    left, right = (math.inf if size < 0 else size for size in window_size)
    seen = (distance <= left) & (-distance <= (0 if causal else right))
    weights = (scores + bias).masked_fill(~seen, -1e30).softmax(-1) * seen
    return torch.einsum("bhqk,bkhd->bqhd", weights * kept, v)


def assert_close(got, wanted):
    torch.testing.assert_close(got.double(), wanted.double(), atol=0.01, rtol=0.01)


def assert_same_with_gradients(got, wanted, leaves):
    assert_close(got, wanted)
    upstream = torch.randn_like(got)
    for ours, theirs in zip(
        torch.autograd.grad(got, leaves, upstream),
        torch.autograd.grad(wanted, leaves, upstream.to(wanted.dtype)),
        strict=True,
    ):
        assert_close(ours, theirs)


def some_options(draw, heads):
    return {
        "causal": draw.random() < 0.5,
        "window_size": draw.choice([(-1, -1), (draw.randint(0, 5), draw.randint(-1, 3))]),
        "softcap": draw.choice([0.0, 2.0]),
        "alibi_slopes": draw.choice([None, torch.rand(heads, device="cuda")]),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_a_batch(draw):
    batch, key_heads, size = draw.randint(1, 3), draw.randint(1, 2), draw.choice([5, 16])
    heads, keys = key_heads * draw.randint(1, 3), draw.randint(1, 12)
    q, kv = noise(batch, draw.randint(1, 12), heads, size), noise(batch, keys, 2, key_heads, size)
    options = some_options(draw, heads)
    got = flash_attn.flash_attn_kvpacked_func(q, kv, **options)
    assert_same_with_gradients(got, plain(q, *kv.unbind(2), **options), (q, kv))


def test_a_sequence_of_several_tiles():
    qkv, options = noise(1, 1100, 3, 2, 8), {"causal": True, "window_size": (300, 0)}
    got = flash_attn.flash_attn_qkvpacked_func(qkv, **options)
    assert_same_with_gradients(got, plain(*qkv.unbind(2), **options), (qkv,))


@pytest.mark.parametrize("seed", SEEDS)
def test_packed_sequences(draw):
    queries, keys = ([draw.randint(1, 7), draw.randint(0, 7), draw.randint(0, 7)] for _ in range(2))
    q, k, v = noise(sum(queries), 4, 8), noise(sum(keys), 2, 8), noise(sum(keys), 2, 8)
    options = some_options(draw, 4)
    got = flash_attn.flash_attn_varlen_func(q, k, v, starts(queries), starts(keys), 7, 7, **options)
    parts = zip(q[None].split(queries, 1), k[None].split(keys, 1), v[None].split(keys, 1), strict=True)
    assert_same_with_gradients(got, torch.cat([plain(*part, **options)[0] for part in parts]), (q, k, v))


@pytest.mark.parametrize("seed", range(3))
def test_dropout_is_the_same_in_both_passes_and_follows_the_seed(draw, seed):
    q, k, v = (noise(2, 9, 2, 8) for _ in range(3))
    torch.cuda.manual_seed(seed)
    got, logsumexp, weights = flash_attn.flash_attn_func(q, k, v, 0.25, return_attn_probs=True)
    kept = weights[:, :, :9, :9] > 0
    assert weights.shape == (2, 2, 128, 128) and 0.6 < kept.float().mean() < 0.9
    assert_close(logsumexp, (torch.einsum("bqhd,bkhd->bhqk", q, k) / 8**0.5).logsumexp(-1))
    assert not torch.equal(got, flash_attn.flash_attn_func(q, k, v, 0.25))
    torch.cuda.manual_seed(seed)
    assert torch.equal(got, flash_attn.flash_attn_func(q, k, v, 0.25))
    assert_same_with_gradients(got, plain(q, k, v, kept=kept / 0.75), (q, k, v))


def turned(x, angles, interleaved):
    """A rotary embedding as a product of complex numbers. `angles` has a row for each position."""
    pairs = angles.size(-1)
    part = x[..., : 2 * pairs].double()
    real, imaginary = (part[..., ::2], part[..., 1::2]) if interleaved else part.chunk(2, -1)
    product = torch.complex(real, imaginary) * torch.exp(1j * angles.double()).unsqueeze(-2)
    joined = torch.stack((product.real, product.imag), -1 if interleaved else -2).flatten(-2)
    return torch.cat((joined, x[..., 2 * pairs :]), -1)


@pytest.mark.parametrize("seed", SEEDS)
@torch.no_grad()
def test_a_cache(draw):
    is_paged, interleaved, added = draw.random() < 0.5, draw.random() < 0.5, draw.randint(1, 3)
    held, pages = [draw.randint(0, 300), draw.randint(250, 260)], int32([[3, 0], [1, 2]])
    q, k, v = noise(2, added, 4, 16), noise(2, added, 2, 16), noise(2, added, 2, 16)
    caches = [noise(4, 256, 2, 16) if is_paged else noise(3, 512, 2, 16) for _ in range(2)]
    layout = {"block_table": pages} if is_paged else {"cache_batch_idx": int32([2, 0])}
    angles, options = torch.rand(512, 8, device="cuda") * 6, some_options(draw, 4) | {"causal": True}

    def contents(number):
        return [cache[pages[number]].flatten(0, 1) if is_paged else cache[2 - 2 * number] for cache in caches]

    before = [[rows[: held[number]].clone() for rows in contents(number)] for number in range(2)]
    tables = angles.cos().half(), angles.sin().half()
    got = flash_attn.flash_attn_with_kvcache(
        q, *caches, k, v, *tables, int32(held), rotary_interleaved=interleaved, **layout, **options
    )
    for number, (old_keys, old_values) in enumerate(before):
        own_angles = angles[held[number] : held[number] + added]
        keys = torch.cat((old_keys, turned(k[number], own_angles, interleaved)))
        values = torch.cat((old_values, v[number]))
        query = turned(q[number], own_angles, interleaved)
        assert_close(got[number], plain(query[None], keys[None], values[None], **options)[0])
        assert_close(contents(number)[0][: len(keys)], keys)


def test_the_passes_by_themselves_add_up_over_parts_of_the_keys():
    q, k, v = noise(1, 5, 2, 8), noise(1, 8, 2, 8), noise(1, 8, 2, 8)
    options = (0.0, 8**-0.5, False, -1, -1, 0.0, None)
    out, logsumexp, _, _ = flash_attn_interface._flash_attn_forward(q, k, v, *options, False)
    upstream, total = torch.randn_like(out), 0
    for keys, values in zip(k.chunk(2, 1), v.chunk(2, 1), strict=True):
        gradients = [torch.empty_like(each) for each in (q, keys, values)]
        flash_attn_interface._flash_attn_backward(
            upstream, q, keys, values, out, logsumexp, *gradients, *options, False
        )
        total = total + gradients[0]
    assert_close(total, torch.autograd.grad(plain(q, k, v), q, upstream.double())[0])


def test_padding_there_and_back():
    x, mask = noise(2, 4, 3, 8), torch.tensor([[1, 1, 1, 0], [0, 0, 1, 1]], device="cuda")
    tokens, indices, cu_seqlens, longest, used = bert_padding.unpad_input(x, mask)
    assert (cu_seqlens.tolist(), cu_seqlens.dtype, longest, used.tolist()) == (
        [0, 3, 5],
        torch.int32,
        3,
        [3, 2],
    )
    assert_same_with_gradients(bert_padding.pad_input(tokens, indices, 2, 4), x * mask[..., None, None], (x,))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embeddings(interleaved):
    layer, qkv = rotary.RotaryEmbedding(8, interleaved=interleaved).cuda(), noise(2, 5, 3, 2, 12)
    angles = torch.outer(torch.arange(3.0, 8), 10000 ** -(torch.arange(4) / 4)).cuda()
    q, k, v = qkv.unbind(2)
    wanted = torch.stack((turned(q, angles, interleaved), turned(k, angles, interleaved), v), 2)
    written = qkv.clone()
    assert_same_with_gradients(layer(written, seqlen_offset=3), wanted, (qkv,))
    assert_close(written, wanted)
    packed = rotary.apply_rotary_emb(
        q[0], angles.cos(), angles.sin(), interleaved, cu_seqlens=starts([2, 3]), max_seqlen=3
    )
    assert_close(packed, turned(q[0], angles[[0, 1, 0, 1, 2]], interleaved))


def test_cross_entropy_and_norms():
    logits, labels = noise(4, 7), torch.tensor([1, -100, 6, 0], device="cuda")
    got = CrossEntropyLoss(label_smoothing=0.1, logit_scale=2, lse_square_scale=0.01)(logits, labels)
    scaled = 2 * logits.double()
    wanted = F.cross_entropy(scaled, labels, label_smoothing=0.1)
    assert_same_with_gradients(
        got, wanted + 0.01 * scaled[labels >= 0].logsumexp(1).square().mean(), (logits,)
    )
    x, residual, weight, bias = noise(3, 8), noise(3, 8), noise(8), noise(8)
    normed, total = layer_norm_fn(x, weight, bias, residual, prenorm=True)
    assert_close(total, x + residual)
    assert_same_with_gradients(normed, F.layer_norm(x + residual, (8,), weight, bias), (x, weight))
    assert_close(RMSNorm(8).cuda()(x), x / x.square().mean(-1, keepdim=True).sqrt())


BLOCKS = masks.BlockDiagonalMask.from_seqlens([2, 3], [3, 5])
# With the keys that each of five queries sees, of eight.
MASKS = [
    (xops.LowerTriangularMask(), "0 01 012 0123 01234"),
    (masks.LowerTriangularFromBottomRightMask().make_local_attention(2), "23 34 45 56 67"),
    (masks.LocalAttentionFromBottomRightMask(1, 1), "234 345 456 567 67"),
    (BLOCKS, "012 012 34567 34567 34567"),
    (BLOCKS.make_causal(), "0 01 3 34 345"),
    (BLOCKS.make_causal_from_bottomright(), "01 012 345 3456 34567"),
    (BLOCKS.make_local_attention(2), "0 01 3 34 45"),
    (BLOCKS.make_local_attention_from_bottomright(2), "01 12 45 56 67"),
    (masks.BlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens([2, 3], 4, [3, 3]), "01 012 4 45 456"),
]


@pytest.mark.parametrize(("mask", "seen"), MASKS)
def test_masks_of_xformers(mask, seen):
    rows = [[0 if str(key) in row else -math.inf for key in range(8)] for row in seen.split()]
    bias, q, k, v = torch.tensor(rows), noise(1, 5, 2, 8), noise(1, 8, 2, 8), noise(1, 8, 2, 8)
    assert torch.equal(mask.materialize((5, 8)), bias)
    wanted = plain(q, k, v, bias=bias.cuda())
    if isinstance(mask, masks.BlockDiagonalPaddedKeysMask):  # it has no backward pass
        assert_close(xops.memory_efficient_attention_forward(q, k, v, mask), wanted)
    else:
        assert_same_with_gradients(xops.memory_efficient_attention(q, k, v, mask), wanted, (q, k, v))


def test_xformers_with_a_trained_bias_without_heads_and_with_groups():
    q, k, v, bias = (noise(2, *shape, dtype=torch.float32) for shape in ((5, 8), (8, 8), (8, 4), (5, 8)))
    wanted = plain(q[:, :, None], k[:, :, None], v[:, :, None], bias=bias[:, None])[:, :, 0]
    assert_same_with_gradients(xops.memory_efficient_attention(q, k, v, bias), wanted, (q, k, v, bias))
    q, k = noise(1, 5, 2, 3, 8), noise(1, 6, 2, 1, 8)
    shared = k.expand(-1, -1, -1, 3, -1)
    got = xops.memory_efficient_attention(q, shared, shared).flatten(2, 3)
    assert_same_with_gradients(got, plain(q.flatten(2, 3), k[:, :, :, 0], k[:, :, :, 0]), (q, k))


def test_a_list_of_crops_goes_through_as_one_row():
    crops = [noise(2, 3, 2, 8), noise(1, 5, 2, 8)]
    mask, row = xops.fmha.BlockDiagonalMask.from_tensor_list(crops)
    mask = pickle.loads(pickle.dumps(mask))
    for got, crop in zip(
        mask.split(xops.memory_efficient_attention(row, row, row, mask)), crops, strict=True
    ):
        assert_close(got, plain(crop, crop, crop))


def test_only_the_results_are_booked():
    qkv = noise(1, 2048, 3, 1, 8)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    flash_attn.flash_attn_qkvpacked_func(qkv, causal=True).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 8 * qkv.nbytes < 2048 * 2048


def test_one_compiled_graph_under_autocast_and_checkpointing():
    layer, cu_seqlens = torch.nn.Linear(8, 48).cuda(), starts([2, 4])

    def attend(x):
        with torch.autocast("cuda", torch.float16):
            qkv = layer(x).view(6, 3, 2, 8)
            packed = flash_attn.flash_attn_varlen_qkvpacked_func(qkv, cu_seqlens, 4, causal=True)[None]
            dense = flash_attn.flash_attn_func(packed, packed, packed)
            return xops.memory_efficient_attention(dense, dense, dense, xops.LowerTriangularMask())

    x = noise(6, 8, dtype=torch.float32)
    assert_same_with_gradients(torch.compile(attend, fullgraph=True)(x), attend(x), (x, layer.weight))
    recomputed = torch.utils.checkpoint.checkpoint(attend, x, use_reentrant=False)
    assert_same_with_gradients(recomputed, attend(x), (x,))
