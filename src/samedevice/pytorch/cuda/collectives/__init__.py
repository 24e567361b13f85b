"""torch.distributed and torch.multiprocessing on virtual GPUs.

`installation.py` puts the entry points in place at start-up. The rest is imported on first use.
"""
