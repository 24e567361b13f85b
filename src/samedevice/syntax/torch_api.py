"""What PyTorch's names mean, as far as source alone can tell."""

import ast
import re
from collections.abc import Iterable

from samedevice.model.devices import CPU, Device
from samedevice.syntax import nodes, vocabulary
from samedevice.syntax.document import Document


def _names(text: str, prefix: str = "") -> frozenset[str]:
    """The set of names that `text` lists, each behind `prefix`."""
    return frozenset(prefix + word for word in text.split())


SIZED_FACTORIES = _names("zeros ones empty rand randn full", "torch.")
RANGE_FACTORIES = _names(
    "arange linspace logspace eye randperm tril_indices triu_indices hann_window hamming_window "
    "blackman_window bartlett_window kaiser_window fft.fftfreq fft.rfftfreq",
    "torch.",
)
DATA_FACTORIES = _names("tensor as_tensor asarray", "torch.")
# All of these take `device=`.
FACTORIES = (
    SIZED_FACTORIES
    | RANGE_FACTORIES
    | DATA_FACTORIES
    | _names("randint range empty_strided scalar_tensor sparse_coo_tensor sparse_csr_tensor", "torch.")
)
# The constructors from before `torch.tensor`, each with the name of its dtype.
LEGACY_DTYPES = {
    f"torch.{kind}Tensor": dtype
    for kind, dtype in [
        ("", "float32"),
        ("Float", "float32"),
        ("Double", "float64"),
        ("Half", "float16"),
        ("BFloat16", "bfloat16"),
        ("Long", "long"),
        ("Int", "int32"),
        ("Short", "int16"),
        ("Char", "int8"),
        ("Byte", "uint8"),
        ("Bool", "bool"),
    ]
}
PARAMETER = _names("Parameter parameter.Parameter", "torch.nn.")
MODULE = _names("Module modules.Module modules.module.Module", "torch.nn.")

CASTS = _names("float double half bfloat16 long int short bool byte")
# Functions and methods whose result is on their operands' device, and has a dimension if one of them has.
SHAPE_KEEPING = CASTS | _names(
    "abs add addcdiv addcmul atan2 bmm cat ceil chunk clamp clip clone concat contiguous cos cumprod cumsum "
    "detach div eq exp expand expand_as fill_ flatten flip floor gather ge gt index_select le lerp log "
    "log1p log_softmax logical_and logical_not logical_or lt masked_fill masked_fill_ maximum minimum mm "
    "mul ne neg normal_ outer permute pow relu repeat repeat_interleave requires_grad_ reshape roll round "
    "rsqrt scatter scatter_ scatter_add scatter_add_ sigmoid sign sin softmax sqrt square stack sub t tanh "
    "tile transpose tril triu uniform_ unsqueeze view view_as where zero_ gelu silu dropout normalize "
    "meshgrid hstack vstack angle conj acos asin atan tan erf exp2 expm1 log2 log10 reciprocal softplus "
    "unfold narrow argsort nan_to_num"
)
# Their result is on their operands' device too, but may have no dimension.
REDUCING = _names("sum mean std var norm prod amax amin argmax argmin squeeze matmul einsum dot")
# These give a tuple of tensors, each on the first operand's device, and with a dimension if that has one.
GIVING_SEVERAL = _names(
    "broadcast_tensors chunk dsplit hsplit meshgrid sort split split_with_sizes tensor_split topk vsplit"
)
# Their result shares its operand's memory.
VIEWS = _names("t view reshape unsqueeze squeeze transpose permute expand flatten narrow")
# These need all their tensors on one device.
COMBINING = _names(
    "add add_ addcdiv addcmul addmm atan2 baddbmm bmm cat concat div div_ dot einsum eq gather ge gt hstack "
    "index_select le lerp logical_and logical_or lt masked_fill masked_fill_ matmul maximum minimum mm mul "
    "mul_ ne outer scatter scatter_ scatter_add scatter_add_ stack sub sub_ vstack where linear conv1d "
    "conv2d conv3d embedding grid_sample mse_loss l1_loss smooth_l1_loss cross_entropy nll_loss kl_div "
    "binary_cross_entropy binary_cross_entropy_with_logits cosine_similarity scaled_dot_product_attention"
)
# A module has none of these.
TENSOR_ATTRIBUTES = (SHAPE_KEEPING | REDUCING | _names("shape ndim dim numel item tolist numpy T")) - _names(
    "float double half bfloat16 requires_grad_ dropout norm relu gelu silu softmax sigmoid tanh normalize "
    "flatten clone detach contiguous pow stack log"
)
# A module may have the others too, but code seldom asks them of anything but a tensor.
_LIKELY_TENSOR_ATTRIBUTES = TENSOR_ATTRIBUTES | _names("size dtype device detach new_zeros")

