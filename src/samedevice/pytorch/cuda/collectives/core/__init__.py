"""The compiled core for several processes, built on first import. `__init__.pyi` describes it."""

from samedevice.pytorch import toolchain

globals().update(toolchain.load_core("samedevice_distributed", "support for several processes", __file__))
