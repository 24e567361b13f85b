"""`flash_attn.bert_padding`: between a padded batch and its tokens in a row."""

from typing import Any

import torch
from torch import Tensor

from samedevice.model.libraries import FLASH_ATTN
from samedevice.pytorch.ecosystem.supply import availability

__all__ = [
    "index_first_axis",
    "index_first_axis_residual",
    "index_put_first_axis",
    "pad_input",
    "unpad_input",
    "unpad_input_for_concatenated_sequences",
]

# Programs unpack what `unpad_input` returns, and its length changed with this release.
_RETURNS_USED_LENGTHS = availability.release_numbers(FLASH_ATTN) >= (2, 7)


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """Like the library's, it uses `gather`, which takes no indices from the CPU."""
    rows = input.flatten(1)
    return rows.gather(0, indices.unsqueeze(1).expand(-1, rows.size(1))).unflatten(1, input.shape[1:])


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return input[indices], input


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    padded = values.new_zeros((first_axis_dim, *values.shape[1:]))
    padded[indices] = values
    return padded


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    return index_put_first_axis(hidden_states, indices, batch * seqlen).unflatten(0, (batch, seqlen))


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Any, ...]:
    held = attention_mask if unused_mask is None else attention_mask + unused_mask
    results = _unpadded(hidden_states, held, held.sum(-1, dtype=torch.int32))
    return (*results, attention_mask.sum(-1, dtype=torch.int32)) if _RETURNS_USED_LENGTHS else results


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Any, ...]:
    lengths = attention_mask_in_length
    held = torch.arange(lengths.size(-1), device=lengths.device) < lengths.sum(-1, keepdim=True)
    return _unpadded(hidden_states, held, lengths[lengths != 0])


def _unpadded(hidden_states: Tensor, held: Tensor, lengths: Tensor) -> tuple[Any, ...]:
    """The tokens, their indices in the padded batch, where each sequence starts, and the longest length."""
    indices = held.flatten().nonzero().squeeze(1)
    starts = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    return index_first_axis(hidden_states.flatten(0, 1), indices), indices, starts, lengths.max().item()
