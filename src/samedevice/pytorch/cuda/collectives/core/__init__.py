"""The compiled part, built on first import."""

from pathlib import Path

from samedevice.pytorch import toolchain

native = toolchain.load_extension(
    "samedevice_distributed", "support for several processes", Path(__file__).parent
)
