"""Which releases and builds of TensorFlow can be given virtual GPUs.

A release must agree with `internals.py`, `landmarks.py` and the kernel table of `engine/core/kernels.cpp`.
This package's tests check that for the installed one.
"""

import re

import tensorflow as tf

_SUPPORTED = ("2.20", "2.21")


def why_unsupported() -> str | None:
    """Why the imported TensorFlow cannot be given virtual GPUs, or None if it can."""
    advice = f"install `tensorflow=={_SUPPORTED[-1]}.*` for Linux on x86-64"
    release = re.fullmatch(r"(\d+\.\d+)\.\d+", tf.__version__)
    if not release or release[1] not in _SUPPORTED:
        return f"TensorFlow {tf.__version__} is not supported, only {' and '.join(_SUPPORTED)}: {advice}"
    if not tf.test.is_built_with_cuda():
        return (
            f"this build of TensorFlow {tf.__version__} has no GPU kernels, as with `tensorflow-cpu` and the "
            f"wheels for ARM and macOS, so it does not know a GPU's rules: {advice}"
        )
    return None
