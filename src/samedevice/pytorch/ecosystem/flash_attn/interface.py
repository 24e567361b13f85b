"""flash-attn's six attention functions. Their signatures are the library's, which transformers inspects."""

from typing import Any, NamedTuple

from torch import Tensor

from samedevice.pytorch.ecosystem.flash_attn import checks
from samedevice.pytorch.ecosystem.fused import attention, refusing
from samedevice.pytorch.ecosystem.fused.attention_kernel import Operands, Options

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
]

Window = tuple[int, int]

_BLOCK = 128  # the weights that are returned have whole blocks of queries and keys


class Choices(NamedTuple):
    """The options that all of the functions take."""

    dropout_p: float
    softmax_scale: float | None
    causal: bool
    window_size: Window
    softcap: float
    alibi_slopes: Tensor | None
    return_attn_probs: bool = False

    def options(self, q: Tensor) -> Options:
        scale = q.size(-1) ** -0.5 if self.softmax_scale is None else self.softmax_scale
        before, after = self.window_size[0], 0 if self.causal else self.window_size[1]
        return Options(float(scale), float(self.dropout_p), before, after, True, float(self.softcap))

    def checked(self) -> dict[str, Any]:
        return {"dropout_p": self.dropout_p, "softcap": self.softcap, "alibi_slopes": self.alibi_slopes}

    def weights_shape(self, batch: int, heads: int, queries: int, keys: int) -> tuple[int, ...]:
        if not (self.return_attn_probs and self.dropout_p > 0):
            return (0,)
        return (batch, heads, -(-int(queries) // _BLOCK) * _BLOCK, -(-int(keys) // _BLOCK) * _BLOCK)


class Packing(NamedTuple):
    """Where the sequences of a `varlen` call are."""

    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: int
    max_seqlen_k: int
    block_table: Tensor | None = None
    seqused_k: Tensor | None = None

    def operands(self, q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None) -> Operands:
        if self.block_table is None:
            k, v = k.unsqueeze(0), v.unsqueeze(0)
        places = self.cu_seqlens_q, self.cu_seqlens_k, self.seqused_k, self.block_table
        return Operands(q.unsqueeze(0), k, v, None, slopes, *places)


def attend_in_batch(function: str, q: Tensor, k: Tensor, v: Tensor, choices: Choices) -> tuple[Tensor, ...]:
    """The result, the log-sum-exp, the weights and the state of the dropout."""
    given = {"q": q, "k": k, "v": v, **choices.checked()}
    refusing.refuse(function, given, checks.of_batch(given))
    shape = choices.weights_shape(q.size(0), q.size(2), q.size(1), k.size(1))
    operands = Operands(q, k, v, None, choices.alibi_slopes)
    output, logsumexp, weights, state = attention.attend(operands, choices.options(q), shape)
    # Origins are recorded for the results of torch's own functions, such as this view.
    return output.view_as(output), logsumexp, weights, state


def attend_packed(
    function: str, q: Tensor, k: Tensor, v: Tensor, packing: Packing, choices: Choices
) -> tuple[Tensor, ...]:
    given = {
        "q": q,
        "k": k,
        "v": v,
        "cu_seqlens_q": packing.cu_seqlens_q,
        "cu_seqlens_k": packing.cu_seqlens_k,
        "block_table": packing.block_table,
        **choices.checked(),
    }
    refusing.refuse(function, given, checks.of_packed(given))
    batch = packing.cu_seqlens_q.numel() - 1
    shape = choices.weights_shape(batch, q.size(1), packing.max_seqlen_q, packing.max_seqlen_k)
    operands = packing.operands(q, k, v, choices.alibi_slopes)
    output, logsumexp, weights, state = attention.attend(operands, choices.options(q), shape)
    return output.squeeze(0), logsumexp.squeeze(0), weights, state


def _returned(results: tuple[Tensor, ...], choices: Choices) -> Any:
    return results[:3] if choices.return_attn_probs else results[0]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    choices = Choices(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    return _returned(attend_in_batch("flash_attn_func", q, k, v, choices), choices)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    k, v = kv[:, :, 0], kv[:, :, 1]
    choices = Choices(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    return _returned(attend_in_batch("flash_attn_kvpacked_func", q, k, v, choices), choices)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    q, k, v = qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2]
    choices = Choices(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    return _returned(attend_in_batch("flash_attn_qkvpacked_func", q, k, v, choices), choices)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    choices = Choices(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    packing = Packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table)
    return _returned(attend_packed("flash_attn_varlen_func", q, k, v, packing, choices), choices)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    k, v = kv[:, 0], kv[:, 1]
    choices = Choices(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    packing = Packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    return _returned(attend_packed("flash_attn_varlen_kvpacked_func", q, k, v, packing, choices), choices)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    q, k, v = qkv[:, 0], qkv[:, 1], qkv[:, 2]
    choices = Choices(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    packing = Packing(cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    return _returned(attend_packed("flash_attn_varlen_qkvpacked_func", q, k, v, packing, choices), choices)
