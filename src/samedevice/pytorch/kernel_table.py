"""What the installed torch states about its GPU operators, read once through torchgen and cached."""

import json
import os
from pathlib import Path
from typing import Any

from samedevice.native import cache
from samedevice.pytorch import toolchain

_KEYS = {
    "CUDA": ("CUDA", "SparseCUDA", "SparseCsrCUDA", "NestedTensorCUDA", "QuantizedCUDA"),
    "MPS": ("MPS", "SparseMPS", "SparseCsrMPS"),
}

# By dispatch key, then by operator: "" or, if it has the generated device check, the name of the
# wrapper that makes it and the arguments in the order that it checks them, separated by spaces.
KernelTable = dict[str, dict[str, str]]


def load(backend: str) -> KernelTable:
    """That of `CUDA` or of `MPS`, with the keys for which this release has kernels."""
    digest = cache.digest(toolchain.BUILD.encode(), backend.encode(), Path(__file__).read_bytes())
    path = cache.cached(f"operators-{digest}.json", lambda draft: _write(draft, _derive(_KEYS[backend])))
    return json.loads(path.read_bytes())


def _write(path: Path, table: KernelTable) -> None:
    path.write_text(json.dumps(table))


def _derive(keys: tuple[str, ...]) -> KernelTable:
    import torchgen
    from torchgen import gen, model

    folder = os.path.join(os.path.dirname(torchgen.__file__), "packaged", "ATen", "native")
    parsed = gen.parse_native_yaml(
        os.path.join(folder, "native_functions.yaml"), os.path.join(folder, "tags.yaml")
    )
    indices = {str(key): index for key, index in parsed.backend_indices.items() if index.index}
    table: KernelTable = {key: {} for key in keys if key in indices}
    for item in gen.get_grouped_native_functions(parsed.native_functions):
        grouped = isinstance(item, model.NativeFunctionsGroup)
        for key in table:
            index = indices[key]
            kernel = index.get_kernel(item) if grouped and item.structured else None
            structured = bool(kernel and kernel.structured)
            for function in item.functions() if grouped else [item]:
                if structured or index.has_kernel(function):
                    table[key][str(function.func.name)] = _generated_check(function, key, structured)
    return table


def _generated_check(function: Any, key: str, structured: bool) -> str:
    from torchgen import model
    from torchgen.api import dispatcher, native

    if "CUDA" not in key or function.device_check == model.DeviceCheckType.NoCheck:
        return ""
    schema = function.func
    wrapper = native.name(schema) if structured else f"{schema.name.overload_name}_{dispatcher.name(schema)}"
    arguments = [*schema.arguments.out, *schema.arguments.flat_positional]
    return " ".join(
        [
            f"wrapper_{key}_{wrapper}",
            *(argument.name for argument in arguments if argument.type.is_tensor_like()),
        ]
    )
