"""Virtual GPUs, diagnosis and log reading for TensorFlow. `framework.py` is the way in."""