_WEIGHTED_LAYER = re.compile(
    r"torch\.nn\.(Linear|Bilinear|Conv(Transpose)?[123]d|BatchNorm[123]d|LayerNorm|GroupNorm|RMSNorm|PReLU"
    r"|Embedding(Bag)?|(RNN|LSTM|GRU)(Cell)?|MultiheadAttention|Transformer((En|De)coder(Layer)?)?)"
)
_DTYPE = re.compile(r"torch\.(b?float|u?int|bool|long|short|half|double|complex)\d*")


def is_weighted_layer(name: str) -> bool:
    """Whether the class of this full name, such as `torch.nn.Linear`, has parameters or buffers."""
    return bool(_WEIGHTED_LAYER.fullmatch(name))


def takes_device(name: str) -> bool:
    """Whether the function of this full name makes a tensor, and takes `device=`."""
    return name in FACTORIES or (name.startswith("torch.") and name.endswith("_like"))


def operation(document: Document, call: ast.Call) -> str:
    """`cat` for `torch.cat(...)` and `F.cat(...)`, or else the empty string."""
    owner, _, name = document.callee(call).rpartition(".")
    return name if owner in ("torch", "torch.nn.functional") else ""


def used_as_tensors(parts: Iterable[ast.AST]) -> list[str]:
    """The names that these nodes use as tensors: `x`, if `x.shape` is among them."""
    attributes = (part for part in parts if isinstance(part, ast.Attribute))
    owners = (nodes.dotted(node.value) for node in attributes if node.attr in _LIKELY_TENSOR_ATTRIBUTES)
    return [name for name in owners if name]


def is_dtype(document: Document, node: ast.AST) -> bool:
    """Whether this plainly names a dtype: `torch.float16`, `x.dtype`."""
    return bool(_DTYPE.fullmatch(document.qualified(node))) or vocabulary.holds_dtype(nodes.last_name(node))


def is_cpu(node: ast.AST | None) -> bool:
    """Whether this is `"cpu"` or `torch.device("cpu")`."""
    if isinstance(node, ast.Call) and nodes.last_name(node.func) == "device" and node.args:
        node = node.args[0]
    return isinstance(node, ast.Constant) and node.value == str(CPU)


def is_device(node: ast.AST | None) -> bool:
    """Whether this plainly names a device that may be a GPU."""
    if isinstance(node, ast.IfExp):
        return is_device(node.body) or is_device(node.orelse)
    if isinstance(node, ast.JoinedStr) and node.values:
        node = node.values[0]
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and Device.of(node.value.partition(":")[0]).is_gpu
    if isinstance(node, ast.Call):
        return nodes.last_name(node.func) == "device" and not is_cpu(node)
    return vocabulary.holds_device(nodes.last_name(node))


def destination(call: ast.Call) -> ast.expr | None:
    """Where `x.to(...)` or `x.cuda(...)` moves to, if it says."""
    return nodes.keyword(call, "device") or next(iter(call.args), None)


def is_move(node: ast.AST | None) -> bool:
    """Whether this is `x.cuda()`, or `x.to(...)` with a device that may be a GPU."""
    if not isinstance(node, ast.Call):
        return False
    return nodes.method(node) == "cuda" or (nodes.method(node) == "to" and is_device(destination(node)))


def is_move_to_cpu(node: ast.AST | None) -> bool:
    """Whether this is `x.cpu()` or `x.to("cpu")`."""
    if not isinstance(node, ast.Call):
        return False
    return nodes.method(node) == "cpu" or (nodes.method(node) == "to" and is_cpu(destination(node)))
