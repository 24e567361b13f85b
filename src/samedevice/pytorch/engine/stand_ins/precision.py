"""Dtypes, and mixtures of them, that CUDA's kernels take and the CPU's do not."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from samedevice.pytorch import engine_errors
from samedevice.pytorch.engine.dtype_groups import HALF_PRECISION, INTEGERS
from samedevice.pytorch.engine.operator_call import OperatorCall
from samedevice.pytorch.engine.stand_ins.invocation import Invocation, overload
from samedevice.pytorch.engine.stand_ins.registry import stand_in_for, stands_in_for, wraps

_REDUCED = HALF_PRECISION | {"ComplexHalf"}
_WIDER = {torch.half: torch.float, torch.bfloat16: torch.float, torch.complex32: torch.complex64}
_WIDER |= dict.fromkeys((torch.float8_e4m3fn, torch.float8_e5m2), torch.float)
_LACKS_DTYPE = re.compile(
    r"(not implemented for '|Unsupported dtype |tensors of type: |or complex tensor, but got )"
    r"(Half|BFloat16|ComplexHalf)"
)

# CUDA has no reduced precision for these either, so the CPU's error stands.
_LACKING_ON_BOTH = re.compile(
    r"_?linalg_(?!vector_norm|cross|matrix_exp)|cholesky|triangular_solve|geqrf|ormqr|lu_|_cdist|_pdist|special_"
)
_TAKE_FLOAT8 = ("fill", "index", "gather", "scatter", "flip", "channel_shuffle", "count_nonzero", "isin")


def widened_stand_in(call: OperatorCall, failure: str) -> str | None:
    """If the CPU's kernel failed for want of reduced precision, a stand-in that computes in float32."""
    if _LACKS_DTYPE.search(failure) and not _LACKING_ON_BOTH.match(call.family):
        return stand_in_for(call, widened(call.operator))
    if "not implemented for 'Float8" in failure and call.family in _TAKE_FLOAT8:
        return stand_in_for(call, widened(call.operator))
    return None


@functools.cache
def widened(operator: str) -> Callable[..., Any]:
    """The operator, computed in wider dtypes, with results and written arguments narrowed again."""
    function = overload(operator)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        originals: dict[int, Tensor] = {}
        narrow_to: dict[torch.dtype, torch.dtype] = {}

        def widen(value: Any) -> Any:
            dtype = value.dtype if isinstance(value, Tensor) else value
            if not isinstance(dtype, torch.dtype) or dtype not in _WIDER:
                return value
            narrow_to.setdefault(_WIDER[dtype], dtype)
            if dtype in (torch.half, torch.complex32):  # a transform goes from one to the other
                narrow_to.update({torch.float: torch.half, torch.complex64: torch.complex32})
            if value is dtype:
                return _WIDER[dtype]
            wide = value.to(_WIDER[dtype])
            originals[id(wide)] = value
            return wide

        def narrow(value: Any) -> Any:
            if not isinstance(value, Tensor) or id(value) in originals:
                return originals.get(id(value), value)
            return value.to(narrow_to.get(value.dtype, value.dtype))

        wide_args, wide_kwargs = tree_map(widen, (args, kwargs))
        results = function(*wide_args, **wide_kwargs)
        given = {
            **dict(zip((argument.name for argument in function._schema.arguments), wide_args, strict=False)),
            **wide_kwargs,
        }
        for argument in function._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                for wide in tree_leaves(given.get(argument.name)):
                    if id(wide) in originals:
                        written = originals[id(wide)]
                        (written.resize_(wide.shape) if wide.layout == torch.strided else written).copy_(wide)
        return tree_map(narrow, results)

    return stand_in


def _is_reduced(call: OperatorCall) -> bool:
    return any(tensor.dtype in _REDUCED for tensor in call.tensors)


