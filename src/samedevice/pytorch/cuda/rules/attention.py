"""Which of CUDA's kernels takes a call of `scaled_dot_product_attention`, and what it then refuses."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedevice.model import cards
from samedevice.pytorch import card_dependence, engine_errors, gpu, releases
from samedevice.pytorch.engine.dtype_groups import HALF_PRECISION_DTYPES
from samedevice.pytorch.engine.operator_call import Refused
from samedevice.pytorch.engine.stand_ins.invocation import Invocation
from samedevice.pytorch.engine.stand_ins.registry import checks, stands_in_for

_Backend = torch._C._SDPBackend
_MATH, _FLASH, _EFFICIENT, _CUDNN = map(
    int, (_Backend.MATH, _Backend.FLASH_ATTENTION, _Backend.EFFICIENT_ATTENTION, _Backend.CUDNN_ATTENTION)
)
_ALIGNMENT = 16  # bytes
_LARGEST_FLASH_HEAD = 256
_LARGEST_GRID = 65535  # of CUDA's blocks, along the batch or the heads
_CUDNN_DROPOUT_STEPS = 16


class Request(NamedTuple):
    """The fields are named as in `torch.backends.cuda.SDPAParams`."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None
    dropout: float
    is_causal: bool
    enable_gqa: bool

    @classmethod
    def of(cls, params: Any) -> "Request":
        return cls(*(getattr(params, name, False) for name in cls._fields))

    @property
    def operands(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.query, self.key, self.value

    @property
    def is_trained(self) -> bool:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in self.operands)


def _is_dense_batch(request: Request, dtypes: tuple[torch.dtype, ...]) -> bool:
    """What every fused kernel wants."""
    query, key, value = request.operands
    return (
        query.is_cuda
        and query.dtype in dtypes
        and all(
            each.dim() == 4 and not each.is_nested and each.dtype == query.dtype for each in request.operands
        )
        and query.size(0) == key.size(0) == value.size(0)
        # CUDA's kernels refuse these later, in other words than the CPU's. The math kernel has its words.
        and query.size(3) == key.size(3)
        and key.size(2) == value.size(2)
        and 0 not in (*query.shape, *key.shape, *value.shape)
    )


def _rows_are_contiguous(request: Request, *, unless_single: bool) -> bool:
    if request.attn_mask is not None and request.attn_mask.stride(-1) != 1:
        return False
    return all(each.stride(3) == 1 for each in request.operands) or (
        unless_single and request.query.size(3) == 1
    )


def _heads_fit(request: Request, *, in_groups: bool, with_one: bool) -> bool:
    """A kernel may let groups of query heads share a key head, or let all of them share a single one."""
    queries, keys, values = (each.size(1) for each in request.operands)
    if request.enable_gqa and in_groups:
        return queries % keys == 0 and queries % values == 0
    return queries == keys == values or (with_one and keys == values == 1)


def can_use_flash(request: Request) -> bool:
    query, key, value = request.operands
    return (
        torch.backends.cuda.flash_sdp_enabled()
        and gpu.capability() >= cards.AMPERE
        and request.attn_mask is None
        and _is_dense_batch(request, HALF_PRECISION_DTYPES)
        and query.size(3) == value.size(3) <= _LARGEST_FLASH_HEAD
        and _flash_has_room_to_train(request)
        and not (request.is_causal and query.size(2) != key.size(2))
        and key.size(1) == value.size(1)
        and _heads_fit(request, in_groups=True, with_one=releases.ATTENTION_SHARES_HEADS)
        and _rows_are_contiguous(request, unless_single=True)
    )


def _flash_has_room_to_train(request: Request) -> bool:
    """Cards with little shared memory lack the backward pass for some wide heads."""
    width = request.query.size(3)
    has_little = (8, 6) <= gpu.capability() <= cards.ADA or gpu.capability()[0] == 12
    return not (has_little and request.is_trained) or width <= 192 or (width > 224 and not request.dropout)


