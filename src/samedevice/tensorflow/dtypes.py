"""The names of dtypes. TensorFlow's C++ code, and so its messages, spell some otherwise than Python does."""

_PYTHON_NAMES = {"half": "float16", "float": "float32", "double": "float64"}


def python_name(cpp_name: str) -> str:
    """`float32` for `float` or `FLOAT`."""
    return _PYTHON_NAMES.get(cpp_name.lower(), cpp_name.lower())


def is_floating_or_complex(cpp_name: str) -> bool:
    return python_name(cpp_name).startswith(("float", "bfloat", "complex"))


def is_opaque(cpp_name: str) -> bool:
    """Whether tensors of this dtype hold something other than numbers."""
    return cpp_name in ("string", "variant", "resource")
