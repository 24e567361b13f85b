"""What flash-attn 2.8's compiled code refuses, in its order and its words."""

from collections.abc import Iterator

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.fused import refusing
from samedevice.pytorch.ecosystem.fused.refusing import Arguments
from samedevice.pytorch.objections import Ground, Objection

Objections = Iterator[Objection]

_LARGEST_HEAD = 256
_PAGE_MULTIPLE = 256
_OLDEST_CARD = 8  # the major number of its compute capability
_UNWORDED = (
    "Expected {} to be true, but got false.  (Could this error message be improved?  "
    "If so, please report an enhancement request to PyTorch.)"
)


def of_batch(given: Arguments) -> Objections:
    """For the functions whose sequences have one length."""
    q, k = given["q"], given["k"]
    yield from _dispatch(given, "_flash_attn_forward")
    yield from _start(given, "k", "v")
    yield from _on_gpu(given, "k", "v")
    yield from _ranks(given, 4, "q", "k")
    yield from _heads(given, "k", q.size(0))
    yield from _softcap(given)
    for name in "k", "v":
        sizes = (q.size(0), k.size(1), k.size(2), q.size(3))
        yield from _shape(given, name, sizes, "batch_size, seqlen_k, num_heads_k, head_size")
    yield from _dropout(given)
    yield from _slopes(given, q.size(0))


def of_packed(given: Arguments) -> Objections:
    """For the `varlen` functions."""
    q, k, starts = given["q"], given["k"], ("cu_seqlens_q", "cu_seqlens_k")
    batch = given["cu_seqlens_q"].numel() - 1
    is_paged = given["block_table"] is not None
    yield from _dispatch(given, "_flash_attn_varlen_forward")
    yield from _start(given, "k", "v")
    yield from _int32(given, *starts)
    yield from _on_gpu(given, "k", "v", *starts)
    yield from _block_table(given)
    yield from _contiguous(given, *starts)
    yield from _ranks(given, 3, "q", "k")
    yield from _softcap(given)
    yield from _page_size(given, "k")
    yield from _heads(given, "k", batch)
    yield from _shape(given, "q", q.shape[:3], "total_q, num_heads, head_size")
    if is_paged:
        yield from _pages(given, ("k", "v"), batch, "head_size")
    else:
        for name in "k", "v":
            yield from _shape(
                given, name, (k.size(0), k.size(1), q.size(2)), "total_k, num_heads_k, head_size"
            )
    for name in starts:
        yield from _shape(given, name, (batch + 1,), "batch_size + 1")
    yield from _dropout(given)
    yield from _slopes(given, batch)


def of_cache(given: Arguments) -> Objections:
    """For `flash_attn_with_kvcache`."""
    q, cache, caches = given["q"], given["kcache"], ("kcache", "vcache")
    is_paged = given["block_table"] is not None
    for name, parameter in zip(caches, ("k_cache", "v_cache"), strict=True):
        if given[name].stride(-1) != 1:
            message = f"{parameter} must have contiguous last dimension"
            yield Objection(Ground.OPTIONS, (name,), message, AssertionError)
    yield from _start(given, *caches)
    yield from _on_gpu(given, *caches)
    if is_paged and given["cache_batch_idx"] is not None:
        yield Objection(
            Ground.NONSENSE, ("cache_batch_idx",), "Paged KVcache does not support cache_batch_idx"
        )
    yield from _block_table(given)
    yield from _ranks(given, 4, "q", "kcache")
    yield from _page_size(given, "kcache")
    yield from _heads(given, "kcache", q.size(0))
    if is_paged:
        yield from _pages(given, caches, q.size(0), "head_size_og")
    else:
        for name in caches:
            sizes = (*cache.shape[:3], q.size(3))
            yield from _shape(given, name, sizes, "batch_size_c, seqlen_k, num_heads_k, head_size_og")
    capacity = cache.size(1) * (given["block_table"].size(1) if is_paged else 1)
    yield from _new_keys(given, capacity)
    yield from _one_for_each_sequence(given, "seqlens_k")
    if is_paged and given["leftpad_k"] is not None:
        message = "We don't support Paged KV and leftpad_k running at the same time yet"
        yield Objection(Ground.OPTIONS, ("leftpad_k",), message)
    yield from _one_for_each_sequence(given, "leftpad_k")
    yield from _rotary_tables(given, capacity)
    yield from _on_gpu(given, "cache_batch_idx")
    yield from _int32(given, "cache_batch_idx")
    yield from _slopes(given, q.size(0))


