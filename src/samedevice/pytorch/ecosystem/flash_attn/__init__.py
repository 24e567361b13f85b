"""Our stand-in for flash-attn 2, which does not install without CUDA. `supply` decides who gets it."""

_ATTENTION = ("interface", "kvcache")

# Each module of the library, with the files here whose `__all__` it has.
MODULES: dict[str, tuple[str, ...]] = {
    "flash_attn": _ATTENTION,
    "flash_attn.flash_attn_interface": (*_ATTENTION, "passes"),
    "flash_attn.bert_padding": ("padding",),
    "flash_attn.layers": (),
    "flash_attn.layers.rotary": ("rotary",),
    "flash_attn.losses": (),
    "flash_attn.losses.cross_entropy": ("cross_entropy",),
    "flash_attn.ops": (),
    "flash_attn.ops.triton": (),
    "flash_attn.ops.triton.cross_entropy": ("cross_entropy",),
    "flash_attn.ops.triton.layer_norm": ("norms",),
    "flash_attn.ops.triton.rotary": ("rotary",),
}

# The submodules that importing a module brings along.
ALSO_IMPORTED = {"flash_attn": ("flash_attn_interface",)}
