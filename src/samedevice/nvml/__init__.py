"""NVML and `nvidia-smi` for the virtual cards. Programs ask them before any framework is imported."""
