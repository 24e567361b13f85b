"""Virtual GPUs and diagnosis for PyTorch. `framework.py` is the way in."""
