"""A few lines that make a lifted call directly, for the bug report."""

import inspect
import sys
from types import CodeType, FunctionType
from typing import Any

import torch

from samedevice.pytorch.gpu import numbered
from samedevice.pytorch.lift import expressions, provenance
from samedevice.pytorch.lift.classes import is_projects_class
from samedevice.pytorch.lift.entry import Entry
from samedevice.pytorch.lift.expressions import DEVICE_KEYWORD, MOVE, UNKNOWN, Expression, Writer
from samedevice.runtime.journal import journal
from samedevice.runtime.objects import is_a
from samedevice.syntax import vocabulary

_LONGEST_ARGUMENT = 30  # a longer one gets a line of its own
_MOST_NOTED_PER_TEST = 100

_noted_in_this_test: list[CodeType] = []  # the functions that built them
journal.on_fresh_start.add(_noted_in_this_test.clear)


def note_what_was_built(entry: Entry, result: Any, *, was_lifted: bool) -> None:
    """Remember how test code came by an object of the project's, in case it is in a call that fails."""
    built = entry.receiver if entry.code.co_name == "__init__" else result
    is_closure = type(built) is FunctionType and provenance.is_projects(built.__code__.co_filename)
    if built is None or not (is_closure or is_a(built, torch.nn.Module) or is_projects_class(type(built))):
        return
    if entry.is_generator or expressions.is_known(built) or len(_noted_in_this_test) >= _MOST_NOTED_PER_TEST:
        return
    _noted_in_this_test.append(entry.code)
    call = _CallWriter(entry, names_arguments=False)
    text = call.text()
    if is_a(built, torch.nn.Module):
        text = (text if was_lifted or call.names_device else expressions.on_cpu(text)) + MOVE
    elif not (was_lifted or call.names_device) and hasattr(type(built), "to"):
        text += MOVE
    elif not (was_lifted or call.names_device) and entry.code.co_flags & inspect.CO_VARKEYWORDS:
        text = f"{text.removesuffix(')')}{DEVICE_KEYWORD})".replace(f"({DEVICE_KEYWORD}", "(device=device")
    if not text.startswith(UNKNOWN):
        expressions.remember(built, Expression(text, tuple(call.writer.preamble)))


def program_for(entry: Entry, gpu: int, *, with_backward: bool) -> str:
    call = _CallWriter(entry, names_arguments=True)
    text = call.text()
    if entry.is_generator:
        text = f"list({text})"
    ending = [f"result = {text}", "result.sum().backward()"] if with_backward else [text]
    imports = [line for line in call.writer.preamble if line.startswith(("import ", "from "))]
    definitions = [line for line in call.writer.preamble if line not in imports]
    lines = [*_tidy(imports), "", f'device = "{numbered(gpu)}"', *definitions, *call.assignments, *ending]
    gap = "  # `...` stands for what the test gave"
    return expressions.on_device("\n".join(line + gap * _has_gap(line) for line in lines))


def _tidy(imports: list[str]) -> list[str]:
    """In order, and with one line for each module."""
    names: dict[str, list[str]] = {}
    for line in sorted(imports):
        if line.startswith("from "):
            start, _, name = line.rpartition(" ")
            names.setdefault(start, []).append(name)
    whole_modules = sorted(line for line in imports if line.startswith("import "))
    return whole_modules + [f"{start} {', '.join(group)}" for start, group in names.items()]


def _has_gap(line: str) -> bool:
    return UNKNOWN in line and "\n" not in line


class _CallWriter:
    """With `names_arguments`, the long ones go to `assignments`."""

    def __init__(self, entry: Entry, *, names_arguments: bool) -> None:
        self.writer, self.assignments = Writer(), list[str]()
        self.names_device = False  # the call has a parameter for it
        self._entry, self._names_arguments = entry, names_arguments

    def text(self) -> str:
        code, receiver = self._entry.code, self._entry.receiver
        name = self._entry.function.__name__ if self._entry.function else code.co_name
        if name == "__init__":
            return f"{self.writer.value(type(receiver))}({self._arguments(skipped=1)})"
        is_gateway = not provenance.is_projects(code.co_filename)
        member = inspect.getattr_static(receiver if is_a(receiver, type) else type(receiver), name, None)
        if not (is_gateway or _runs(member, code)):
            return f"{self._function()}({self._arguments(skipped=0)})"
        owner = self._argument("model" if is_a(receiver, torch.nn.Module) else "subject", receiver)
        if name in ("__call__", "_wrapped_call_impl"):
            return f"{owner}({self._arguments(skipped=1)})"
        is_property = not (callable(member) or isinstance(member, classmethod))
        return f"{owner}.{name}" if is_property else f"{owner}.{name}({self._arguments(skipped=1)})"

    def _function(self) -> str:
        code, function = self._entry.code, self._entry.function
        if function:
            return self._argument("function", function)
        modules = list(sys.modules.items())  # Python 3.10 does not say which function a frame is of
        homes = (
            name
            for name, module in modules
            if getattr(module, "__dict__", {}).get("__file__") == code.co_filename
        )
        return self.writer.imported(next(homes, ""), code.co_name)

    def _arguments(self, skipped: int) -> str:
        code, given, defaults = self._entry.code, self._entry.arguments(), self._entry.defaults()
        names = list(given)
        keywords = dict(given[names.pop()] or {}) if code.co_flags & inspect.CO_VARKEYWORDS else {}
        more = list(given[names.pop()] or ()) if code.co_flags & inspect.CO_VARARGS else []
        written, named, by_position = [], [], True
        for index, name in list(enumerate(names))[skipped:]:
            value = given[name]
            if vocabulary.holds_working_device(name):
                self.names_device, value = True, torch.device(str(numbered(0)))
            needs_position = index < code.co_argcount and (bool(more) or index < code.co_posonlyargcount)
            by_position = needs_position or (
                by_position and index < code.co_argcount and name not in defaults
            )
            if by_position:
                written.append(self._argument(name, value))
            elif name not in defaults or value is not defaults[name]:
                named.append(f"{name}={self._argument(name, value)}")
        written += [
            self._argument("x" if len(more) == 1 else f"x{number}", value)
            for number, value in enumerate(more, 1)
        ]
        named += [f"{name}={self._argument(name, value)}" for name, value in keywords.items()]
        return ", ".join(written + named)

    def _argument(self, name: str, value: Any) -> str:
        text = self.writer.value(value)
        is_short = len(text) <= _LONGEST_ARGUMENT and not {MOVE, UNKNOWN} & {text, text[-len(MOVE) :]}
        is_taken = any(
            line.startswith(f"{name} =") or line.endswith(f" {name}") for line in self.writer.preamble
        )
        if is_short or is_taken or text.isidentifier() or not (self._names_arguments and name.isidentifier()):
            return text
        self.assignments.append(f"{name} = {text}")
        return name


def _runs(member: Any, code: CodeType) -> bool:
    """Whether a class's member is a method or a property with that code, perhaps beneath decorators."""
    for _ in range(8):
        if getattr(member, "__code__", None) is code:
            return True
        if member is None or isinstance(member, staticmethod):
            return False
        inner = (
            getattr(member, name, None) for name in ("fget", "func", "__func__", "__wrapped__", "wrapped")
        )
        member = next(filter(None, inner), None)
    return False
