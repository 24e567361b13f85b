"""What `importlib.metadata` finds for a library that we supply."""

import importlib.metadata
from pathlib import Path
from typing import Any

from samedevice.model import libraries
from samedevice.model.libraries import Library
from samedevice.pytorch.ecosystem.supply import availability


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, library: Library) -> None:
        self._library = library

    def read_text(self, filename: str) -> str | None:
        library = self._library
        if filename == "METADATA":
            return f"Metadata-Version: 2.1\nName: {library.name}\nVersion: {availability.release(library)}\n"
        return library.package if filename == "top_level.txt" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


def distributions(name: str | None) -> list[importlib.metadata.Distribution]:
    """Those of that name, or all. A library that is really installed has its own."""
    return [
        _Distribution(library)
        for library in libraries.SUPPLIED
        if name is None or name.lower().replace("_", "-") == library.name
        if not availability.installed(library) and availability.why_available(library)
    ]
