"""Compare the placeholders of a quick run with what the CPU's kernels really return.

    python tools/check_placeholders.py [--only NAME] [--samples N]

It runs PyTorch's own samples of every operator, forward and backward, in several dtypes and layouts. For each
call that a quick run may skip, it compares the plan with the real outcome: the error, or the shape, dtype and
strides of each result. It needs the package `expecttest`, as the samples do.
"""

import argparse
import collections
import contextlib
import itertools
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from samedevice.pytorch.quick import operators, plans

DTYPES = (torch.float32, torch.bfloat16)


def layout(sizes, strides):
    """The strides that matter: those of dimensions with more than one element."""
    return [stride for size, stride in zip(sizes, strides, strict=True) if size > 1]


def difference(plan, results):
    """What sets a plan apart from the real results, if anything does."""
    outputs = list(itertools.chain(*plan.returns))
    for output, result in zip(outputs, results, strict=False):
        if output is None or result is None:
            if output is None and result is not None and result.numel():
                return "a missing result"
        elif tuple(output.sizes) != result.shape:
            return "shape"
        elif output.dtype_number != plans.dtype_number(result.dtype):
            return "dtype"
        elif result.numel() and layout(output.sizes, output.strides) != layout(result.shape, result.stride()):
            return "strides"
    return None


class Comparing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.skippable = operators.traits_by_name()
        self.outcomes = collections.defaultdict(collections.Counter)  # by kind, then by operator

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.name()
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if name == "aten::convolution":
            return self.__torch_dispatch__(torch.ops.aten._convolution.default, types, (*args, *[False] * 4))
        if name.removeprefix("aten::") not in self.skippable or not all(map(is_plain, tensors)):
            return operator(*args, **kwargs)
        declared = operator._schema.arguments
        rest = [kwargs.get(argument.name, argument.default_value) for argument in declared[len(args) :]]
        plan = plans.plan(name, [*args, *rest])
        try:
            results = operator(*args, **kwargs)
        except Exception:
            self.outcomes["a missed error" if plan.returns else "the same"][name] += 1
            raise
        found = "computed" if plan.returns is None else difference(plan, tree_leaves(results))
        self.outcomes[found or "the same"][name] += 1
        return results


def is_plain(tensor):
    return tensor.layout == torch.strided and tensor.numel() > 0


def reordered(tensor):
    """The same values, with the second dimension innermost, as in channels-last."""
    if not is_plain(tensor) or tensor.dim() < 2:
        return tensor
    order = (1, 0) if tensor.dim() == 2 else (0, *range(2, tensor.dim()), 1)
    copy = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor.detach())
    return copy.requires_grad_(tensor.requires_grad)


def in_double(tensor):
    return tensor.detach().double() if tensor.is_floating_point() else tensor


def variants(sample):
    yield sample.input, sample.args, sample.kwargs
    yield tree_map_only(torch.Tensor, reordered, (sample.input, sample.args, sample.kwargs))
    yield tree_map_only(torch.Tensor, in_double, sample.input), sample.args, sample.kwargs


def run(entry, first, args, kwargs):
    results = [
        leaf for leaf in tree_leaves(entry.op(first, *args, **kwargs)) if isinstance(leaf, torch.Tensor)
    ]
    if differentiable := [result for result in results if result.requires_grad]:
        torch.autograd.backward(differentiable, [torch.ones_like(result) for result in differentiable])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="the operators whose names contain this")
    parser.add_argument("--samples", type=int, default=12, help="for each operator and dtype")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    comparing = Comparing()
    for entry, dtype in itertools.product(op_db, DTYPES):
        if options.only in entry.name and dtype in entry.supported_dtypes("cpu"):
            samples = list(entry.sample_inputs("cpu", dtype, requires_grad=entry.supports_autograd))
            for sample in samples[:: -(-len(samples) // options.samples) or 1]:
                for variant in variants(sample):
                    with contextlib.suppress(Exception), comparing:
                        run(entry, *variant)
    for kind, counts in sorted(comparing.outcomes.items()):
        names = (
            "" if kind == "the same" else ", ".join(f"{name[6:]} ({n})" for name, n in sorted(counts.items()))
        )
        print(f"{kind}: {counts.total():,} calls of {len(counts)} operators\n    {names}")


if __name__ == "__main__":
    main()