def _softmax(function: Any) -> Callable[..., Tensor]:
    return lambda tensor, dim, half_to_float: function(
        tensor.float() if half_to_float else tensor, dim, False
    )


def _softmax_backward(function: Any) -> Callable[..., Tensor]:
    return lambda grad, output, dim, input_dtype: function(grad, output, dim, grad.dtype).to(input_dtype)


for _name in ("_softmax", "_log_softmax"):
    stands_in_for(_name, when=_is_reduced)(_softmax(getattr(torch, _name)))
    stands_in_for(f"{_name}_backward_data")(_softmax_backward(getattr(torch, f"{_name}_backward_data")))


def _product_in(function: Any) -> Callable[..., Tensor]:
    """A matrix product whose last positional argument is the result's dtype."""

    def stand_in(*args: Any, out: Tensor | None = None, **scales: Any) -> Tensor:
        *tensors, dtype = args
        result = function(*(tensor.to(dtype) for tensor in tensors), **scales)
        return result if out is None else out.resize_(result.shape).copy_(result)

    return stand_in


for _name in ("mm", "bmm", "addmm", "baddbmm"):
    stands_in_for(f"{_name}.dtype", f"{_name}.dtype_out")(_product_in(getattr(torch, _name)))


@stands_in_for("histc", when=lambda call: call.tensors[0].dtype in INTEGERS)
def _integer_histogram(tensor: Tensor, *args: Any) -> Tensor:
    return torch.histc(tensor.double(), *args).to(tensor.dtype)


@wraps(
    "max_unpool2d",
    "max_unpool3d",
    when=lambda call: call.tensors[0].dtype in INTEGERS and "." not in call.name,
)
def _integer_unpooling(call: Invocation) -> Tensor:
    return call.run(self=call.self.double()).to(call.self.dtype)


def _is(dtype: str) -> Callable[[OperatorCall], bool]:
    return lambda call: call.tensors[0].dtype == dtype


stands_in_for("abs.out", when=_is("Bool"))(lambda tensor, out: out.resize_(tensor.shape).copy_(tensor))
stands_in_for("median", "nanmedian", when=_is("Bool"))(lambda tensor: tensor.byte().median().bool())
stands_in_for("trace", when=_is("Bool"))(lambda matrix: matrix.long().trace())


@stands_in_for("nansum", when=lambda call: call.tensors[0].dtype.startswith("Complex"))
def _complex_nansum(tensor: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    wide = tensor.to(_WIDER.get(tensor.dtype, tensor.dtype))
    total = wide.masked_fill(wide.isnan(), 0).sum(dim, keepdim, dtype=_WIDER.get(dtype, dtype))
    return total.to(dtype or tensor.dtype)


def _half_transform(name: str) -> Callable[..., Tensor]:
    def stand_in(signal: Tensor, dims: list[int], *options: Any) -> Tensor:
        sizes = [signal.size(dim) for dim in dims]
        if name == "_fft_c2r":  # its last option is the length of the real signal
            sizes[-1] = options[-1]
        if any(size & (size - 1) for size in sizes):
            message = (
                "cuFFT only supports dimensions whose sizes are powers of two when computing in half "
                f"precision, but got a signal size of{sizes}"
            )
            raise engine_errors.refusal(RuntimeError(message))
        return widened(f"aten::{name}")(signal, dims, *options)

    return stand_in


for _name in ("_fft_r2c", "_fft_c2c", "_fft_c2r"):
    stands_in_for(_name, when=lambda call: call.tensors[0].dtype.endswith("Half"))(_half_transform(_name))


@stands_in_for("_logcumsumexp", when=lambda call: call.tensors[0].zero_dim or call.tensors[0].empty)
def _with_nothing_to_add(tensor: Tensor, dim: int) -> Tensor:
    """CUDA returns before it looks at the dtype."""
    torch.atleast_1d(tensor).size(dim)  # raises for a dimension that it lacks
    return tensor.clone(memory_format=torch.contiguous_format)
