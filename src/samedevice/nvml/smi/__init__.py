"""`nvidia-smi`, with one module for each form of its output."""
