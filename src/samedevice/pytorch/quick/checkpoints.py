"""Checkpoints of placeholders. They load again as the program expects, but their size costs nothing."""

import json
import os
import struct
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from samedevice.pytorch.quick import core, placeholders
from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import

_REASON = "writing out a large model's placeholders would take minutes, and the room of a real checkpoint"
_LEFT_OUT = "samedevice-placeholders"  # a record of the archive: the names of those that are empty
_HEADER_LENGTH = struct.Struct("<Q")  # begins a safetensors file


def install() -> None:
    _shorten_torch_files()
    after_import("safetensors.torch", _shorten_safetensors_files)


def _bytes_of(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


class _SparingWriter:
    """Stands in for the writer of `torch.save`'s archive, and leaves the records of placeholders empty."""

    def __init__(self, archive: Any) -> None:
        self._archive = archive
        self.left_out: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)

    def write_record(self, name: str, content: Any, size: int) -> None:
        is_large = isinstance(content, torch.UntypedStorage) and size > core.LARGE
        if is_large and not placeholders.is_real(_bytes_of(content)):
            self.left_out.append(name)
            self._archive.write_record(name, "", 0)
        else:
            self._archive.write_record(name, content, size)


class _RefillingReader:
    """Stands in for the reader of such an archive."""

    def __init__(self, archive: Any) -> None:
        self._archive = archive
        self._left_out = set(json.loads(archive.get_record(_LEFT_OUT)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Tensor:
        if name not in self._left_out:
            return self._archive.get_storage_from_record(name, size, kind)
        content = torch.empty(size, dtype=torch.uint8, device="cpu")
        placeholders.mark_hollow(content)
        return content


def _shorten_torch_files() -> None:
    save, load = torch.serialization._save, torch.serialization._load

    @patches.wrapping(torch.serialization, "_save", _REASON)
    def save_sparingly(value: Any, archive: Any, *args: Any, **kwargs: Any) -> None:
        writer = _SparingWriter(archive)
        save(value, writer, *args, **kwargs)
        if writer.left_out:
            names = json.dumps(writer.left_out)
            archive.write_record(_LEFT_OUT, names, len(names))

    @patches.wrapping(torch.serialization, "_load", _REASON)
    def load_refilling(archive: Any, *args: Any, **kwargs: Any) -> Any:
        if archive.has_record(_LEFT_OUT):
            archive, kwargs = _RefillingReader(archive), kwargs | {"overall_storage": None}  # no `mmap`
        return load(archive, *args, **kwargs)


def _shorten_safetensors_files(library: ModuleType) -> None:
    save_file = library.save_file

    @patches.wrapping(library, "save_file", _REASON)
    def save_with_holes(tensors: Any, filename: Any, metadata: Any = None, **options: Any) -> None:
        if _may_have_holes(tensors):
            _write_with_holes(library, tensors, filename, metadata)
        else:
            save_file(tensors, filename, metadata, **options)


def _may_have_holes(tensors: object) -> bool:
    """Whether these hold a large placeholder, and nothing that the library would refuse."""
    if not isinstance(tensors, dict) or not all(map(placeholders.is_dense, tensors.values())):
        return False
    starts = [tensor.data_ptr() for tensor in tensors.values() if tensor.numel()]
    is_valid = len(set(starts)) == len(starts) and all(each.is_contiguous() for each in tensors.values())
    return is_valid and any(map(placeholders.is_large_placeholder, tensors.values()))


def _write_with_holes(
    library: ModuleType, tensors: Mapping[str, Tensor], filename: "os.PathLike[str]", metadata: Any
) -> None:
    """Write a file of the full size, in which each large placeholder is a hole that reads as zeros."""
    empty = library.save({name: each.new_empty(0, device="cpu") for name, each in tensors.items()}, metadata)
    header, end = json.loads(empty[_HEADER_LENGTH.size :]), 0
    for name in sorted(tensors, key=lambda name: -tensors[name].element_size()):  # so that all are aligned
        start, end = end, end + tensors[name].nbytes
        header[name].update(shape=list(tensors[name].shape), data_offsets=[start, end])
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _HEADER_LENGTH.size)
    with open(filename, "wb") as file:
        data_start = file.write(_HEADER_LENGTH.pack(len(text)) + text)
        for name, tensor in tensors.items():
            if not placeholders.is_large_placeholder(tensor):
                file.seek(data_start + header[name]["data_offsets"][0])
                file.write(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        file.truncate(data_start + end)
