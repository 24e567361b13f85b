"""What the installed release's own tests expect to fail on a Mac, where PyTorch's CI confirms it.

The lists are in `common_mps.py`. That is read and not imported, as it needs packages that only tests have.
"""

import ast
import functools
from pathlib import Path
from typing import NamedTuple

import torch

from samedevice.pytorch.engine.dtype_groups import cpp_name


class _Lists(NamedTuple):
    """The names are those of PyTorch's samples, such as `nn.functional.conv2d`."""

    lacked_dtypes: dict[str, set[str]]
    take_complex: set[str] | None  # None if the release has no such list


def fails(sample: str, dtype: str) -> bool:
    """Whether the samples of that name are known to fail in a dtype. Releases before 2.8 do not say."""
    lists = _read()
    if dtype.startswith("Complex") and lists.take_complex is not None:
        return sample not in lists.take_complex
    return dtype in lists.lacked_dtypes.get(sample, ())


@functools.cache
def _read() -> _Lists:
    path = Path(torch.__file__).parent / "testing" / "_internal" / "common_mps.py"
    values = _assigned_values(ast.parse(path.read_bytes())) if path.exists() else {}
    unimplemented, take_complex = values.get("UNIMPLEMENTED_XFAILLIST"), values.get("SUPPORTED_COMPLEX_OPS")
    rows = (
        zip(unimplemented.keys, unimplemented.values, strict=True)
        if isinstance(unimplemented, ast.Dict)
        else ()
    )
    return _Lists(
        {ast.literal_eval(name): _dtypes_in(dtypes) for name, dtypes in rows if name},
        ast.literal_eval(take_complex) if take_complex else None,
    )


def _assigned_values(tree: ast.AST) -> dict[str, ast.expr | None]:
    values: dict[str, ast.expr | None] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                values.setdefault(name, node.value)
    return values


def _dtypes_in(node: ast.expr) -> set[str]:
    """None in place of a list means that some sample fails in every dtype, and so for another reason."""
    names = [each.attr for each in getattr(node, "elts", ()) if isinstance(each, ast.Attribute)]
    return {cpp_name(getattr(torch, name)) for name in names}
