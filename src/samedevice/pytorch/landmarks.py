"""The files, functions and local variables of torch's own Python that we recognise in a stack.

They are private, so a test checks that the installed release still has each.
"""

from collections.abc import Iterable
from types import CodeType
from typing import NamedTuple

from samedevice.runtime.stacks import Position


class Landmark(NamedTuple):
    path: str  # of a file or folder, from torch's own folder
    functions: tuple[str, ...] = ()  # none stands for any
    variables: tuple[str, ...] = ()  # the locals that we read there

    def matches(self, code: CodeType) -> bool:
        return (not self.functions or code.co_name in self.functions) and self.path in code.co_filename

    def is_in(self, stack: Iterable[Position]) -> bool:
        return any(self.matches(position.code) for position in stack)


TORCH = Landmark("/torch/")
LAYERS = Landmark("/nn/modules/")
MODULE_CALL = Landmark("/nn/modules/module.py", ("_call_impl",), variables=("self", "args"))
MODULE_MOVE = Landmark("/nn/modules/module.py", ("_apply",))
MODULE_GETATTR = Landmark("/nn/modules/module.py", ("__getattr__",), variables=("self", "name"))
LOAD_STATE_DICT = Landmark("/nn/modules/module.py", ("load_state_dict",), variables=("self", "state_dict"))
OPTIMIZER_SET_UP = Landmark("/optim/", ("__init__", "load_state_dict"))

RUN_BACKWARD = Landmark("/autograd/graph.py", ("_engine_run_backward",))
CUSTOM_BACKWARD = Landmark("/autograd/function.py", ("apply",))
SCALER = Landmark("/amp/grad_scaler.py")

DATA_PARALLEL = Landmark("/nn/parallel/data_parallel.py")
# `t` is the parameter or buffer that it found on the wrong device.
DATA_PARALLEL_CHECK = Landmark(
    "/nn/parallel/data_parallel.py", ("forward", "data_parallel"), variables=("t",)
)
REPLICATE = Landmark("/nn/parallel/replicate.py")
REPLICA_THREAD = Landmark("/nn/parallel/parallel_apply.py", ("_worker",))
AWAIT_REPLICAS = Landmark("/nn/parallel/parallel_apply.py", ("parallel_apply",))

DYNAMO_CALL = Landmark("/_dynamo/eval_frame.py")
# Where torch.compile tries a node of its graph on fake tensors.
DYNAMO_RUN_NODE = Landmark("/_dynamo/utils.py", ("run_node",), variables=("node",))

CUDA_START = Landmark("/torch/cuda/__init__.py", ("_lazy_init",))

LOAD = Landmark("/torch/serialization.py")
DATA_LOADER = Landmark("/torch/utils/data/dataloader.py")
PIN_MEMORY_THREAD = Landmark("/torch/utils/data/_utils/pin_memory.py")
