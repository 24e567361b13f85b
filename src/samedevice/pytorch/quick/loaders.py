"""Data loaders that pass over the batches of skipped rounds without making them."""

import collections
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import dataloader

from samedevice.pytorch.quick import samples
from samedevice.quick import feeds, hooks
from samedevice.quick.cursors import length_of
from samedevice.quick.feeds import Feed
from samedevice.runtime import patches

_REASON = "a quick run passes over batches"
_BATCHES_ON_DEMAND = 32  # in a row, after which workers fetch ahead again, as the loop seems to run in full
_MOST_DROPPED_SAMPLES = 2**21  # beyond this, later batches get the samples of the skipped ones
_LONGEST_SHUFFLE = 2**21

_shortened: set[int] = set()  # the ids of the data sets that have had batches skipped


class _Pass:
    """One pass through a loader."""

    def __init__(self, iterator: Any) -> None:
        self.indices, self.data_set = iterator._sampler_iter, id(iterator._dataset)
        self.is_indexed = iterator._dataset_kind == dataloader._DatasetKind.Map
        self.feed = Feed(
            length_of(iterator._index_sampler) if self.is_indexed else iterator._IterableDataset_len_called
        )
        self.last_size = _size_of_last_batch(iterator._index_sampler) if self.feed.length else None
        self.position = 0  # the feed's, unless a loop has moved that on
        self.indices_taken = 0
        self.has_skipped = False
        # What workers fetch ahead is mostly for skipped rounds, and costs more than all the rest.
        self.is_on_demand = self.is_indexed and type(iterator) is dataloader._MultiProcessingDataLoaderIter
        self.is_demanded = False
        self.batches_in_a_row = 0

    def catch_up(self, samples_per_batch: int) -> None:
        """Pass over the batches that a loop has skipped, but never over the last."""
        length = self.feed.length
        target = self.feed.position if length is None else min(self.feed.position, length - 1)
        if (gap := target - self.position) > 0:
            self.position, self.has_skipped, self.batches_in_a_row = target, True, 0
            _shortened.add(self.data_set)
            if self.is_indexed and length is not None:
                dropped = max(min(gap, length - 1 - self.indices_taken), 0)
                self.indices_taken += dropped
                if dropped * samples_per_batch <= _MOST_DROPPED_SAMPLES:
                    collections.deque(itertools.islice(self.indices, dropped), maxlen=0)
        self.feed.position = self.position


def _size_of_last_batch(batches: Any) -> int | None:
    """None unless it is known to be smaller than the others."""
    if type(batches) is not torch.utils.data.BatchSampler or batches.drop_last:
        return None
    return (length_of(batches.sampler) or 0) % batches.batch_size or None


def _pass_of(iterator: Any) -> _Pass:
    """Persistent workers have one iterator for every pass."""
    current = vars(iterator).get("_samedevice_pass")
    if current is None or current.indices is not iterator._sampler_iter:
        current = iterator._samedevice_pass = _Pass(iterator)
    return current


def install() -> None:
    _pass_over_batches()
    _shuffle_lazily()


def _pass_over_batches() -> None:
    base = dataloader._BaseDataLoaderIter
    next_batch, next_index = base.__next__, base._next_index

    @patches.wrapping(base, "_next_index", _REASON)
    def next_index_if_wanted(self: Any) -> Any:
        current = _pass_of(self)
        if current.is_on_demand and not current.is_demanded:
            raise StopIteration  # the workers get no task, and are asked again later
        current.is_demanded = False
        current.indices_taken += 1
        indices = next_index(self)
        if current.last_size and current.indices_taken == current.feed.length:
            indices = indices[: current.last_size]  # the sampler may be behind
        is_dispensable = current.data_set in _shortened and current.is_indexed and type(indices) is list
        return samples.Dispensable(indices) if is_dispensable else indices

    @patches.wrapping(base, "__next__", _REASON)
    def next_batch_to_run(self: Any) -> Any:
        current = _pass_of(self)
        current.catch_up(getattr(self._index_sampler, "batch_size", None) or 1)
        if current.has_skipped and current.position == current.feed.length:
            raise StopIteration
        _tell_loops(current.feed)
        if current.is_on_demand:
            _demand_batch(self, current)
        current.position = current.feed.position = current.position + 1
        try:
            return next_batch(self)
        except BaseException as error:
            patches.hide_own_frame(error)
            raise


def _tell_loops(feed: Feed) -> None:
    """A loop may be over the loader, or may call `next` itself. Then the position is one of its counters."""
    feeds.note_draw(feed)
    hooks.owner(feed, "position")
    hooks.operand(__name__, feed.position + 1)
    hooks.compared(__name__, ">=", feed.length)


def _demand_batch(iterator: Any, current: _Pass) -> None:
    current.batches_in_a_row += 1
    current.is_on_demand, current.is_demanded = current.batches_in_a_row <= _BATCHES_ON_DEMAND, True
    wanted = 1 if current.is_on_demand else iterator._prefetch_factor * iterator._num_workers
    for _ in range(0 if iterator._shutdown else wanted - iterator._tasks_outstanding):
        iterator._try_put_index()


def _shuffle_lazily() -> None:
    sampler = torch.utils.data.RandomSampler
    shuffle = sampler.__iter__

    @patches.wrapping(sampler, "__iter__", "it lists every index of the data set, in each epoch")
    def shuffle_large_by_strides(self: Any) -> Iterator[int]:
        size = len(self.data_source)
        if size <= _LONGEST_SHUFFLE or self.replacement:
            return shuffle(self)
        start = int(torch.randint(size, (), generator=self.generator, device="cpu"))
        stride = next(stride for stride in itertools.count(size // 3) if math.gcd(stride, size) == 1)
        return map(
            operator.mod, range(start, start + stride * self.num_samples, stride), itertools.repeat(size)
        )
