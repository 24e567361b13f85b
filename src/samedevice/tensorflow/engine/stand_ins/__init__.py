"""Stand-ins: Python code that computes what a GPU's kernel can do and the CPU's cannot."""
