"""What bitsandbytes takes for its CUDA library: an object with a function for each name."""

import contextlib
import ctypes
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from samedevice.pytorch.ecosystem.bitsandbytes import blockwise, int8, launches, optimizers, paged
from samedevice.runtime import limits

_DTYPES = {
    **dict.fromkeys(("fp32", "32", "g32"), torch.float32),
    **dict.fromkeys(("fp16", "16", "g16"), torch.float16),
    "bf16": torch.bfloat16,
    "uint8": torch.uint8,
}
_DTYPE = f"(?P<dtype>{'|'.join(_DTYPES)})"
_RULE = f"(?P<rule>{'|'.join(optimizers.RULES)})"

# The pattern of some functions' names, and their kernel. It gets the pattern's groups as keywords.
_KERNELS: dict[str, Callable[..., Any]] = {
    rf"cquantize_blockwise_{_DTYPE}(_(?P<kind>nf4|fp4))?": blockwise.quantize,
    rf"cdequantize_blockwise_{_DTYPE}(_(?P<kind>nf4|fp4))?(_i64)?": blockwise.dequantize,
    rf"cgemm_4bit_inference_naive_{_DTYPE}": blockwise.multiply_vector,
    rf"cgemm_4bit_{_DTYPE}": blockwise.multiply_matrix,
    r"cint8_vector_quant": int8.quantize_rows,
    r"cget_row_stats": int8.find_row_scales,
    r"cigemmlt_32": int8.multiply,
    r"cdequant_mm_int32_fp16": int8.scale_product,
    rf"c{_RULE}32bit_grad_{_DTYPE}": optimizers.step_in_32_bits,
    rf"c{_RULE}_8bit_blockwise_grad_{_DTYPE}": optimizers.step_in_8_bits,
    rf"cpercentile_clipping_{_DTYPE}": optimizers.note_gradient_norm,
    r"cget_managed_ptr": paged.allocate,
    r"cprefetch": paged.prefetch,
    rf"cfill_{_DTYPE}": paged.fill,
    r"get_context": lambda _launch: 1,  # a handle of cuBLAS, which only comes back to us
}
# The CUDA library has these functions for CPU tensors too. It lacks those that need special instructions.
_FOR_CPU = re.compile(r"c(de)?quantize_blockwise_cpu\w*")
_ONLY_IN_CPU_LIBRARY = re.compile(r"has_avx\w+|gemv_4bit_inference_cpu\w+")

_WAY_ROUND = "use its layers, or its optimizers with `block_wise=True`, in a release from 0.45 to 0.51"


class VirtualLibrary:
    compiled_with_cuda = True

    def __init__(self, for_cpu: Any) -> None:
        self._for_cpu = for_cpu

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or _ONLY_IN_CPU_LIBRARY.fullmatch(name):
            raise AttributeError(name)
        function = getattr(self._for_cpu, name) if _FOR_CPU.fullmatch(name) else _function(name)
        setattr(self, name, function)
        return function

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def _function(name: str) -> Callable[..., Any]:
    """A function that takes what the native one takes. One that we lack is a limit only if it is called."""
    kernel = _kernel_named(name)

    def call(*arguments: Any) -> Any:
        if kernel is None or not _takes(kernel, len(arguments)):
            release = getattr(sys.modules["bitsandbytes"], "__version__", "")
            raise limits.cannot_simulate(f"the kernel {name} of bitsandbytes {release} ({_WAY_ROUND})")
        with _unobserved():
            launch = launches.Launch(name, sys._getframe(1))
            return kernel(launch, *map(_plain, arguments))

    call.__name__ = name
    return call


def _kernel_named(name: str) -> Callable[..., Any] | None:
    for pattern, kernel in _KERNELS.items():
        if found := re.fullmatch(pattern, name):
            options: dict[str, Any] = found.groupdict()
            if "dtype" in options:
                options["dtype"] = _DTYPES[options["dtype"]]
            return functools.partial(kernel, **options)
    return None


@functools.cache
def _takes(kernel: Callable[..., Any], count: int) -> bool:
    """Whether a call with that many arguments is one that we know. Some releases have others."""
    try:
        inspect.signature(kernel).bind("launch", *range(count))
    except TypeError:
        return False
    return True


def _plain(argument: Any) -> Any:
    """A number of ctypes as one of Python's. An address is a number too, or None."""
    return argument.value if isinstance(argument, ctypes._SimpleCData) else argument


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """A context in which the program's modes, autograd and Dynamo see as little as of native code."""
    set_evaluator = torch._C._dynamo.eval_frame.set_eval_frame
    evaluator = set_evaluator(None)
    try:
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableAutocast(),
            torch.no_grad(),
        ):
            yield
    finally:
        set_evaluator(evaluator)
