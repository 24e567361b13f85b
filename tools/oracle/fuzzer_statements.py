"""The statements from which the fuzzer writes programs. Each is about one earlier tensor, `d.x`."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch

_FLOATS = ("float32", "float16", "bfloat16", "float64")
_DTYPES = (*_FLOATS, "int64", "bool", "complex64")


class Draw:
    """The random choices for one statement, and the lines that make its further operands."""

    def __init__(self, chance: random.Random, tensors: dict[str, torch.Tensor], variables: int) -> None:
        self._chance, self._tensors, self._variables = chance, tensors, variables
        self.lines: list[str] = []
        names = list(tensors)
        self.x = (names[-1] if chance.random() < 0.8 else chance.choice(names)) if names else ""
        self.shape = list(tensors[self.x].shape) if names else []
        self.dtype = str(tensors[self.x].dtype).removeprefix("torch.") if names else ""
        self.rank = len(self.shape)
        self.dim = chance.randrange(self.rank) if self.rank else 0

    def pick(self, *options: Any) -> Any:
        return self._chance.choice(options)

    def word(self, words: str) -> str:
        return self.pick(*words.split())

    def assign(self, expression: str) -> str:
        name = f"v{self._variables + len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def first_tensor(self) -> None:
        shape = [self.pick(1, 2, 3, 4, 4, 6, 8, 8) for _ in range(self.pick(1, 2, 2, 3, 3, 4, 4, 4, 4, 5))]
        self.new(*shape, dtype=self.pick(*["float32"] * 8, "float16", "float16", *_DTYPES), stray=0.02)

    def new(self, *shape: int, dtype: str = "", stray: float = 0.03, trained: float = 0.6) -> str:
        """A new tensor: mostly like `x`, and now and then in another dtype or layout, or on the CPU."""
        dtype = dtype or (self.dtype if self._chance.random() < 0.95 else self.pick(*_FLOATS))
        tensor = self._laid_out(
            lambda sizes: f"torch.rand({sizes}).to({self._device(stray)}, torch.{dtype})", shape
        )
        is_trained = dtype in _FLOATS and self._chance.random() < trained
        return self.assign(tensor + (".requires_grad_()" if is_trained else ""))

    def _device(self, stray: float) -> str:
        return "'cpu'" if self._chance.random() < stray else "gpu"

    def _laid_out(self, make: Callable[[list[int]], str], shape: Sequence[int]) -> str:
        lot, rank = self._chance.random(), len(shape)
        if lot < 0.65 or rank < 2:
            return make(list(shape))
        if lot < 0.7:
            return f"{make([*shape[:-1], 2 * shape[-1]])}[..., ::2]"
        # The order of the dimensions in memory: channels last, or any.
        order = [0, *range(2, rank), 1] if lot < 0.9 else self._chance.sample(range(rank), rank)
        return f"{make([shape[dim] for dim in order])}.permute({[order.index(dim) for dim in range(rank)]})"

    def like(self) -> str:
        """A tensor that broadcasts with `x`."""
        earlier = [name for name, tensor in self._tensors.items() if list(tensor.shape) == self.shape]
        lot = self._chance.random()
        if lot < 0.35:
            return self.pick(*earlier)
        if lot < 0.5:
            return self.new(stray=0.5)
        return self.new(*(self.shape if lot < 0.8 else self.shape[self.dim :]))

    def same(self) -> str:
        return self.new(*self.shape)

    def index(self, limit: int, *shape: int) -> str:
        dtype = "int64" if self._chance.random() < 0.93 else "int32"
        return self.assign(f"torch.randint({limit}, {list(shape)}).to({self._device(0.08)}, torch.{dtype})")

    def mask(self) -> str:
        return self.assign(f"(torch.rand({self.shape}) > 0.5).to({self._device(0.05)})")

    def channels(self, trained: float = 0.6) -> str:
        return self.new(self.shape[1], dtype=self.pick(self.dtype, self.dtype, "float32"), trained=trained)

    def along(self, size: int) -> list[int]:
        """`x`'s shape, with another size at `dim`."""
        return [size if dim == self.dim else each for dim, each in enumerate(self.shape)]

    @property
    def size(self) -> int:
        return self.shape[self.dim]

    @property
    def spatial(self) -> int:
        return self.rank - 2

    @property
    def square(self) -> str:
        """A batch of well-conditioned symmetric matrices, made from `x`."""
        bounded = self.assign(f"{self.x}.nan_to_num().tanh()")
        eye = f"torch.eye({self.shape[-2]}, dtype={bounded}.dtype, device={bounded}.device)"
        return self.assign(f"{bounded} @ {bounded}.mT + {4 * self.shape[-1]} * {eye}")

    @property
    def layer_options(self) -> str:
        return f"device={self._device(0.03)}, dtype=torch.{self.dtype}"


