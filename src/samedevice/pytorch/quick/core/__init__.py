"""The compiled core of placeholders, built on first import. `__init__.pyi` describes it."""

from samedevice.pytorch import toolchain

globals().update(toolchain.load_core("samedevice_quick", "quick runs", __file__))
