"""The compiled core of GPU coverage, built on first import. `__init__.pyi` describes it."""

from samedevice.pytorch import toolchain

globals().update(toolchain.load_core("samedevice_coverage", "GPU coverage", __file__))
