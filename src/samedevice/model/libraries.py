"""The libraries that need CUDA to install or to run, and for which samedevice has a stand-in."""

from typing import NamedTuple

RELEASE = r"\d+(?:\.\d+)+(?:\.post\d+)?"


class Library(NamedTuple):
    name: str  # as pip takes it
    package: str  # as `import` takes it
    release: str  # the one whose checks the stand-in makes


FLASH_ATTN = Library("flash-attn", "flash_attn", "2.8.3")
XFORMERS = Library("xformers", "xformers", "0.0.29.post3")

SUPPLIED = (FLASH_ATTN, XFORMERS)
