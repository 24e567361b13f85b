"""What xformers 0.0.29 refuses in a call of `memory_efficient_attention`, in its order and its words."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from samedevice.pytorch import card_dependence
from samedevice.pytorch.ecosystem.xformers import biases, cutlass, flash
from samedevice.pytorch.ecosystem.xformers.kernels import Inputs, Kernel
from samedevice.pytorch.objections import Ground, Objection

Objections = Iterator[Objection]

_OPERANDS = ("query", "key", "value")
_FORWARD_KERNELS = (flash.FwOp, cutlass.FwOp)
_BACKWARD_KERNELS = (flash.BwOp, cutlass.BwOp)


def tensors_of(inputs: Inputs) -> dict[str, Any]:
    """By the names that the objections give them."""
    bias = inputs.attn_bias
    of_bias = bias.q_seqinfo.seqstart if isinstance(bias, biases.Blocks) else inputs.dense_bias
    return {"query": inputs.query, "key": inputs.key, "value": inputs.value, "attn_bias": of_bias}


def of_call(given: Inputs, chosen: Sequence[type[Kernel] | None]) -> Objections:
    """`chosen` has the forward and the backward kernel, each of which the program may leave to xformers."""
    is_trained = given.query.requires_grad or given.key.requires_grad or given.value.requires_grad
    yield from _ranks(given)
    yield from _devices_and_dtypes(given)
    if given.query.dim() == 3 and not is_trained:  # the library makes this check only then
        yield from _bias_without_heads(given.attn_bias)
    inputs = with_heads(given)
    yield from _shapes(inputs)
    yield from _dispatch(inputs, "forward", chosen[0], _FORWARD_KERNELS)
    yield from _dense_bias(inputs)
    if is_trained and inputs.query.is_cuda:
        yield from _dispatch(inputs, "backward", chosen[1], _BACKWARD_KERNELS)


def with_heads(inputs: Inputs) -> Inputs:
    """Tensors of three dimensions get one for a single head."""
    if inputs.query.dim() != 3:
        return inputs
    bias = inputs.attn_bias
    if isinstance(bias, Tensor):
        bias = bias.unsqueeze(1)
    elif isinstance(bias, biases.LowerTriangularMaskWithTensorBias):
        bias = bias.add_bias(bias._bias.unsqueeze(1))
    query, key, value = inputs.query.unsqueeze(2), inputs.key.unsqueeze(2), inputs.value.unsqueeze(2)
    return Inputs(query, key, value, bias, inputs.p, inputs.output_dtype)


def _listed(inputs: Inputs, attribute: str) -> str:
    """A line for each of the three operands."""
    labels = [f"{name}.{attribute}".ljust(len(f"query.{attribute}")) for name in _OPERANDS]
    pairs = zip(labels, inputs[:3], strict=True)
    return "".join(f"\n  {label}: {getattr(tensor, attribute)}" for label, tensor in pairs)


def _ranks(inputs: Inputs) -> Objections:
    rank = inputs.query.dim()
    if rank not in (3, 4, 5) or inputs.key.dim() != rank or inputs.value.dim() != rank:
        message = "Query/Key/Value should all have BMGHK, BMHK or BMK shape." + _listed(inputs, "shape")
        yield Objection(Ground.NONSENSE, _OPERANDS, message, ValueError)


def _devices_and_dtypes(inputs: Inputs) -> Objections:
    query, key, value = inputs.query, inputs.key, inputs.value
    if key.device != query.device or value.device != query.device:
        yield Objection(
            Ground.DEVICE, _OPERANDS, "Query/Key/Value should all be on the same device", ValueError
        )
    if isinstance(inputs.attn_bias, biases.Blocks):
        device = inputs.attn_bias.q_seqinfo.seqstart.device
        if device != query.device:
            message = (
                "Attention bias and Query/Key/Value should be on the same device\n"
                f"  query.device: {query.device}\n  attn_bias   : {device}\n"
            )
            yield Objection(Ground.DEVICE, ("attn_bias", "query"), message, ValueError)
    if key.dtype != query.dtype or value.dtype != query.dtype:
        message = (
            "Query/Key/Value should either all have the same dtype, or (in the quantized case) "
            "Key/Value should have dtype torch.int32" + _listed(inputs, "dtype")
        )
        if key.dtype == value.dtype:
            odd = ("query", "key")
        else:
            odd = ("value" if key.dtype == query.dtype else "key", "query")
        yield Objection(Ground.DTYPE, odd, message, ValueError, "query, key and value must have one dtype")


def _bias_without_heads(bias: Any) -> Objections:
    if isinstance(bias, biases.AttentionBias) and type(bias) is not biases.LowerTriangularMask:
        message = (
            "Please provide inputs in BMHK format rather than BMK "
            f"when using bias type `{type(bias).__name__}`"
        )
        yield Objection(Ground.OPTIONS, ("query",), message, ValueError)


def _shapes(inputs: Inputs) -> Objections:
    query, key, value, bias = inputs.query, inputs.key, inputs.value, inputs.dense_bias
    expected = (query.size(0), *query.shape[2:-1], query.size(1), key.size(1))
    if bias is not None and tuple(bias.shape) != expected:
        message = f"Invalid shape for attention bias: {bias.shape} (expected {expected})"
        yield Objection(Ground.NONSENSE, ("attn_bias",), message + _listed(inputs, "shape"), ValueError)
    if isinstance(inputs.attn_bias, biases.Blocks) and query.size(0) != 1:
        message = "Expected batch_size=1 when using block-diagonal bias" + _listed(inputs, "shape")
        yield Objection(Ground.NONSENSE, _OPERANDS, message, ValueError)
    if not 0 <= inputs.p <= 1:
        yield Objection(Ground.NONSENSE, (), f"Invalid dropout probability: p={inputs.p}", ValueError)
    shared = (query.size(0), key.size(1), *query.shape[2:-1])
    if tuple(key.shape) != (*shared, query.size(-1)) or tuple(value.shape[:-1]) != shared:
        message = (
            f"Incompatible shapes for attention inputs:{_listed(inputs, 'shape')}\n"
            "HINT: We don't support broadcasting, please use `expand` yourself before calling "
            "`memory_efficient_attention` if you need to"
        )
        gist = "query, key and value must agree in batch and heads, and it does not broadcast"
        yield Objection(Ground.NONSENSE, _OPERANDS, message, ValueError, gist)


def _dispatch(
    inputs: Inputs, direction: str, chosen: type[Kernel] | None, usual: tuple[type[Kernel], ...]
) -> Objections:
    """The objection that no kernel takes the call."""
    candidates = usual if chosen is None else (chosen,)
    reasons = [list(kernel.reasons_against(inputs)) for kernel in candidates]
    if not all(reasons):
        return
    error_class: type[Exception]
    if chosen is None:
        error_class = NotImplementedError
        lines = [f"No operator found for `memory_efficient_attention_{direction}` with inputs:"]
    else:
        error_class = ValueError
        lines = ["Operator `memory_efficient_attention` does not support inputs:"]
    for name, tensor in zip(_OPERANDS, inputs[:3], strict=True):
        lines.append(f"     {name:<12}: shape={tuple(tensor.shape)} ({tensor.dtype})")
    lines += [f"     attn_bias   : {type(inputs.attn_bias)}", f"     p           : {inputs.p}"]
    for kernel, own in zip(candidates, reasons, strict=True):
        lines += [f"`{kernel.NAME}` is not supported because:", *[f"    {reason}" for reason in own]]
    card_dependence.note(lines[0], lambda: not all(any(each.reasons_against(inputs)) for each in candidates))
    if not inputs.query.is_cuda:
        ground = Ground.DEVICE
    elif any(inputs.query.dtype in kernel.SUPPORTED_DTYPES for kernel in candidates):
        ground = Ground.OPTIONS
    else:
        ground = Ground.DTYPE
    yield Objection(ground, ("query",), "\n".join(lines), error_class, reasons[-1][0])


def _dense_bias(inputs: Inputs) -> Objections:
    """xformers leaves these to torch's kernel."""
    bias, names = inputs.dense_bias, ("attn_bias", "query")
    if bias is None:
        return
    if inputs.query.is_cuda and not bias.is_cuda:
        yield Objection(Ground.DEVICE, names, "(*bias) must be a CUDA tensor")
    if bias.dtype != inputs.query.dtype:
        yield Objection(Ground.DTYPE, names, "invalid dtype for bias - should match query's dtype")
