"""Triton's kernels, with real values.

Triton's own front end checks a kernel, as it does for a GPU, and stops short of generating code. The kernel
is then run on the NumPy back end of Triton's interpreter, one program after another.
"""
