"""Our stand-in for xformers, whose kernels need CUDA. `supply` decides who gets it."""

# Each module of the library, with the files here whose `__all__` it has.
MODULES: dict[str, tuple[str, ...]] = {
    "xformers": (),
    "xformers.ops": ("attention", "biases", "layers"),
    "xformers.ops.fmha": ("attention", "biases"),
    "xformers.ops.fmha.attn_bias": ("biases",),
    "xformers.ops.fmha.cutlass": ("cutlass",),
    "xformers.ops.fmha.flash": ("flash",),
    "xformers.ops.swiglu_op": ("layers",),
}

# The submodules that importing a module brings along.
ALSO_IMPORTED = {
    "xformers": ("ops",),
    "xformers.ops": ("fmha", "swiglu_op"),
    "xformers.ops.fmha": ("attn_bias", "cutlass", "flash"),
}
