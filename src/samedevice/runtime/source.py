"""The source of the code that is running. Missing or changed source gives nothing, never an error."""

import functools
import linecache
import sys
from collections.abc import Collection, Iterable, Iterator
from types import ModuleType

from samedevice.model import ownership
from samedevice.runtime import debug, stacks
from samedevice.runtime.stacks import Position
from samedevice.syntax.document import Document, Unreadable
from samedevice.syntax.sites import Site


def document_of(filename: str) -> Document:
    """The file as Python's tracebacks show it. It is empty if that cannot be parsed."""
    return _parsed(filename, _text_of(filename))


def _text_of(filename: str) -> str:
    return "".join(linecache.getlines(filename))


@functools.lru_cache(maxsize=64)
def _parsed(filename: str, text: str) -> Document:
    label, user = stacks.file_label(filename), ownership.is_users(filename)
    try:
        return Document(label, text, user=user, max_depth=sys.maxsize)
    except Unreadable as error:
        debug.show_error(f"parse {filename}", error)
        return Document(label, "", user=user)


def site_at(position: Position | None) -> Site | None:
    """The expression that runs at `position`, or else its statement."""
    return _site_at(position.code.co_filename, position) if position else None


@functools.lru_cache(maxsize=512)
def _site_at(filename: str, position: Position) -> Site | None:
    """The file's name is part of the cache's key, since equal code may be in several files."""
    place, document = position.place, document_of(filename)
    node = document.node_around(place.span) if place.span else None
    node = node or document.statement_on(place.line)
    return Site(document, node) if node else None


def user_sites(stack: Iterable[Position]) -> Iterator[Site]:
    """What runs in each of the user's frames that has source, in the stack's order."""
    return filter(None, (site_at(position) for position in stack if position.user))


def user_documents(stack: Iterable[Position]) -> list[Document]:
    """The user's files in a stack, innermost first."""
    names = [position.code.co_filename for position in stack if position.user]
    return [document_of(name) for name in dict.fromkeys(reversed(names))]


def all_user_documents(stack: Iterable[Position], words: Collection[str]) -> list[Document]:
    """The user's files in a stack, and then every other that has been imported and has one of the words."""
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    files = [str(vars(module).get("__file__")) for module in modules]
    texts = {file: _text_of(file) for file in files if file.endswith(".py") and ownership.is_users(file)}
    imported = [_parsed(file, text) for file, text in texts.items() if any(word in text for word in words)]
    return list({document.path: document for document in (*user_documents(stack), *imported)}.values())
