"""The compiled core that records origins, built on first import. `__init__.pyi` describes it."""

from samedevice.pytorch import toolchain

globals().update(toolchain.load_core("samedevice_tracking", "origin tracking", __file__))
