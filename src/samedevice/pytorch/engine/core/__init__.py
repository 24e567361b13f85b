"""The compiled core of the virtual GPU, built on first import. `__init__.pyi` describes it."""

from samedevice.pytorch import toolchain

globals().update(toolchain.load_core("samedevice_torch", "the virtual GPU", __file__))
