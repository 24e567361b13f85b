"""TensorFlow's virtual GPUs: the core, its devices and the stand-ins."""
