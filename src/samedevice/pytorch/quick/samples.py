"""Loading only the first few of a batch's large samples. Decoding pictures costs more than all else.

This is done only for a data set that has had batches skipped. The program no longer sees all of it anyway.
"""

import copy
from typing import Any

from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data._utils import fetch

from samedevice.pytorch.quick import placeholders
from samedevice.runtime import patches

_LOADED = 8  # samples of a batch


class Dispensable(list[Any]):
    """The indices of a batch whose later samples may be copies of the first. The type travels to a worker."""


def install() -> None:
    fetcher = fetch._MapDatasetFetcher
    fetch_all = fetcher.fetch

    @patches.wrapping(fetcher, "fetch", "a quick run loads only some of a batch's large samples")
    def fetch_sparingly(self: Any, indices: Any) -> Any:
        if type(indices) is not Dispensable:
            return fetch_all(self, indices)
        if len(indices) <= 2 * _LOADED or not self.auto_collation:
            return fetch_all(self, list(indices))
        uncollated = fetcher(self.dataset, auto_collation=True, collate_fn=_unchanged, drop_last=False)
        first = fetch_all(uncollated, indices[:_LOADED])
        if not (type(first) is list and len(first) == _LOADED and _are_large_and_alike(first)):
            return fetch_all(self, list(indices))
        rest = [tree_map(_copy, first[position % _LOADED]) for position in range(_LOADED, len(indices))]
        return self.collate_fn(first + rest)


def _unchanged(samples: Any) -> Any:
    return samples


def _is_large(part: Any) -> bool:
    return placeholders.is_dense(part) and placeholders.is_large(part)


def _are_large_and_alike(samples: list[Any]) -> bool:
    """Samples that differ in shape are padded to the largest, so the batch's size depends on them all."""
    shapes = [[getattr(part, "shape", None) for part in tree_leaves(sample)] for sample in samples]
    return any(map(_is_large, tree_leaves(samples[0]))) and all(each == shapes[0] for each in shapes)


def _copy(part: Any) -> Any:
    """A `collate_fn` may change a sample in place. Only the large tensors are shared."""
    return part if _is_large(part) else copy.deepcopy(part)
