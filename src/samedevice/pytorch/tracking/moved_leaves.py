"""`leaf.to(gpu)` is no longer a leaf. The errors that follow say nothing of devices."""

import ast
from types import FrameType

import torch

from samedevice.pytorch.diagnose import syntax
from samedevice.pytorch.tracking import operands
from samedevice.pytorch.tracking.operands import Operand, is_a


def is_moved_leaf(operand: Operand) -> bool:
    """Whether a move to another device is all that keeps a tensor from being a leaf."""
    node = operand.value.grad_fn if operand.is_tensor else None
    if node is None or not node.name().startswith("ToCopyBackward"):
        return False
    leaf = getattr(node.next_functions[0][0], "variable", None)
    return leaf is not None and leaf.device != operand.value.device and leaf.dtype == operand.value.dtype


def behind(message: str, expression: ast.AST, frame: FrameType) -> list[Operand]:
    """The moved leaves whose `.grad` an expression reads, or that a module there lacks as parameters."""
    found = []
    for part in ast.walk(expression):
        if not isinstance(part, ast.Attribute):
            continue
        if part.attr == "grad" and "'NoneType'" in message:
            found.append(("self", syntax.evaluate(part.value, frame)))
        elif part.attr == "parameters" and "empty parameter list" in message:
            module = syntax.evaluate(part.value, frame)
            parts = module.modules() if is_a(module, torch.nn.Module) else ()
            found += [item for each in parts for item in vars(each).items()]
    return [each for each in operands.flatten(found) if is_moved_leaf(each) and not each.value.retains_grad]
