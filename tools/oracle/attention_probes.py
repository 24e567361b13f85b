"""Probes of `scaled_dot_product_attention`: each back end, with the arguments that decide for it."""

import functools
import random
from collections.abc import Callable, Iterator

import programs
from calls import Probe
from programs import Program

_BACKENDS = {
    "default": "",
    "flash": "SDPBackend.FLASH_ATTENTION",
    "efficient": "SDPBackend.EFFICIENT_ATTENTION",
    "cudnn": "SDPBackend.CUDNN_ATTENTION",
    "math": "SDPBackend.MATH",
    "flash-or-efficient": "[SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]",
    "efficient-first": "[SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION], set_priority=True",
    "math-first": "[SDPBackend.MATH, SDPBackend.FLASH_ATTENTION], set_priority=True",
}
SINGLE_BACKENDS = [_BACKENDS[name] for name in ("flash", "efficient", "cudnn", "math")]
_PROGRAMS_PER_BACKEND = 150


def _mostly(chance: random.Random, usual: object, *unusual: object) -> object:
    return usual if chance.random() < 0.75 else chance.choice(unusual)


def _tensor(chance: random.Random, shape: list[int], dtype: object, layout: object) -> str:
    """An expression for a tensor of that shape, whose memory is in one of the orders that models use."""
    options = f"dtype=torch.{dtype}, device=gpu"
    if layout == "heads inside" and len(shape) > 2:
        return f"torch.ones({[*shape[:-3], shape[-2], shape[-3], shape[-1]]}, {options}).transpose(-2, -3)"
    if layout == "sequence first" and len(shape) == 4:
        return f"torch.ones({[shape[2], *shape[:2], shape[3]]}, {options}).permute(1, 2, 0, 3)"
    if layout == "transposed" and len(shape) > 1:
        return f"torch.ones({[*shape[:-2], shape[-1], shape[-2]]}, {options}).mT"
    if layout == "sliced":
        offset = chance.choice((1, 8, shape[-1]))
        return f"torch.ones({[*shape[:-1], shape[-1] + offset]}, {options})[..., {offset}:]"
    if layout == "expanded":
        return f"torch.ones({[1, *shape[1:]]}, {options}).expand({shape})"
    return f"torch.ones({shape}, {options})"


def _mask(chance: random.Random, scores: list[int], dtype: object) -> str:
    shape = [size if chance.random() < 0.7 else 1 for size in scores][-chance.choice((4, 4, 4, 3, 2, 2, 1)) :]
    mask_dtype = chance.choice(("bool", "bool", dtype, dtype, "float32"))
    mask = _tensor(chance, shape, mask_dtype, _mostly(chance, "plain", "transposed", "sliced", "expanded"))
    return mask + (".requires_grad_()" if mask_dtype != "bool" and chance.random() < 0.2 else "")


def program(chance: random.Random, backend: str) -> Program:
    mostly = functools.partial(_mostly, chance)
    dtype = chance.choice(("float16", "float16", "bfloat16", "float32", mostly("float16", "float64")))
    batch, heads, length = mostly([2], [1], [], [2, 2]), mostly(4, 1), mostly(6, 1, 16)
    width = mostly(16, 1, 4, 12, 20, 128, 192, 256, 264)
    key_heads, key_length = mostly(heads, 1, 2), mostly(length, 1, 5, 8)
    shapes = [
        [*batch, heads, length, width],
        [*batch, key_heads, key_length, width],
        [*batch, key_heads, key_length, width if chance.random() < 0.9 else chance.choice((8, 128))],
    ]
    layouts = ("plain", "plain", "heads inside", "heads inside", "sequence first")
    layout = mostly(chance.choice(layouts), "transposed", "sliced", "expanded", "plain")
    is_trained = chance.random() < 0.5
    lines = [
        f"v{number} = {_tensor(chance, shape, dtype, mostly(layout, *layouts))}.requires_grad_({is_trained})"
        for number, shape in enumerate(shapes)
    ]
    options = [f"dropout_p={mostly(0.0, 0.1, 0.25)}"]
    if chance.random() < 0.4:
        lines.append(f"v3 = {_mask(chance, [*batch, heads, length, key_length], dtype)}")
        options.append("attn_mask=v3")
    options += ["is_causal=True"] if chance.random() < (0.05 if len(lines) > 3 else 0.4) else []
    options += ["enable_gqa=True"] if key_heads != heads and chance.random() < 0.6 else []
    lines += [f"modes.enter_context(sdpa_kernel({backend}))"] if backend else []
    lines += mostly([], [programs.AUTOCAST], [programs.AUTOCAST_BFLOAT16], [programs.DETERMINISTIC])
    lines.append(f"v4 = F.scaled_dot_product_attention(v0, v1, v2, {', '.join(options)})")
    if is_trained:
        lines += programs.gradients("v4.square().sum()", ["v0", "v1", "v2"], 5, twice=chance.random() < 0.15)
    return lines


def _probes(name: str) -> Iterator[Probe]:
    chance = random.Random(name)
    # The first call on CUDA sets the order of the back ends, and would undo a program's own.
    programs.run(["F.scaled_dot_product_attention(*[torch.ones(1, 1, 2, 8, device=gpu)] * 3)"])
    return (programs.as_probe(program(chance, _BACKENDS[name])) for _ in range(_PROGRAMS_PER_BACKEND))


def subjects() -> dict[str, Callable[[], Iterator[Probe]]]:
    return {f"attention/{name}": functools.partial(_probes, name) for name in _BACKENDS}
