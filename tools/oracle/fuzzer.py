"""Writing short random programs from a seed.

Each statement is tried on the CPU as it is written, which tells the shapes for the next. No shape and no
error depends on a computed value, since the oracle computes none.
"""

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import attention_probes
import calls
import programs
import torch
from calls import Probe
from fuzzer_statements import STATEMENTS, Draw
from programs import Program

_PROGRAMS_PER_SUBJECT = 100
_MOST_ELEMENTS = 20_000
_TRIES = 60
_MODES = (
    *(programs.AUTOCAST, programs.AUTOCAST, programs.AUTOCAST_BFLOAT16),
    *(
        programs.DETERMINISTIC,
        programs.DETERMINISTIC,
        programs.INFERENCE,
        programs.NO_GRAD,
        programs.NO_CUDNN,
    ),
    *(f"modes.enter_context(sdpa_kernel({each}))" for each in attention_probes.SINGLE_BACKENDS),
)


class _Writer:
    def __init__(self, seed: str) -> None:
        self.chance = random.Random(seed)
        self.lines: Program = []
        self.namespace = programs.new_namespace() | {"gpu": "cpu"}
        self.tensors: dict[str, torch.Tensor] = {}
        self.variables = 0

    def write(self) -> Program:
        start = Draw(self.chance, self.tensors, self.variables)
        start.first_tensor()
        self._run(start.lines)
        self._keep(start.lines)
        modes = self.chance.sample(_MODES, self.chance.choice((0, 0, 1, 1, 2)))
        self.lines += modes
        length = self.chance.randint(2, 8)
        for _ in range(_TRIES):
            if not length:
                break
            lines = self._draw()
            if self._run(lines):
                self._keep(lines)
                length -= 1
            elif length == 1 and self.chance.random() < 0.1:  # CUDA may take what the CPU refuses
                return self.lines + lines
        has_graph = programs.INFERENCE not in modes and programs.NO_GRAD not in modes
        return self.lines + (self._backward() if has_graph else [])

    def _draw(self) -> Program:
        """The lines of a statement, after those that make its operands. Empty if it cannot be written."""
        draw = Draw(self.chance, self.tensors, self.variables)
        try:
            draw.assign(self.chance.choice(STATEMENTS)(draw))
        except IndexError:  # it needs more dimensions
            return []
        return draw.lines

    def _run(self, lines: Program) -> bool:
        try:
            for line in lines:
                # Whether a view is possible is for the two sides to say.
                exec(line.replace(".view(", ".reshape("), self.namespace)
        except Exception:
            return False
        result = self.namespace[lines[-1].partition(" ")[0]] if lines else None
        return isinstance(result, torch.Tensor) and 0 < result.numel() <= _MOST_ELEMENTS and result.dim() < 7

    def _keep(self, lines: Program) -> None:
        self.lines += lines
        self.variables += len(lines)
        for name in (lines[0].partition(" ")[0], lines[-1].partition(" ")[0])[bool(self.tensors) :]:
            self.tensors[name] = self.namespace[name]

    def _backward(self) -> Program:
        name, result = list(self.tensors.items())[-1]
        made: dict[str, Any] = calls.tensors(
            {f"v{n}": self.namespace[f"v{n}"] for n in range(self.variables)}
        )
        leaves = [each for each, tensor in made.items() if tensor.requires_grad and tensor.is_leaf]
        if not result.grad_fn or self.chance.random() < 0.25:
            return []
        loss = self.chance.choice((f"{name}.abs().sum()", f"{name}.real.sum()"))
        return programs.gradients(loss, leaves, self.variables, twice=self.chance.random() < 0.25)


def _probes(seed: int, numbers: range) -> Iterator[Probe]:
    return (programs.as_probe(_Writer(f"{seed} {number}").write()) for number in numbers)


def subjects(seed: int, count: int) -> dict[str, Callable[[], Iterator[Probe]]]:
    batches = [
        range(count)[first:][:_PROGRAMS_PER_SUBJECT] for first in range(0, count, _PROGRAMS_PER_SUBJECT)
    ]
    return {
        f"fuzz/{seed}:{numbers[0]}-{numbers[-1]}": functools.partial(_probes, seed, numbers)
        for numbers in batches
    }
