"""What Python sees of a Mac: `torch.mps` and `torch.backends.mps`, and no CUDA."""
