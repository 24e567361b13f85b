"""Quick runs of PyTorch programs: placeholders, and what the loops of `samedevice.quick` need of torch."""