def _dispatch(given: Arguments, operator: str) -> Objections:
    """torch's dispatcher finds no kernel for a call without a GPU tensor."""
    if not any(isinstance(value, Tensor) and value.is_cuda for value in given.values()):
        message = (
            f"Could not run 'flash_attn::{operator}' with arguments from the 'CPU' backend. This could be "
            "because the operator doesn't exist for this backend, or was omitted during the selective/custom "
            "build process (if using custom build)."
        )
        yield Objection(Ground.DEVICE, ("q",), message, NotImplementedError)


def _start(given: Arguments, key: str, value: str) -> Objections:
    q = given["q"]
    message = f"CUDAGuardImpl initialized with non-CUDA DeviceType: {q.device.type}"
    yield from refusing.off_gpu(given, "q", message, RuntimeError)
    if q.is_cuda and torch.cuda.get_device_capability(q.device)[0] < _OLDEST_CARD:
        yield Objection(Ground.OPTIONS, ("q",), "FlashAttention only supports Ampere GPUs or newer.")
    if q.dtype not in (torch.float16, torch.bfloat16):
        yield Objection(Ground.DTYPE, ("q",), "FlashAttention only support fp16 and bf16 data type")
    yield from _dtype_of_query(given, key, "query and key must have the same dtype")
    yield from _dtype_of_query(given, value, "query and value must have the same dtype")


def _dtype_of_query(given: Arguments, name: str, message: str) -> Objections:
    if given[name].dtype != given["q"].dtype:
        yield Objection(Ground.DTYPE, (name, "q"), message)


def _on_gpu(given: Arguments, *names: str) -> Objections:
    for name in names:
        yield from refusing.off_gpu(given, name, f"{name} must be on CUDA", RuntimeError)


def _int32(given: Arguments, *names: str) -> Objections:
    for name in names:
        if given[name] is not None and given[name].dtype != torch.int32:
            yield Objection(Ground.DTYPE, (name,), f"{name} must have dtype int32")


def _contiguous(given: Arguments, *names: str) -> Objections:
    for name in names:
        if not given[name].is_contiguous():
            yield Objection(Ground.OPTIONS, (name,), f"{name} must be contiguous")


def _ranks(given: Arguments, rank: int, *names: str) -> Objections:
    """What asking for a size that a tensor lacks gives."""
    for name in names:
        if (own := given[name].dim()) < rank:
            message = (
                f"Dimension out of range (expected to be in range of [{-own}, {own - 1}], but got {rank - 1})"
            )
            gist = f"it takes tensors of {rank} dimensions, and `{name}` has {own}"
            yield Objection(Ground.NONSENSE, (name,), message, IndexError, gist)


def _shape(given: Arguments, name: str, sizes: tuple[int, ...], words: str) -> Objections:
    if tuple(given[name].shape) != tuple(sizes):
        yield Objection(Ground.NONSENSE, (name,), f"{name} must have shape ({words})")


def _query_heads(given: Arguments) -> int:
    return given["q"].size(1 if "cu_seqlens_q" in given else 2)


def _heads(given: Arguments, key: str, batch: int) -> Objections:
    is_packed = "cu_seqlens_q" in given
    key_heads = given[key].size(1 if is_packed and given["block_table"] is None else 2)
    if batch <= 0:
        yield Objection(Ground.OPTIONS, ("q",), "batch size must be positive")
    if given["q"].size(2 if is_packed else 3) > _LARGEST_HEAD:
        message = f"FlashAttention forward only supports head dimension at most {_LARGEST_HEAD}"
        yield Objection(Ground.OPTIONS, ("q",), message)
    if _query_heads(given) % max(key_heads, 1):
        message = "Number of heads in key/value must divide number of heads in query"
        yield Objection(Ground.NONSENSE, (key, "q"), message)


def _softcap(given: Arguments) -> Objections:
    if given["softcap"] > 0 and given["dropout_p"] != 0:
        yield Objection(Ground.OPTIONS, (), "Softcapping does not support dropout for now")


def _dropout(given: Arguments) -> Objections:
    if given["dropout_p"] >= 1:
        gist = "`dropout_p` must be less than 1"
        yield Objection(Ground.OPTIONS, (), _UNWORDED.format("p_dropout < 1.f"), RuntimeError, gist)


