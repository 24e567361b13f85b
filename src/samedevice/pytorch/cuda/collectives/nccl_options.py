"""`ProcessGroupNCCL.Options` and its `config`. Only the timeout has an effect."""

import copy
import datetime
from typing import Any

import torch

from samedevice.pytorch import releases
from samedevice.runtime import limits

TIMEOUT = datetime.timedelta(minutes=10)

_Base: Any = getattr(torch._C._distributed_c10d.Backend, "Options", object)
_UNDEFINED = -(2**31)  # NCCL's word for a number that was left to it
_NUMBERS = """
    blocking cga_cluster_size min_ctas max_ctas split_share traffic_class collnet_enable cta_policy nvls_ctas
    max_p2p_peers"""
_NAMES = "net_name comm_name"
# torch sets these, which some releases' base class lacks.
_OF_THE_GROUP = {"group_name": "", "use_pg_for_symm_mem_rendezvous": False}


def _require_attribute(owner: object, name: str) -> None:
    """The real classes are native, and so take no new attributes."""
    if releases.NCCL_OPTIONS_ARE_KNOWN and not hasattr(owner, name):
        raise AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}")


class NCCLConfig:
    def __init__(self) -> None:
        defaults = dict.fromkeys(_NUMBERS.split(), _UNDEFINED) | dict.fromkeys(_NAMES.split())
        for name in defaults.keys() - releases.LACKED_NCCL_ATTRIBUTES:
            vars(self)[name] = defaults[name]

    def __setattr__(self, name: str, value: Any) -> None:
        _require_attribute(self, name)
        if name in _NUMBERS.split() and not hasattr(value, "__index__"):
            raise TypeError(f"incompatible function arguments: {name} must be an int, not {value!r}")
        super().__setattr__(name, value)

    def unsafe_get_ptr(self) -> int:
        raise limits.cannot_simulate("direct use of NCCL's configuration")


class Options(_Base):
    def __init__(self, is_high_priority_stream: bool = False) -> None:
        if _Base is not object:
            super().__init__("nccl")
        defaults = {
            **_OF_THE_GROUP,
            "backend": "nccl",
            "_timeout": TIMEOUT,
            "global_ranks_in_group": [],
            "is_high_priority_stream": is_high_priority_stream,
            "config": NCCLConfig(),
            "split_from": None,
            "split_color": releases.NCCL_SPLIT_COLOR,
        }
        for name, value in defaults.items():
            if not hasattr(_Base, name):
                object.__setattr__(self, name, value)
        self._timeout = TIMEOUT

    def __setattr__(self, name: str, value: Any) -> None:
        _require_attribute(self, name)
        super().__setattr__(name, value)

    def __copy__(self) -> "Options":
        twin = Options()
        native = [name for name, member in vars(_Base).items() if getattr(member, "fset", None)]
        for name in (*native, *vars(self)):
            setattr(twin, name, getattr(self, name))
        twin.config = copy.copy(self.config)
        return twin

    def __deepcopy__(self, _memo: object) -> "Options":
        return copy.copy(self)
