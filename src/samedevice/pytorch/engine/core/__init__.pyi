"""The compiled core of the virtual GPU. A GPU is given by its number, and -1 is the current one."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

# Installation.

def set_callbacks(callbacks: ModuleType, set_eval_frame: Callable[[Any], Any], /) -> None:
    """Give the core the module whose functions it asks about calls and errors."""

def install_cuda() -> None:
    """Take over libtorch's device guard, hooks and allocator for CUDA."""

def install_mps() -> None:
    """Do so for MPS instead, and take CUDA's hooks away."""

def count_operators_at(address: int, /) -> None: ...
def operators_run() -> int: ...
def take_over_generator_constructor() -> None: ...

# Routing operators to the core's kernel.

TENSOR_OPERAND: int
DEVICE_OPERAND: int
GENERATOR_OPERAND: int

def route(namespace: str, dispatch_key: str, operators: Sequence[str], /) -> None: ...
def route_the_rest(dispatch_key: str, /) -> None: ...
def route_attention_choice() -> None: ...
def register_factories() -> None: ...
def widen_products(half: bool, bfloat16: bool, /) -> None:
    """Have products and convolutions in these dtypes computed in float32."""

def pass_backend_select() -> None:
    """Have calls on CPU aliases go through their `BackendSelect` kernels, where those of quick runs are."""

def forget_verdicts() -> None:
    """Have the rules asked anew about every call."""

def missing_kernel_message(operator: str, overload: str, /) -> str:
    """The dispatcher's error for a back end, `VE`, that has no kernels."""

# For lifting.

def register_twin() -> None:
    """Define `samedevice::twin(tensor, gpu)`: the same bytes on that GPU, or for -1 on the CPU."""

def are_twins(first_address: int, second_address: int, /) -> bool: ...
def swap_tensors(first: object, second: object, /) -> None:
    """Exchange what two Python tensors stand for."""

def draw_from_cpu_generator(wanted: bool, /) -> None:
    """Have an operator that is given no generator use the CPU's, in place of its GPU's."""

def draws_from_cpu_generator() -> bool: ...

# Devices and streams.

ALL_STREAMS: int

def device_count() -> int:
    """The number of visible GPUs, which the first call fixes."""

def device_count_is_fixed() -> bool: ...
def current_device() -> int: ...
def set_device(gpu: int, /) -> None: ...
def current_stream(gpu: int, /) -> int: ...
def set_stream(gpu: int, stream: int, /) -> None: ...
def stream_switches() -> int:
    """How often any thread has changed a GPU's current stream."""

def new_stream() -> int: ...
def default_generator(gpu: int, /) -> Any: ...
def in_bad_fork() -> bool: ...
def enter_bad_fork() -> None: ...
def start_in_libtorch() -> None:
    """Have libtorch count CUDA as started. Until then, it takes no memory for pinned."""

def is_started_in_libtorch() -> bool:
    """Also true once libtorch has started CUDA by itself, as it does to pin memory."""

def set_runtime_version(version: int, /) -> None: ...

# The ledger of GPU memory. A statistic is a row: current, peak, allocated, freed.

def set_capacity(gpu: int, size: int, fragments: bool, /) -> None: ...
def set_card_threads(threads: int, /) -> None: ...
def empty_cache(gpu: int, /) -> None: ...
def reset_peaks(gpu: int, /) -> None: ...
def reset_totals(gpu: int, /) -> None: ...
def failed_allocations(gpu: int, /) -> int: ...
def memory_statistics(gpu: int, /) -> list[list[int]]: ...
def allocated_bytes(gpu: int, /) -> int: ...
def most_allocated(gpu: int, /) -> int:
    """The peak of `allocated_bytes` in this process, whatever the program has reset."""

def held_bytes(gpu: int, /) -> dict[int, int]:
    """The bytes in use, by the number that the `on_allocation` listener answered."""

def resize_storage(storage_address: int, size: int, /) -> None: ...
def block_around(address: int, /) -> tuple[int, int]:
    """The start and the size of the GPU storage that holds the address, or zeros. It is a slow search."""

# CUDA graphs.

class Recording:
    """The calls that a thread makes between `begin` and `end`."""

    def __len__(self) -> int: ...
    def begin(self) -> None: ...
    def end(self) -> None:
        """Stop recording, and undo what the calls wrote to older tensors."""

    def replay(self) -> None: ...
    def inputs(self) -> dict[int, bool]:
        """The storages in use that no capture made, by address, and whether each has been freed."""

def is_capturing() -> bool:
    """Whether this thread is recording."""

def add_to_capture(step: Callable[[], object], /) -> None:
    """Record a function, which is not called until the replay."""

def reclaim(storage_address: int, number: int, /) -> None:
    """Have each later use of the storage go to the `reclaimed_output` callback, with this number."""

# Pinned host memory.

def pin(address: int, size: int, /) -> None: ...
def unpin(address: int, /) -> None: ...
def is_pinned(address: int, /) -> bool: ...
def pinned_start(address: int, /) -> int:
    """The start of the pinned allocation that holds the address, or zero."""

def pinned_statistics(reset_peaks: bool = False, reset_totals: bool = False) -> list[list[int]]: ...

# The timeline of copies and waits.

FORCED_WAIT: int
REQUESTED_WAIT: int
STREAM_WAIT: int
HIDDEN_WAIT: int
QUERY_WAIT: int

def timeline_position() -> int:
    """A number that is greater at each call."""

def latest_stream_order() -> int:
    """The position at which a stream was last made to wait for another."""

def note_wait(gpu: int, stream: int, position: int, kind: int, /) -> None: ...
def note_stream_order(waiting_gpu: int, waiter: int, gpu: int, awaited: int, position: int, /) -> None: ...

# Each event has one listener at most, and None removes it. The listeners' own signatures name the arguments.

def on_allocation(listener: Callable[[int, int, int], int] | None, /) -> None: ...
def on_host_exhausted(listener: Callable[[int], None] | None, /) -> None: ...
def on_copy(listener: Callable[[bool, bool, int, int, int, bool], None] | None, /) -> None: ...
def on_wait(listener: Callable[[int, int, int, int], None] | None, /) -> None: ...
def on_stream_order(listener: Callable[[int, int, int, int, int], None] | None, /) -> None: ...
def on_pinned_use(listener: Callable[[int, Any, str, int, bool], None] | None, /) -> None: ...
def on_pinned_copy(
    listener: Callable[[int, Any, Any, int, int, bool, bool, bool], None] | None, /
) -> None: ...
def on_timed_record(listener: Callable[[int, int, int], None] | None, /) -> None: ...
def on_timed_question(listener: Callable[[int], bool] | None, /) -> None: ...
def on_host_layer(listener: Callable[[], None] | None, /) -> None: ...
def set_layer_operators(operators: Sequence[str], /) -> None:
    """Name the operators whose run on the CPU `on_host_layer` is to hear of."""

def observe_operators() -> None:
    """Call this after a change to `on_pinned_use` or `on_host_layer`, which need every operator observed."""