def _merged(d: Draw) -> list[int]:
    """`x`'s shape, with two neighbouring dimensions made one."""
    return [*d.shape[: d.dim], d.shape[d.dim] * d.shape[d.dim + 1], *d.shape[d.dim + 2 :]]


def _convolution(d: Draw) -> str:
    groups, kernel = d.pick(1, 1, d.shape[1]), [d.pick(1, 1, 2, 3)] * d.spatial
    outputs = groups * d.pick(1, 2, 4)
    if d.dtype not in (*_FLOATS, "complex64"):
        raise IndexError  # only the real cuDNN knows which other dtypes it takes
    if d.pick(False, False, False, True):
        name, weight = "conv_transpose", d.new(d.shape[1], outputs // groups, *kernel)
    else:
        name, weight = "conv", d.new(outputs, d.shape[1] // groups, *kernel)
    bias = d.new(outputs) if d.pick(True, False) else None
    options = (
        f"stride={d.pick(1, 1, 2)}, padding={d.pick(0, 1)}, groups={groups}, dilation={d.pick(1, 1, 1, 2)}"
    )
    return f"F.{name}{d.spatial}d({d.x}, {weight}, {bias}, {options})"


def _batch_norm(d: Draw) -> str:
    statistics = f"{d.channels(trained=0)}, {d.channels(trained=0)}"
    affine = f"{d.channels()}, {d.channels()}" if d.pick(True, True, False) else "None, None"
    return f"F.batch_norm({d.x}, {statistics}, {affine}, training={d.pick(True, False)})"


def _interpolate(d: Draw) -> str:
    mode = d.pick(
        "nearest",
        "nearest-exact",
        "area",
        *[("linear",), ("bilinear", "bicubic"), ("trilinear",)][d.spatial - 1],
    )
    antialias = mode in ("bilinear", "bicubic") and d.pick(False, True)
    return f"F.interpolate({d.x}, size={d.pick(2, 4, 7)}, mode={mode!r}, antialias={antialias})"


def _grid_sample(d: Draw) -> str:
    grid = d.new(d.shape[0], *[3] * d.spatial, d.spatial)
    return f"F.grid_sample({d.x}, {grid}, align_corners={d.pick(True, False)})"


def _attention(d: Draw) -> str:
    key = d.pick(d.x, d.x, None) or d.new(*d.shape[:-2], 5, d.shape[-1])
    extra = d.pick("", "", ", is_causal=True", ", dropout_p=0.1", None)
    if extra is None:
        extra = f", {d.new(d.shape[-2], d.shape[-2] if key == d.x else 5, dtype=d.pick('bool', d.dtype))}"
    return f"F.scaled_dot_product_attention({d.x}, {key}, {key}{extra})"


def _recurrent(d: Draw) -> str:
    options = f"batch_first={d.pick(True, False)}, bidirectional={d.pick(True, False)}, {d.layer_options}"
    layer = f"nn.{d.word('LSTM GRU RNN')}({d.shape[-1]}, 4, {options})"
    return f"{layer}.train({d.pick(True, True, False)})({d.x})[0]"


def _transformer(d: Draw) -> str:
    options = f"batch_first={d.pick(True, False)}, {d.layer_options}"
    layer = f"nn.TransformerEncoderLayer({d.shape[-1]}, {d.pick(1, 2)}, 8, {options})"
    return f"{layer}.train({d.pick(True, False)})({d.x})"


def _classification(d: Draw) -> str:
    target = d.index(d.shape[1], d.shape[0], *d.shape[2:])
    options = f"reduction={d.word('mean none sum')!r}, weight={d.channels(0) if d.pick(0, 0, 1) else None}"
    return f"F.{d.word('cross_entropy nll_loss')}({d.x}, {target}, {options})"


def _embedding(d: Draw) -> str:
    if d.pick(True, True, False):
        return f"F.embedding({d.index(d.shape[0], 2, 3)}, {d.x}, padding_idx={d.pick(None, 0)})"
    return f"F.embedding_bag({d.index(d.shape[0], 2, 3)}, {d.x}, mode={d.word('sum mean max')!r})"


_ELEMENTWISE = """abs neg exp log1p sqrt rsqrt sigmoid tanh relu sin erf floor round sign square reciprocal
    nan_to_num logit lgamma digamma isnan isfinite logical_not frac conj clone contiguous detach"""
_ACTIVATIONS = "gelu silu elu softplus leaky_relu hardswish hardtanh mish logsigmoid selu softsign hardshrink"
_BINARY = "add sub mul mul div pow maximum minimum atan2 lt eq logaddexp hypot copysign logical_and"
_REDUCTIONS = "sum mean amax prod std var logsumexp any argmax nansum"
_LOSSES = (
    "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits kl_div soft_margin_loss"
)

_VIEWS: list[Callable[[Draw], str]] = [
    lambda d: f"{d.x}.view({_merged(d)})",
    lambda d: f"{d.x}.view({_merged(d)})",
    lambda d: f"{d.x}.view({d.shape[0]}, -1)",
    lambda d: f"{d.x}.view(-1)",
    lambda d: f"{d.x}.reshape({_merged(d)})",
    lambda d: f"{d.x}.transpose({d.dim}, {d.pick(0, 1, -1)})",
    lambda d: f"{d.x}.movedim(1, -1)",
    lambda d: f"{d.x}.movedim(-1, 1)",
    lambda d: f"{d.x}.unsqueeze({d.dim})",
    lambda d: f"{d.x}.unsqueeze({d.dim}).expand({[*d.shape[: d.dim], 2, *d.shape[d.dim :]]})",
    lambda d: f"{d.x}.select({d.dim}, 0)",
    lambda d: f"{d.x}.chunk(2, {d.dim})[-1]",
    lambda d: f"{d.x}.unfold({d.dim}, 2, 1)",
    lambda d: f"{d.x}.diagonal()",
    lambda d: f"{d.x}.contiguous(memory_format=torch.channels_last{d.pick('', '', '_3d')})",
]
_ARITHMETIC: list[Callable[[Draw], str]] = [
    lambda d: f"{d.x}.{d.word(_ELEMENTWISE)}()",
    lambda d: f"F.{d.word(_ACTIVATIONS)}({d.x})",
    lambda d: f"{d.x}.{d.word(_BINARY)}({d.like()})",
    lambda d: f"{d.like()}.{d.word(_BINARY)}({d.x})",
    lambda d: f"{d.x} {d.word('+ * / // % ** >')} {d.pick(2, 0.5)}",
    lambda d: f"{d.x}.clone().{d.word('add_ mul_ div_ copy_ clamp_min_')}({d.like()})",
    lambda d: f"torch.{d.word('addcmul lerp clamp')}({d.x}, {d.like()}, {d.like()})",
    lambda d: f"torch.where({d.mask()}, {d.x}, {d.pick(0, None) or d.like()})",
    lambda d: f"{d.x}.masked_fill({d.mask()}, {d.pick(0, 1)})",
    lambda d: f"{d.x}.to(torch.{d.pick(*_FLOATS, *_DTYPES)})",
    lambda d: f"{d.x}.cpu().to(gpu)",
    lambda d: f"torch.{d.word('zeros_like ones_like rand_like')}({d.x})",
    lambda d: f"F.{d.word('dropout dropout dropout2d alpha_dropout')}({d.x}, 0.25, training=True)",
    lambda d: f"F.{d.word('glu softmax log_softmax gumbel_softmax normalize')}({d.x}, dim={d.dim})",
    lambda d: f"F.prelu({d.x}, {d.channels()})",
    lambda d: f"F.rrelu({d.x}, training=True)",
]
_ALONG_A_DIMENSION: list[Callable[[Draw], str]] = [
    lambda d: f"{d.x}.{d.word(_REDUCTIONS)}({d.dim}, keepdim={d.pick(True, False)})",
    lambda d: f"{d.x}.{d.word('sum mean max norm std median count_nonzero')}()",
    lambda d: f"{d.x}.norm({d.pick(1, 2)}, {d.dim})",
    lambda d: f"{d.x}.{d.word('max min median sort cummax mode')}({d.dim})[{d.pick(0, 0, 1)}]",
    lambda d: f"{d.x}.{d.word('topk kthvalue')}({d.pick(1, 2)}, {d.dim})[0]",
    lambda d: f"{d.x}.{d.word('cumsum cumsum logcumsumexp argsort flip softmax')}({d.dim})",
    lambda d: f"{d.x}.roll(1, {d.dim})",
    lambda d: f"{d.x}.diff(dim={d.dim})",
    lambda d: f"{d.x}.{d.word('tril triu')}()",
    lambda d: f"{d.x}.repeat({[d.pick(1, 2) for _ in d.shape]})",
    lambda d: f"{d.x}.repeat_interleave(2, {d.dim})",
    lambda d: f"torch.{d.word('cat cat stack')}([{d.x}, {d.pick(d.x, None) or d.same()}], {d.dim})",
    lambda d: f"torch.fft.{d.word('fft rfft ifft irfft')}({d.x}, dim={d.dim})",
    lambda d: f"torch.fft.{d.word('fft2 rfft2 irfft2 fftshift')}({d.x})",
]
_INDEXING: list[Callable[[Draw], str]] = [
    lambda d: f"{d.x}[{':, ' * d.dim}{d.index(d.size, *d.pick([3], [2, 2], []))}]",
    lambda d: f"{d.x}.index_select({d.dim}, {d.index(d.size, 3)})",
    lambda d: f"{d.x}.gather({d.dim}, {d.index(d.size, *d.along(2))})",
    lambda d: f"{d.x}.{d.word('scatter scatter_add')}({d.dim}, {d.index(d.size, *d.shape)}, {d.same()})",
    lambda d: (
        f"{d.x}.scatter_reduce({d.dim}, {d.index(d.size, *d.shape)}, {d.same()}, {d.word('sum amax mean')!r})"
    ),
    lambda d: f"{d.x}.{d.word('index_add index_copy')}({d.dim}, {d.index(d.size, 1)}, {d.new(*d.along(1))})",
    lambda d: f"{d.x}.index_fill({d.dim}, {d.index(d.size, 2)}, 1)",
    lambda d: f"{d.x}.index_put(({d.index(d.shape[0], 2)},), {d.new(*d.shape[1:])}, {d.pick(True, False)})",
    lambda d: f"{d.x}.take({d.index(math.prod(d.shape), 3)})",
    lambda d: f"torch.bucketize({d.x}, {d.new(3, trained=0)})",
    _embedding,
]
_PRODUCTS: list[Callable[[Draw], str]] = [
    lambda d: f"F.linear({d.x}, {d.new(4, d.shape[-1])}, {d.new(4) if d.pick(True, False) else None})",
    lambda d: f"F.linear({d.x}, {d.new(8, d.shape[-1])}, {d.new(8)})",
    lambda d: f"{d.x} @ {d.pick(f'{d.x}.mT', None) or d.new(*d.pick([d.shape[-1]], [d.shape[-1], 3]))}",
    lambda d: f"torch.einsum('...ij,...kj->...ki', {d.x}, {d.same()})",
    lambda d: f"torch.{d.word('addmm baddbmm')}({d.new(3)}, {d.x}, {d.new(*d.shape[:-2], d.shape[-1], 3)})",
    lambda d: f"torch.cdist({d.x}, {d.same()}, p={d.pick(1, 2)})",
    lambda d: f"F.cosine_similarity({d.x}, {d.like()}, {d.dim})",
    lambda d: f"torch.linalg.{d.word('inv cholesky det eigvalsh svdvals')}({d.square})",
    lambda d: f"torch.linalg.{d.word('qr svd eigh slogdet')}({d.square})[{d.pick(0, -1)}]",
    lambda d: f"torch.linalg.solve({d.square}, {d.same()})",
]
_LAYERS: list[Callable[[Draw], str]] = [
    *(_convolution, _convolution, _convolution, _batch_norm, _batch_norm, _interpolate, _interpolate),
    *(_attention, _attention, _recurrent, _transformer, _classification),
    lambda d: f"F.layer_norm({d.x}, {d.shape[-1:]}, {d.new(d.shape[-1])}, {d.new(d.shape[-1])})",
    lambda d: f"F.{d.word('layer_norm rms_norm')}({d.x}, {d.shape[d.dim :]})",
    lambda d: f"F.rms_norm({d.x}, {d.shape[-1:]}, {d.new(d.shape[-1])})",
    lambda d: f"F.group_norm({d.x}, {d.pick(1, 2)}, {d.channels() if d.pick(True, False) else None})",
    lambda d: f"F.instance_norm({d.x}, weight={d.channels() if d.pick(True, False) else None})",
    lambda d: f"F.local_response_norm({d.x}, 2)",
    lambda d: f"F.{d.word('max avg')}_pool{d.spatial}d({d.x}, 2, {d.pick(1, 2)})",
    lambda d: f"F.adaptive_{d.word('max avg avg')}_pool{d.spatial}d({d.x}, {d.pick(1, 2, 3)})",
    lambda d: f"F.pad({d.x}, {[1] * 2 * d.spatial}, {d.word('constant reflect replicate circular')!r})",
    lambda d: f"F.{d.word('pixel_shuffle pixel_unshuffle channel_shuffle')}({d.x}, 2)",
    lambda d: f"F.unfold({d.x}, 2)",
    lambda d: f"F.fold({d.x}, [{d.shape[-1]} + 1, 2], 2)",
    lambda d: f"F.fractional_max_pool{d.spatial}d({d.x}, 2, 1)",
    lambda d: f"F.lp_pool{d.spatial}d({d.x}, 2, 2)",
    _grid_sample,
    lambda d: f"F.{d.word(_LOSSES)}({d.x}, {d.same()}, reduction={d.word('mean none')!r})",
    lambda d: f"F.binary_cross_entropy({d.x}.nan_to_num().sigmoid(), {d.new(*d.shape, trained=0)})",
]

STATEMENTS = [*_VIEWS, *_ARITHMETIC, *_ALONG_A_DIMENSION, *_INDEXING, *_PRODUCTS, *_LAYERS, *_LAYERS]
