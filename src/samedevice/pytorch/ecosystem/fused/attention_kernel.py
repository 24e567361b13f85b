"""Attention and its gradients on the CPU, a few queries at a time, so that no whole score matrix is held."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.pytorch.ecosystem.fused.placeholders import placeholders
from samedevice.runtime import limits

UNBOUNDED = -1
_MOST_SCORES = 2**21  # that are held at once


class Operands(NamedTuple):
    """The first three have the dimensions batch, position, head and feature.

    Sequences of different lengths lie one after another in a batch of one, and `query_starts` says where.
    """

    query: Tensor
    key: Tensor  # several of the query's heads may share each of its heads
    value: Tensor
    bias: Tensor | None = None  # batch, head, query, key
    slopes: Tensor | None = None  # ALiBi's, for each head, or for each sequence and head
    query_starts: Tensor | None = None  # each sequence's, and then the end of the last
    key_starts: Tensor | None = None
    key_lengths: Tensor | None = None  # if a sequence's keys end before the next one's start
    pages: Tensor | None = None  # each sequence's rows of `key` and `value`, if those are pages


class Options(NamedTuple):
    scale: float
    dropout: float = 0.0
    before: int = UNBOUNDED  # how many keys before its own position a query sees
    after: int = UNBOUNDED
    ends_meet: bool = True  # the last query has the last key's position; or else the first has the first's
    softcap: float = 0.0


class _Sequence(NamedTuple):
    """A sequence, or a whole batch of one length. Its tensors are float32, with heads before positions."""

    batch: slice  # among the sequences
    first_query: int
    first_key: int
    query: Tensor
    key: Tensor  # with a head for each of the query's
    value: Tensor
    slopes: Tensor | None

    def placed(self, rows: slice) -> slice:
        """Where some of its queries are among all."""
        return slice(self.first_query + rows.start, self.first_query + rows.stop)


class _Tile(NamedTuple):
    """Some of a sequence's queries, and the keys that any of them sees."""

    rows: slice
    columns: slice
    weights: Tensor
    logsumexp: Tensor
    kept: Tensor | float  # zero for a weight that is dropped, and the factor that makes up for those
    cap_slope: Tensor | float  # the derivative of the soft cap


def forward(operands: Operands, options: Options, seed: int, results: tuple[Tensor, Tensor, Tensor]) -> None:
    """Fill in the result, each query's log-sum-exp, and, unless that tensor is empty, the weights.

    A weight that was dropped is negative. A query that sees no key gets zeros, and an infinite log-sum-exp.
    """
    if placeholders.stand_for(results, operands[:3]):
        return
    output, logsumexp, weights = results
    output.zero_()
    logsumexp.fill_(math.inf)
    weights.zero_()
    generator = torch.Generator().manual_seed(seed)
    for sequence in _sequences(operands):
        for tile in _tiles(sequence, operands.bias, options, generator):
            rows = sequence.placed(tile.rows)
            mixed = (tile.weights * tile.kept) @ sequence.value[:, :, tile.columns]
            output[:, rows] = mixed.transpose(1, 2)
            logsumexp[:, :, rows] = tile.logsumexp
            if weights.numel():
                signed = torch.where(torch.as_tensor(tile.kept) > 0, tile.weights, -tile.weights)
                weights[sequence.batch, :, tile.rows, tile.columns] = signed


def backward(
    operands: Operands,
    options: Options,
    seed: int,
    upstream: tuple[Tensor, Tensor, Tensor],
    gradients: tuple[Tensor, ...],
) -> None:
    """Fill in the gradients of query, key, value and, unless that tensor is empty, bias.

    `upstream` has the result's gradient, the result, and its log-sum-exp. Ring attention gives those of a
    longer row of keys than this call's, so the weights are taken from them.
    """
    if placeholders.stand_for(gradients, operands[:3]):
        return
    if operands.pages is not None:
        raise limits.cannot_simulate("the backward pass of attention to a paged cache")
    of_output, output, logsumexp = upstream
    of_query, of_key, of_value, of_bias = (gradient.zero_() for gradient in gradients)
    generator = torch.Generator().manual_seed(seed)
    for sequence in _sequences(operands):
        key_sums, value_sums = torch.zeros_like(sequence.key), torch.zeros_like(sequence.value)
        for tile in _tiles(sequence, operands.bias, options, generator):
            rows, columns = sequence.placed(tile.rows), tile.columns
            share = (tile.logsumexp - logsumexp[:, :, rows]).nan_to_num(nan=-math.inf).exp()
            weights = tile.weights * share.unsqueeze(-1)
            of_rows = of_output[:, rows].transpose(1, 2).float()
            mean = (of_rows * output[:, rows].transpose(1, 2)).sum(-1, keepdim=True)
            of_scores = weights * (of_rows @ sequence.value[:, :, columns].mT * tile.kept - mean)
            if of_bias.numel():
                of_bias[:, :, tile.rows, columns] = of_scores
            of_products = of_scores * (tile.cap_slope * options.scale)
            of_query[:, rows] = (of_products @ sequence.key[:, :, columns]).transpose(1, 2)
            key_sums[:, :, columns] += of_products.mT @ sequence.query[:, :, tile.rows]
            value_sums[:, :, columns] += (weights * tile.kept).mT @ of_rows
        keys = slice(sequence.first_key, sequence.first_key + key_sums.size(2))
        for gradient, sums in (of_key, key_sums), (of_value, value_sums):
            gradient[:, keys] = sums.unflatten(1, (gradient.size(2), -1)).sum(2).transpose(1, 2)