def _is_aligned(tensor: Tensor, elements: int) -> bool:
    return elements * tensor.element_size() % _ALIGNMENT == 0


def _suits_tensor_cores(tensor: Tensor, elements: int) -> bool:
    """Alignment matters to the efficient kernel on tensor cores, which before Ampere took only float16."""
    has_cores = gpu.capability() >= (cards.VOLTA if tensor.dtype == torch.half else cards.AMPERE)
    return not has_cores or _is_aligned(tensor, elements)


def can_use_efficient(request: Request) -> bool:
    query, key, value = request.operands
    shares, is_recent_card = releases.ATTENTION_SHARES_HEADS, gpu.capability() >= cards.AMPERE
    return (
        torch.backends.cuda.mem_efficient_sdp_enabled()
        and _is_dense_batch(request, (torch.float, torch.half, *[torch.bfloat16] * is_recent_card))
        and _suits_tensor_cores(query, query.size(3))
        and _suits_tensor_cores(value, value.size(3))
        and (not (releases.ATTENTION_CHOICE_KNOWS_LIMITS and is_recent_card) or _start_aligned(request))
        and key.size(1) == value.size(1)
        and _heads_fit(request, in_groups=shares, with_one=shares)
        and _rows_are_contiguous(request, unless_single=False)
    )


def _start_aligned(request: Request) -> bool:
    return all(_is_aligned(each, each.storage_offset()) for each in request.operands)


def can_use_cudnn(request: Request) -> bool:
    is_strictly_deterministic = (
        torch.are_deterministic_algorithms_enabled()
        and not torch.is_deterministic_algorithms_warn_only_enabled()
    )
    return (
        releases.HAS_CUDNN_ATTENTION
        and torch._C._get_cudnn_sdp_enabled()
        and gpu.capability() >= cards.AMPERE
        and not is_strictly_deterministic
        and _is_dense_batch(request, HALF_PRECISION_DTYPES)
        and _cudnn_takes_mask(request)
        and not (releases.CUDNN_DROPOUT_IS_COARSE and request.dropout * _CUDNN_DROPOUT_STEPS % 1)
        and _rows_are_contiguous(request, unless_single=True)
        and _heads_fit(request, in_groups=True, with_one=releases.CUDNN_ATTENTION_SHARES_HEADS)
        and _cudnn_takes_lengths(request)
        and _cudnn_takes_widths(request)
    )


def _cudnn_takes_mask(request: Request) -> bool:
    query, mask = request.query, request.attn_mask
    if mask is None:
        return True
    if mask.requires_grad:
        return False
    if mask.dim() < 2:
        raise engine_errors.refusal(IndexError(_no_second_dimension(mask)))
    scores = (*query.shape[:3], request.key.size(2))[-mask.dim() :]
    return mask.dim() in (2, 4) and all(
        size in (1, full) for size, full in zip(mask.shape, scores, strict=True)
    )


def _no_second_dimension(mask: Tensor) -> str:
    if not mask.dim():
        return "Dimension specified as -2 but tensor has no dimensions"
    return "Dimension out of range (expected to be in range of [-1, 0], but got -2)"


def _cudnn_takes_lengths(request: Request) -> bool:
    batch, heads, queries, _ = request.query.shape
    if releases.ATTENTION_CHOICE_KNOWS_LIMITS and (batch > _LARGEST_GRID or heads > _LARGEST_GRID):
        return False
    takes_one_query = releases.CUDNN_ATTENTION_TAKES_ONE_QUERY and not request.dropout
    return request.key.size(2) != 1 and (queries != 1 or takes_one_query)


def _has_best_cudnn_kernels() -> bool:
    """Hopper has, and so has Blackwell for data centres."""
    return gpu.capability()[0] in (9, 10)


