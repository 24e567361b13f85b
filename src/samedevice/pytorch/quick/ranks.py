"""Ranks that skip the same rounds. Each sees other conditions, as only one of them logs or saves."""

import datetime
from collections import Counter

import torch

from samedevice.runtime import debug

_PATIENCE = datetime.timedelta(seconds=30)

_agreements: Counter[str] = Counter()  # by site
_unshared: set[str] = set()  # the sites that some rank never came to


def agree(site: str, round_: int) -> int:
    """The earliest round that any rank wants to run next. They meet in the store, beside the collectives."""
    distributed = torch.distributed
    if site in _unshared or not distributed.is_initialized():
        return round_
    _agreements[site] += 1
    store = distributed.distributed_c10d._get_default_store()
    keys = [f"samedevice/{site}/{_agreements[site]}/{rank}" for rank in range(distributed.get_world_size())]
    store.set(keys[distributed.get_rank()], str(round_))
    try:
        store.wait(keys, _PATIENCE)
    except RuntimeError as error:
        debug.show_error(f"agree with the other ranks on {site}", error)
        _unshared.add(site)
        return round_
    return min(int(store.get(key)) for key in keys)
