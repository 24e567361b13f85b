"""Probes that are short programs, with one statement on each line. Their variables are v0, v1 and so on."""

import contextlib
import re
from typing import Any

import calls
import stub
import torch
from calls import Probe

Program = list[str]

# With this before it, a program is a script.
PREAMBLE = """\
import contextlib
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

gpu = "cuda"
modes = contextlib.ExitStack()
torch.manual_seed(0)
"""
_COMPILED_PREAMBLE = compile(PREAMBLE, "<preamble>", "exec")

# Lines that enter a mode which changes the rules.
AUTOCAST = 'modes.enter_context(torch.autocast("cuda", torch.float16))'
AUTOCAST_BFLOAT16 = 'modes.enter_context(torch.autocast("cuda", torch.bfloat16))'
INFERENCE = "modes.enter_context(torch.inference_mode())"
NO_GRAD = "modes.enter_context(torch.no_grad())"
NO_CUDNN = "modes.enter_context(torch.backends.cudnn.flags(enabled=False))"
DETERMINISTIC = "torch.use_deterministic_algorithms(True)"
LEAVE_MODES = "modes.close()"


class StatementFailed(Exception):
    def __init__(self, line: int, error: Exception) -> None:
        self.line, self.error = line, error


def new_namespace() -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    exec(_COMPILED_PREAMBLE, namespace)
    return namespace


def run(program: Program) -> list[Any]:
    """The values of the program's variables."""
    namespace = new_namespace()
    with contextlib.ExitStack() as undo:
        undo.callback(torch.use_deterministic_algorithms, False)
        undo.enter_context(namespace["modes"])
        for number, line in enumerate(program):
            before = set(namespace)
            try:
                exec(line, namespace)
            except Exception as error:
                raise StatementFailed(number, error) from error
            for tensor in calls.tensors([namespace[name] for name in namespace.keys() - before]).values():
                # Lengths and scalars are for the host to read.
                if not tensor.is_cuda and tensor.is_floating_point() and tensor.dim():
                    stub.watch(tensor)
    return [value for name, value in namespace.items() if re.fullmatch(r"v\d+", name)]


def as_probe(program: Program) -> Probe:
    return Probe("program", run, calls.make_call(program), program=program)


def gradients(result: str, inputs: list[str], variable: int, *, twice: bool) -> Program:
    """Lines that differentiate an expression, into variables from that number on."""
    of = f"[{', '.join(inputs)}], allow_unused=True"
    first = f"v{variable} = torch.autograd.grad({result}, {of}, create_graph={twice})"
    penalty = f"sum(each.square().sum() for each in v{variable} if each is not None)"
    return [
        LEAVE_MODES,
        first,
        *([f"v{variable + 1} = torch.autograd.grad({penalty}, {of})"] if twice else []),
    ]
