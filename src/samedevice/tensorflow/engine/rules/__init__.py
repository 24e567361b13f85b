"""Rules: the checks inside a GPU's kernels, which the CPU's kernels do not make."""
