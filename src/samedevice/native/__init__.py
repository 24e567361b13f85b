"""Building a C++ core against the installed framework, once."""

from samedevice.native.build import Core, library_for, meanwhile

__all__ = ["Core", "library_for", "meanwhile"]
