"""Finding the tracebacks in a log, as Python, IPython, pytest and rich print them."""

import dataclasses
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from samedevice.model.findings import Error
from samedevice.model.places import Place, Span

_LONGEST_LINE = 2000
# Most lines of a long log have none of these, and need no closer look.
_SIGNS = ("Traceback", "File ", "Error", "Exception", ".py", "In[", "In [", ">", "❱", "___")
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")

# Launchers and CI put ranks and times before each line, so nothing here is tied to a line's start.
_RANK = re.compile(r"\[(?:rank|default)(\d{1,6})\]:|^ *(\d{1,6}): ")
_START = re.compile(r"(?<!Original )Traceback \(most recent call last\)|___ \S.* ___")
_ERROR = re.compile(r"\b(\w*(?:Error|Exception)): (.*)")
_PYTHON_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d{1,9})(?:, in (?P<function>\S+))?')
_OTHER_FRAME = [
    re.compile(
        r"(?P<file>(?:Cell|Input) In ?\[\d+\])(?:, line (?P<line>\d{1,9}))?(?:, in (?P<function>[\w.]+))?"
    ),
    re.compile(r"File (?P<file>\S.*?):(?P<line>\d{1,9})(?:, in (?P<function>[\w.<>]+)|$)"),
    re.compile(r"(?<!\S)(?P<file>\S+\.py):(?P<line>\d{1,9}):? in (?P<function>\S+)"),
    re.compile(r"(?<!\S)(?P<file>\S+\.py|<ipython-input-\S+>) in (?P<function>[\w.]+|<[^>]+>)(?:\(|$)"),
]
_ARROW = re.compile(r"(?:-+>|❱) +(?P<line>\d{1,9}) (?P<source>.*)")  # IPython's and rich's running line
# In its long style, pytest marks the running line with `>` and gives the place afterwards.
_PYTEST_SOURCE = re.compile(r"(?<!\S)>   (.*)")
_PYTEST_PLACE = re.compile(r"(?<!\S)(?P<file>\S+\.py):(?P<line>\d{1,9}):(?P<last> \w+)?$")
_LIBRARY = re.compile(
    r"(?:^|/)(?:site-packages|dist-packages|torch|lib/python\d[\d.]*|Lib|bin)/|runpy\.py$|^<(?!ipython|stdin)"
)


@dataclass
class Traceback:
    error: Error
    stack: list[Place]
    rank: int | None = None


def plain_text(content: bytes) -> str:
    """A log's text, in whichever Unicode encoding it was saved, without colours and with `\\n` line ends."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
    return re.sub(r"\r+\n?", "\n", _ESCAPES.sub("", text))


def without_prefixes(text: str) -> str:
    """The log without what stands before the lines of its traceback, such as a time or a rank."""
    found = re.search(r'(?m)^(.{1,200}?)  File "', text)
    if not found or found[1].isspace():
        return text
    return re.sub("(?m)^" + re.sub(r"\d+", r"\\d+", re.escape(found[1])), "", text)


def read(text: str) -> Iterator[Traceback]:
    """Each error in the log with the frames that led to it. Ranks that wrote at once are told apart."""
    by_rank: dict[int | None, list[str]] = {}
    for line in text.split("\n"):
        found = _RANK.search(line[:100])
        rank = int(found[1] or found[2]) if found else None
        by_rank.setdefault(rank, []).append(line[:_LONGEST_LINE].rstrip())
    for rank, lines in by_rank.items():
        yield from _read_one_rank(lines, rank)


def _read_one_rank(lines: list[str], rank: int | None) -> list[Traceback]:
    tracebacks: list[Traceback] = []
    stack: list[Place] = []
    marked_source = None
    for number, line in enumerate(lines):
        if not any(sign in line for sign in _SIGNS):
            continue
        if _START.search(line):
            stack = []
        elif found := _PYTHON_FRAME.search(line):
            stack.append(_with_source(_place(found), lines[number + 1 : number + 3], found.start()))
        elif found := _ERROR.search(line):
            tracebacks.append(Traceback(Error(found[1], found[2]), stack[:], rank))
            # These go on with the frames of a worker or of TorchScript, and then the error itself.
            if not re.match(r"Caught \w+ in|The following operation failed", found[2]):
                stack = []
        elif stack and (found := _ARROW.search(line)):
            source = found["source"].replace("│", " ").strip()
            stack[-1] = dataclasses.replace(stack[-1], line=int(found["line"]), source=source)
        elif found := _PYTEST_SOURCE.search(line):
            marked_source = found[1].strip()
        elif found := _PYTEST_PLACE.search(line):
            target = tracebacks[-1].stack if found["last"] and tracebacks else stack
            target.append(dataclasses.replace(_place(found), source=marked_source))
            marked_source = None
        elif found := next(filter(None, (pattern.search(line) for pattern in _OTHER_FRAME)), None):
            following = lines[number + 1 : number + 3] if ": in " in line else []
            stack.append(_with_source(_place(found), following, found.start()))
    return tracebacks


def _place(found: re.Match[str]) -> Place:
    file, parts = found["file"], found.groupdict()
    is_users = not _LIBRARY.search(file.replace("\\", "/"))
    return Place(file, int(parts.get("line") or 0), parts.get("function") or "", is_users)


def _with_source(place: Place, following: list[str], margin: int) -> Place:
    """Add the source printed below a frame, indented from its `margin`, and the expression underlined."""
    code, carets = ([line[margin:] for line in following] + ["", ""])[:2]
    if not code.startswith("  ") or not code.strip() or _PYTHON_FRAME.search(code):
        return place
    indent = len(code) - len(code.lstrip())
    underline = re.fullmatch(r" *([~^]+)", carets[indent:])
    span = Span(place.line, underline.start(1), place.line, underline.end(1)) if underline else None
    return dataclasses.replace(place, source=code.strip(), span=span)
