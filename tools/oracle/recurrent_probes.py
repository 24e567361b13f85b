"""Probes of recurrent layers, which cuDNN runs as a whole."""

import functools
import random
from collections.abc import Callable, Iterator

import programs
from calls import Probe
from programs import Program

_KINDS = ("LSTM", "GRU", "RNN")
_PROGRAMS_PER_KIND = 150
_STEPS, _BATCH, _FEATURES, _WIDTH, _PROJECTED = 5, 3, 4, 6, 2

# Other ways to call the layer, or to change it before the call.
_TRANSFORMS = (
    "torch.func.grad(lambda x: layer(x)[0].sum())(v0)",
    "torch.func.vmap(lambda x: layer(x)[0])(torch.stack([v0, v0]))",
    "torch.func.jvp(lambda x: layer(x)[0], (v0,), (v0,))",
    "torch.utils.checkpoint.checkpoint(layer, v0, use_reentrant=False)[0].sum().backward()",
)
_CHANGES = (
    "layer.flatten_parameters()",
    "layer = __import__('copy').deepcopy(layer)",
    "layer.requires_grad_(False)",
    "layer.weight_hh_l0 = nn.Parameter(layer.weight_hh_l0.detach().clone())",
    "layer = nn.utils.parametrizations.weight_norm(layer, 'weight_hh_l0')",
)


def _state(chance: random.Random, shape: list[int], dtype: str) -> str:
    device = "'cpu'" if chance.random() < 0.05 else "gpu"
    options = f"dtype=torch.{dtype if chance.random() < 0.9 else 'float16'}, device={device}"
    return chance.choice(
        (
            *[f"torch.zeros({shape}, {options})"] * 4,
            f"torch.zeros({shape[::-1]}, {options}).transpose(0, -1)",
            f"torch.zeros({shape[-1]}, {options}).expand({shape})",
        )
    )


def program(chance: random.Random, kind: str) -> Program:
    def sometimes(share: float = 0.3) -> bool:
        return chance.random() < share

    layers, directions = 1 + sometimes(), 1 + sometimes()
    projected = _PROJECTED if kind == "LSTM" and sometimes(0.2) else 0
    dtype = chance.choice(("float32",) * 5 + ("float16", "bfloat16", "float64"))
    batch, batch_first = [] if sometimes(0.1) else [_BATCH], sometimes(0.5)
    options = f"bias={not sometimes(0.2)}, batch_first={batch_first}, bidirectional={directions == 2}"
    options += f", proj_size={projected}" if projected else ""
    options += ", dropout=0.5" if layers > 1 and sometimes() else ""
    shape = [*batch, _STEPS, _FEATURES] if batch_first else [_STEPS, *batch, _FEATURES]
    input_dtype = "float16" if sometimes(0.07) else dtype
    sequence = f"torch.ones({shape}, dtype=torch.{input_dtype}, device=gpu, requires_grad=True)"
    lines = [
        f"layer = nn.{kind}({_FEATURES}, {_WIDTH}, {layers}, {options}).to(gpu, torch.{dtype})",
        f"v0 = nn.Parameter({sequence})" if sometimes(0.2) else f"v0 = {sequence}",
        *(["layer.eval()"] if sometimes(0.2) else []),
        *([chance.choice(_CHANGES)] if sometimes() else []),
        *(["v1 = list(layer.parameters())"] if sometimes() else []),
    ]
    modes = (programs.AUTOCAST, programs.AUTOCAST_BFLOAT16, programs.NO_CUDNN, programs.DETERMINISTIC)
    lines += [chance.choice(modes)] if sometimes(0.4) else []
    if sometimes(0.15):
        return [*lines, "import torch.utils.checkpoint", f"v2 = {chance.choice(_TRANSFORMS)}"]
    arguments, output = "v0", "v2[0]"
    if batch and sometimes(0.2):
        arguments = f"nn.utils.rnn.pack_padded_sequence(v0, [5, 3, 2], batch_first={batch_first})"
        output = "v2[0].data"
    if sometimes(0.5):
        widths = [projected or _WIDTH, _WIDTH] if kind == "LSTM" else [_WIDTH]
        states = [_state(chance, [layers * directions, *batch, width], dtype) for width in widths]
        arguments += f", ({', '.join(states)})"
    lines.append(f"v2 = layer({arguments})")
    return lines + programs.gradients(f"{output}.square().sum()", ["v0"], 3, twice=sometimes(0.15))


def _probes(kind: str) -> Iterator[Probe]:
    chance = random.Random(kind)
    return (programs.as_probe(program(chance, kind)) for _ in range(_PROGRAMS_PER_KIND))


def subjects() -> dict[str, Callable[[], Iterator[Probe]]]:
    return {f"recurrent/{kind}": functools.partial(_probes, kind) for kind in _KINDS}
