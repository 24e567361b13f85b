"""Repairs for a mode in which CUDA has no kernel: eval mode, determinism, or a limited attention."""

import ast
import itertools
from collections.abc import Iterable, Iterator

from samedevice.fix import bindings
from samedevice.fix.edit_sites import EditSite
from samedevice.fix.located_bug import LocatedBug
from samedevice.fix.remedies.placing import apply_move
from samedevice.fix.workspace import Change, Splice
from samedevice.model.findings import RemarkKind, VariableKind
from samedevice.syntax import nodes


def train_in_each_round(bug: LocatedBug) -> Iterator[Change]:
    """Call `train()` at the top of the loop whose earlier round has ended in eval mode."""
    for training in reversed(bug.frames.values()):
        loops = [outer for outer in training.outwards() if isinstance(outer.node, ast.For | ast.While)]
        later = [
            site
            for site in bug.origins
            if site.document is training.document and site.node.lineno > training.node.lineno
        ]
        loop = next((loop for loop in loops if any(loop in site.outwards() for site in later)), None)
        if loop is None:
            continue
        description, first = "go back to training mode in each round", loop.node.body[0]
        for call in _train_calls_before(loop):
            splices = call.editor.delete(call.statement) + loop.editor.insert_before(first, call.text)
            yield Change(description, splices)
        for model in bug.variables(loop, VariableKind.MODULE):
            if any(model.name in nodes.names_in(site.node) for site in later):
                yield Change(description, loop.editor.insert_before(first, f"{model.name}.train()"))


def _train_calls_before(loop: EditSite) -> list[EditSite]:
    block = loop.editor.block_of(loop.node)
    values = [earlier.value for earlier in block[: block.index(loop.node)] if isinstance(earlier, ast.Expr)]
    return [loop.at(value) for value in values if ast.unparse(value).endswith(".train()")]


def run_without_cudnn(bug: LocatedBug) -> Iterator[Change]:
    """PyTorch's own kernels have a backward pass in eval mode, and a second derivative."""
    for forward in bug.history(RemarkKind.FORWARD):
        flags, imports = forward.editor.spell("torch.backends.cudnn.flags")
        if block := forward.editor.put_within(forward.statement, f"{flags}(enabled=False)"):
            yield Change("run the layer without cuDNN, which is slower", imports + block)


def make_state_contiguous(bug: LocatedBug) -> Iterator[Change]:
    """Follow the view that gives a recurrent layer its state with `.contiguous()`."""
    description = "give cuDNN a contiguous state"
    for cause in bug.causes:
        if cause != bug.failure:
            state = cause.node.args[0] if nodes.called_name(cause.node) == "tuple" else cause.node
            yield Change(description, _contiguous(bug, map(cause.at, nodes.members(state) or [state])))
    yield Change(description, _contiguous(bug, bug.operands(stray=True)))


def _contiguous(bug: LocatedBug, views: Iterable[EditSite]) -> list[Splice]:
    return [splice for view in views for splice in apply_move(bug, view, ".contiguous()")]


def allow_math_kernel(bug: LocatedBug) -> Iterator[Change]:
    """Let attention fall back to the kernel that takes any arguments."""
    description = "allow the math kernel, for the arguments that the others refuse"
    for choice in bug.causes:
        editor, name = choice.editor, nodes.called_name(choice.node)
        if name == "sdp_kernel" and nodes.keyword(choice.node, "enable_math"):
            yield Change(description, editor.set_keyword(choice.node, "enable_math", "True"))
        elif name == "enable_math_sdp":
            yield Change(description, editor.delete(choice.statement))
        elif name == "sdpa_kernel" and (given := nodes.arguments(choice.node)):
            chosen = bindings.resolved(choice.at(given[0])).node
            last = nodes.spread(chosen)[-1]
            if isinstance(last, ast.Attribute) and nodes.last_name(last.value) == "SDPBackend":
                opening, closing = ("[", "]") if last is chosen else ("", "")
                added = f", {choice.at(last.value).text}.MATH{closing}"
                yield Change(description, editor.surround(last, opening, added))


def differentiate_on_cpu(bug: LocatedBug) -> Iterator[Change]:
    """For a backward pass that CUDA lacks: run its forward operation on the CPU, and so both."""
    for call in bug.history(RemarkKind.FORWARD):
        given = call.node.args if isinstance(call.node, ast.Call) else []
        names = list(itertools.takewhile(lambda node: isinstance(node, ast.Name), given))
        copies: list[Splice] = []
        for name in names:  # one more each time, since a later argument may be a size
            copies = copies + call.editor.chain(name, ".cpu()")
            back = call.editor.chain(call.node, f".to({call.at(names[0]).text}.device)")
            yield Change("run this one operator on the CPU, whose backward pass will do", copies + back)


def only_warn(bug: LocatedBug) -> Iterator[Change]:
    """Keep determinism for every other operator."""
    for switch in bug.history(RemarkKind.SWITCH):
        description = "as a last resort, only warn of an operator that is not deterministic"
        yield Change(description, switch.editor.set_keyword(switch.node, "warn_only", "True"))
