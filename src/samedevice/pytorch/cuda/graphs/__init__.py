"""CUDA graphs: those that a program captures, and those that `torch.compile` makes for it."""