def require_within(start: int, stop: int, size: int, what: str) -> None:
    """The real kernels trust such numbers, and what they then do is up to chance."""
    if not 0 <= start <= stop <= size:
        raise limits.cannot_simulate(
            f"an attention kernel that leaves its tensors: it is told to use {what} {start} to {stop}, "
            f"and there are {size}; on a GPU that gives wrong numbers or an illegal memory access"
        )


def paged(pool: Tensor, pages: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The index in `pool` of each of a sequence's first positions."""
    require_within(0, length, len(pages) * pool.size(1), "the cache's positions")
    positions = torch.arange(length)
    page_of = pages[positions // pool.size(1)].long()
    if length:
        require_within(int(page_of.min()), int(page_of.max()) + 1, len(pool), "the cache's pages")
    return page_of, positions % pool.size(1)


def _sequences(operands: Operands) -> Iterator[_Sequence]:
    query, key, value = operands[:3]
    if operands.query_starts is None or operands.key_starts is None:
        yield _sequence(operands, slice(None), (0, 0), (query, key, value))
        return
    query_starts, key_starts = operands.query_starts.tolist(), operands.key_starts.tolist()
    key_lengths = operands.key_starts.diff() if operands.key_lengths is None else operands.key_lengths
    for number, length in enumerate(key_lengths.tolist()):
        first_query, end, first_key = query_starts[number], query_starts[number + 1], key_starts[number]
        require_within(first_query, end, query.size(1), "the queries")
        if operands.pages is None:
            require_within(first_key, first_key + length, key.size(1), "the keys")
            keys: Any = (0, slice(first_key, first_key + length))
        else:
            keys = paged(key, operands.pages[number], length)
        tensors = query[:, first_query:end], key[keys].unsqueeze(0), value[keys].unsqueeze(0)
        yield _sequence(operands, slice(number, number + 1), (first_query, first_key), tensors)


def _sequence(
    operands: Operands, batch: slice, firsts: tuple[int, int], tensors: tuple[Tensor, ...]
) -> _Sequence:
    query, key, value = (tensor.transpose(1, 2).float() for tensor in tensors)
    sharing = query.size(1) // max(key.size(1), 1)
    if sharing > 1:
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    slopes = operands.slopes
    if slopes is not None:
        slopes = (slopes[batch] if slopes.dim() == 2 else slopes)[..., None, None]
    return _Sequence(batch, firsts[0], firsts[1], query, key, value, slopes)


def _tiles(
    sequence: _Sequence, bias: Tensor | None, options: Options, generator: torch.Generator
) -> Iterator[_Tile]:
    batch, heads, queries, _ = sequence.query.shape
    keys = sequence.key.size(2)
    shift = keys - queries if options.ends_meet else 0
    height = max((placeholders.most_computed or _MOST_SCORES) // max(batch * heads * keys, 1), 1)
    for top in range(0, queries, height):
        rows = slice(top, min(top + height, queries))
        left = 0 if options.before < 0 else max(top + shift - options.before, 0)
        right = keys if options.after < 0 else min(rows.stop + shift + options.after, keys)
        if left < right:
            scores, cap_slope = _scores(sequence, bias, options, (rows, slice(left, right)), shift)
            logsumexp = scores.logsumexp(-1)
            logsumexp.masked_fill_(logsumexp == -math.inf, math.inf)
            weights = scores.sub_(logsumexp.unsqueeze(-1)).exp_()
            kept = _kept(weights, options.dropout, generator)
            yield _Tile(rows, slice(left, right), weights, logsumexp, kept, cap_slope)


def _scores(
    sequence: _Sequence, bias: Tensor | None, options: Options, part: tuple[slice, slice], shift: int
) -> tuple[Tensor, Tensor | float]:
    rows, columns = part
    scores = (sequence.query[:, :, rows] * options.scale) @ sequence.key[:, :, columns].mT
    cap_slope: Tensor | float = 1.0
    if options.softcap > 0:
        squashed = torch.tanh(scores / options.softcap)
        scores, cap_slope = squashed * options.softcap, 1 - squashed.square()
    if bias is not None:
        scores += bias[:, :, rows, columns]
    if sequence.slopes is None and options.before < 0 and options.after < 0:
        return scores, cap_slope
    ahead = torch.arange(columns.start, columns.stop) - torch.arange(rows.start, rows.stop)[:, None] - shift
    if sequence.slopes is not None:
        scores -= sequence.slopes * ahead.abs()
    if options.before >= 0:
        scores.masked_fill_(ahead < -options.before, -math.inf)
    if options.after >= 0:
        scores.masked_fill_(ahead > options.after, -math.inf)
    return scores, cap_slope


def _kept(weights: Tensor, dropout: float, generator: torch.Generator) -> Tensor | float:
    if not dropout:
        return 1.0
    kept = torch.empty(weights.shape).bernoulli_(1 - dropout, generator=generator)
    return kept / (1 - dropout) if dropout < 1 else kept
