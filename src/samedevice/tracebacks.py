"""Finding the tracebacks in a log, as Python, IPython, pytest and rich print them."""

import dataclasses
import itertools
import json
import re
from dataclasses import dataclass, field

from samedevice.model import ownership
from samedevice.model.findings import Error
from samedevice.model.places import Place, Span

_LONGEST_LINE = 2000
_LONGEST_MESSAGE = 100_000
# Most lines of a long log have none of these, and need no closer look.
_SIGNS = ("Traceback", "File ", "Error", "Exception", ".py", "In[", "In [", ">", "❱", "___")
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")

# Launchers and CI put ranks and times before each line, so these are not tied to a line's start.
_RANK = re.compile(r"\[(?:rank|default)(\d{1,6})\]:|^ *(\d{1,6}): ")
_START = re.compile(r"(?<!Original )Traceback \(most recent call last\)|___ \S.* ___")
_ERROR = re.compile(r"\b(?P<type>\w*(?:Error|Exception)): (?P<message>.*)")
_PYTHON_FRAME = re.compile(r'File "(?P<file>[^"\n]+)", line (?P<line>\d{1,9})(?:,? in (?P<function>\S+))?')
_OTHER_FRAMES = [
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
# Messages that go on with the frames of a worker or of TorchScript, and then with the error itself.
_WRAPPER_MESSAGE = re.compile(r"Caught \w+ in|The following operation failed")
# An error at the start of its line, and so not one that another's message quotes. TensorFlow 1 prints its
# errors twice, and marks the second, which follows the frames that added the operator to its graph.
_LEADING_ERROR = re.compile(
    r"(?:E +)?(?:[\w.]*\.)?(?P<type>\w+Error)(?P<repeated> \(see above for traceback\))?: ?(?P<message>.*)"
)


@dataclass
class LoggedError:
    """An error in a log, with the frames that led to it."""

    error: Error
    stack: list[Place]
    rank: int | None = None
    operator_stack: list[Place] = field(default_factory=list)  # only TensorFlow 1 prints one


def plain_text(content: bytes) -> str:
    """A log's text, in whichever Unicode encoding it was saved, without colours and with `\\n` line ends."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
    return re.sub(r"\r+\n?", "\n", _ESCAPES.sub("", text))


def errors_by_line(text: str) -> list[LoggedError]:
    """Each error in the log, with the first line of its message. Ranks that wrote at once are told apart."""
    lines_by_rank: dict[int | None, list[str]] = {}
    for line in text.split("\n"):
        found = _RANK.search(line[:100])
        rank = int(found[1] or found[2]) if found else None
        lines_by_rank.setdefault(rank, []).append(line)
    return [
        dataclasses.replace(logged, rank=rank)
        for rank, lines in lines_by_rank.items()
        for logged in _LogReader(lines).read().values()
    ]


def whole_errors(text: str, *, unnamed: str) -> list[LoggedError]:
    """Each error in the log, with all its lines: a message ends only at the next error or traceback.

    The first is the end of the log as a whole, with the type `unnamed`, for a message that was pasted alone.
    """
    text = _without_prefixes(text)
    lines = text.split("\n")
    by_line = _LogReader(lines).read()
    headings = {number: found for number in by_line if (found := _LEADING_ERROR.match(lines[number]))}
    errors = [LoggedError(Error(unnamed, text[-_LONGEST_MESSAGE:].strip()), [])]
    for start, end in itertools.pairwise([*headings, len(lines)]):
        message = "\n".join([headings[start]["message"], *lines[start + 1 : end]])
        message = message.partition("Traceback (most recent call last)")[0][:_LONGEST_MESSAGE].strip()
        errors.append(dataclasses.replace(by_line[start], error=Error(headings[start]["type"], message)))
    return errors


def frames_in(message: str) -> list[Place]:
    """The frames that a message quotes in Python's own style."""
    return [place_of(found) for found in _PYTHON_FRAME.finditer(message)]


def place_of(found: re.Match[str]) -> Place:
    """The place for a match that has the group `file`, and perhaps `line` and `function`."""
    parts = found.groupdict()
    line, function = int(parts.get("line") or 0), parts.get("function") or ""
    return Place(parts["file"], line, function, ownership.is_users_in_log(parts["file"]))


def _without_prefixes(text: str) -> str:
    """The log without what stands before the lines of its traceback, such as a time or a rank."""
    found = re.search(r'(?m)^(.{1,200}?)  File "', text)
    if not found or found[1].isspace():
        return text
    return re.sub("(?m)^" + re.sub(r"\d+", r"\\d+", re.escape(found[1])), "", text)


class _LogReader:
    """Reads the lines of one process in order, and gives each error the frames that came before it."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = [line[:_LONGEST_LINE].rstrip() for line in lines]
        self._errors: dict[int, LoggedError] = {}
        self._last_error: LoggedError | None = None
        self._stack: list[Place] = []  # the frames since the last error, or since a traceback began
        self._marked_source: str | None = None  # pytest's running line, whose place is still to come

    def read(self) -> dict[int, LoggedError]:
        """The errors, by the index of the line that each begins on."""
        for number, line in enumerate(self._lines):
            if any(sign in line for sign in _SIGNS):
                self._read_line(number, line)
        return self._errors

    def _read_line(self, number: int, line: str) -> None:
        following = self._lines[number + 1 : number + 3]
        if _START.search(line):
            self._stack = []
        elif found := _LEADING_ERROR.match(line):
            self._add_error(number, found)
        elif found := _PYTHON_FRAME.search(line):
            self._stack.append(_with_source(place_of(found), following, found.start()))
        elif found := _ERROR.search(line):
            self._add_error(number, found)
        elif self._stack and (found := _ARROW.search(line)):
            source = found["source"].replace("│", " ").strip()
            self._stack[-1] = dataclasses.replace(self._stack[-1], line=int(found["line"]), source=source)
        elif found := _PYTEST_SOURCE.search(line):
            self._marked_source = found[1].strip()
        elif found := _PYTEST_PLACE.search(line):
            self._add_pytest_frame(found)
        elif found := next(filter(None, (pattern.search(line) for pattern in _OTHER_FRAMES)), None):
            has_source_below = ": in " in line  # pytest's short style
            self._stack.append(
                _with_source(place_of(found), following if has_source_below else [], found.start())
            )

    def _add_error(self, number: int, found: re.Match[str]) -> None:
        logged = LoggedError(Error(found["type"], found["message"]), self._stack[:])
        if found.groupdict().get("repeated"):
            logged.operator_stack = logged.stack
            logged.stack = self._last_error.stack if self._last_error else []
        self._errors[number] = self._last_error = logged
        if not _WRAPPER_MESSAGE.match(found["message"]):
            self._stack = []

    def _add_pytest_frame(self, found: re.Match[str]) -> None:
        """Add a frame in pytest's long style, in which the innermost one comes after its error."""
        stack = self._last_error.stack if found["last"] and self._last_error else self._stack
        stack.append(dataclasses.replace(place_of(found), source=self._marked_source))
        self._marked_source = None


def _with_source(place: Place, following: list[str], margin: int) -> Place:
    """Add the source printed below a frame, indented from its `margin`, and the expression underlined."""
    code, carets = ([line[margin:] for line in following] + ["", ""])[:2]
    if not code.startswith("  ") or not code.strip() or _PYTHON_FRAME.search(code):
        return place
    indent = len(code) - len(code.lstrip())
    underline = re.fullmatch(r" *([~^]+)", carets[indent:])
    span = Span(place.line, underline.start(1), place.line, underline.end(1)) if underline else None
    return dataclasses.replace(place, source=code.strip(), span=span)
