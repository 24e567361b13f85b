"""NVIDIA's GPUs: their rules, their API and their collectives."""
