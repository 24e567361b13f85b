"""The compiled core, built on first import."""

from pathlib import Path

from samedevice.pytorch import toolchain

core = toolchain.load_extension("samedevice_torch", "the virtual GPU", Path(__file__).parent)