def _cudnn_takes_widths(request: Request) -> bool:
    widths = request.query.size(3), request.value.size(3)
    largest = releases.LARGEST_CUDNN_HEAD if _has_best_cudnn_kernels() else 128
    if any(width % 8 or width > largest for width in widths):
        return False
    if request.is_trained and releases.CUDNN_TRAINS_FEW_WIDE_HEADS:
        return max(widths) <= 128 or widths in ((192, 128), (256, 256))
    return True


_TAKES: dict[int, Callable[[Request], bool]] = {
    _FLASH: can_use_flash,
    _EFFICIENT: can_use_efficient,
    _CUDNN: can_use_cudnn,
    _MATH: lambda _request: torch.backends.cuda.math_sdp_enabled(),
}


@functools.cache
def _put_cudnn_first() -> None:
    """CUDA does this at its first choice, even if the program has set an order of its own."""
    torch._C._set_sdp_priority_order([_CUDNN, _FLASH, _EFFICIENT, _MATH])


def _order() -> list[int]:
    if not releases.ATTENTION_HAS_PRIORITIES:
        return [_FLASH, _EFFICIENT, _MATH, _CUDNN]
    if releases.PREFERS_CUDNN_ATTENTION and _has_best_cudnn_kernels():
        _put_cudnn_first()
    return [backend for backend in torch._C._get_sdp_priority_order() if backend in _TAKES]


@stands_in_for("_fused_sdp_choice", keys=("CUDA", "NestedTensorCUDA"))
def _choose(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> int:
    if query.is_nested:  # no stand-in takes these, and the math kernel computes the same
        return _MATH
    request = Request(query, key, value, mask, dropout, causal, enable_gqa)
    for backend in _order():
        if _TAKES[backend](request):
            return backend
    message = "No available kernel. Aborting execution."
    card_dependence.note(message, lambda: _has_kernel(request))
    raise engine_errors.refusal(RuntimeError(message))


def _has_kernel(request: Request) -> bool:
    try:
        return any(takes(request) for takes in _TAKES.values())
    except IndexError:  # cuDNN's own check has failed on the mask
        return False


@checks("_scaled_dot_product_flash_attention", when=lambda call: not all(each.plain for each in call.tensors))
def _check_flash(call: Invocation) -> None:
    """It is chosen for heads of one element in any layout, and these have since been padded."""
    if any(tensor.stride(-1) != 1 for tensor in (call.query, call.key, call.value)):
        raise Refused("Input tensor must have contiguous last dimension")


def _steps_aligned(tensor: Tensor, dim: int) -> bool:
    """CUDA minds the stride of a single element too, but that is one which our results may not have right."""
    return tensor.size(dim) == 1 or _suits_tensor_cores(tensor, tensor.stride(dim))


@checks("_scaled_dot_product_efficient_attention")
def _check_efficient(call: Invocation) -> None:
    """What the kernel refuses although it was chosen. core/efficient_attention.cpp must pass these on."""
    if call.dropout_p and call.query.size(0) > _LARGEST_GRID and releases.EFFICIENT_ATTENTION_SPLITS_BATCHES:
        raise Refused(
            "Efficient attention cannot produce valid seed and offset outputs when the batch size exceeds "
            f"({_LARGEST_GRID})."
        )
    operands = {name: call.arguments[name] for name in ("query", "key")}  # the values may lie anyhow
    if not all(_steps_aligned(tensor, 1) for tensor in operands.values()):
        raise Refused("cutlassF: no kernel found to launch!")
    if call.attn_bias is not None:
        if call.attn_bias.stride(-1) != 1:
            raise Refused("(*bias): last dimension must be contiguous")
        if call.attn_bias.dtype != call.query.dtype:
            raise Refused("invalid dtype for bias - should match query's dtype")
    for name, tensor in operands.items():
        if not _suits_tensor_cores(tensor, tensor.storage_offset()):
            raise Refused(f"p.{name}_ptr is not correctly aligned")
    for name, tensor in operands.items():
        if not _steps_aligned(tensor, 2):
            raise Refused(f"{name} is not correctly aligned (strideM)")