def _slopes(given: Arguments, batch: int) -> Objections:
    name, heads = "alibi_slopes", _query_heads(given)
    if (slopes := given[name]) is None:
        return
    if slopes.dtype != torch.float32:
        yield Objection(Ground.DTYPE, (name,), "ALiBi slopes must have dtype fp32")
    yield from _on_gpu(given, name)
    if slopes.stride(-1) != 1:
        yield Objection(Ground.OPTIONS, (name,), "ALiBi slopes tensor must have contiguous last dimension")
    if tuple(slopes.shape) not in ((heads,), (batch, heads)):
        condition = (
            "alibi_slopes.sizes() == torch::IntArrayRef({num_heads}) || "
            "alibi_slopes.sizes() == torch::IntArrayRef({batch_size, num_heads})"
        )
        gist = "`alibi_slopes` needs one slope for each head, or for each sequence and head"
        yield Objection(Ground.NONSENSE, (name,), _UNWORDED.format(condition), RuntimeError, gist)


def _block_table(given: Arguments) -> Objections:
    name = "block_table"
    if (table := given[name]) is None:
        return
    yield from _on_gpu(given, name)
    if table.dtype != torch.int32:
        yield Objection(Ground.DTYPE, (name,), "block_table must have dtype torch.int32")
    if table.stride(-1) != 1 and "cu_seqlens_q" in given:  # the other function copies it
        yield Objection(Ground.OPTIONS, (name,), "block_table must have contiguous last dimension")


def _page_size(given: Arguments, key: str) -> Objections:
    if given["block_table"] is not None and given[key].size(1) % _PAGE_MULTIPLE:
        message = f"Paged KV cache block size must be divisible by {_PAGE_MULTIPLE}"
        yield Objection(Ground.OPTIONS, (key,), message)


def _pages(given: Arguments, pools: tuple[str, str], batch: int, head_size: str) -> Objections:
    sizes = (*given[pools[0]].shape[:3], given["q"].size(-1))
    for name in pools:
        yield from _shape(given, name, sizes, f"num_blocks, page_block_size, num_heads_k, {head_size}")
    sizes = (batch, given["block_table"].size(-1))
    yield from _shape(given, "block_table", sizes, "batch_size, max_num_blocks_per_seq")


def _new_keys(given: Arguments, capacity: int) -> Objections:
    q, k = given["q"], given["k"]
    if k is None:
        return
    if given["v"] is None:
        yield Objection(Ground.NONSENSE, ("k",), "If key is supplied, value must also be passed in")
    if given["seqlens_k"] is None:
        yield Objection(Ground.NONSENSE, ("k",), "If key is supplied, seqlens_k must also be passed in")
    if q.size(1) > capacity:
        message = "If key is supplied, it must have seqlen <= the seqlen of the KV cache"
        yield Objection(Ground.NONSENSE, ("k",), message)
    yield from _dtype_of_query(given, "k", "Key must have the same dtype as query")
    yield from _dtype_of_query(given, "v", "Value must have the same dtype as query")
    yield from _on_gpu(given, "k", "v")
    for name in "k", "v":
        sizes = (q.size(0), k.size(1), given["kcache"].size(2), q.size(3))
        yield from _shape(given, name, sizes, "batch_size, seqlen_knew, num_heads_k, head_size_og")


def _one_for_each_sequence(given: Arguments, name: str) -> Objections:
    if given[name] is not None:
        yield from _int32(given, name)
        yield from _on_gpu(given, name)
        yield from _contiguous(given, name)
        yield from _shape(given, name, (given["q"].size(0),), "batch_size")


def _rotary_tables(given: Arguments, capacity: int) -> Objections:
    cos, names = given["rotary_cos"], ("rotary_cos",)
    if cos is None:
        return
    if given["k"] is None:
        message = (
            "If rotary cos/sin are provided, new key / value to be appended to KV cache must also be provided"
        )
        yield Objection(Ground.NONSENSE, names, message)
    yield from _on_gpu(given, "rotary_cos")
    if 2 * cos.size(1) > given["q"].size(3):
        yield Objection(Ground.NONSENSE, names, "rotary_dim must be <= headdim")
    if 2 * cos.size(1) % 16:
        yield Objection(
            Ground.OPTIONS, names, "Only rotary dimensions divisible by 16 are currently supported"
        )
    if cos.size(0) < capacity:
        yield Objection(Ground.OPTIONS, names, "cos/sin seqlen must be at least the seqlen of KV cache")
    yield from _rotary_table(given, "rotary_cos")
    if given["rotary_sin"] is None:
        yield Objection(Ground.NONSENSE, names, "If rotary cos is provided, rotary sin must also be provided")
    yield from _on_gpu(given, "rotary_sin")
    yield from _rotary_table(given, "rotary_sin")


def _rotary_table(given: Arguments, name: str) -> Objections:
    yield from _shape(given, name, given["rotary_cos"].shape[:2], "seqlen_ro, params.rotary_dim / 2")
    yield from _contiguous(given, name)
    yield from _dtype_of_query(given, name, "rotary_cos must have the same dtype as query")
