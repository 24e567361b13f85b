"""What the libraries that we supply have in common: fused kernels, and the way to refuse a call."""
