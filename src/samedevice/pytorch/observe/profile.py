"""`--profile`: each line's copies and waits, each GPU's memory over time, and advice."""

import itertools
import os
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.nn.parameter import is_lazy

from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.pytorch.cuda.api import memory, waits
from samedevice.pytorch.cuda.api.memory import format_size
from samedevice.pytorch.cuda.api.streams import Wait
from samedevice.pytorch.engine.core import core
from samedevice.pytorch.observe import line_numbers, memory_by_line
from samedevice.pytorch.observe.elements import checksum
from samedevice.runtime.journal import journal

_COSTS = ("to_gpu_bytes", "to_cpu_bytes", "between_gpus_bytes", "waits")
_PLOT_COLUMNS = 256
_MOST_POINTS = 16 * _PLOT_COLUMNS
_REPEATED_UPLOADS = 10
_HOT_WAITS = 50
_LARGE_MODEL = 1_000_000  # parameters


@dataclass
class _Line:
    unrecorded: Counter[str] = field(default_factory=Counter)
    waits: int = 0
    blocking_uploads: int = 0
    uploads: int = 0
    contents: set[tuple[int, int] | None] = field(
        default_factory=set
    )  # sizes and checksums, until two differ


_lines: defaultdict[int, _Line] = defaultdict(_Line)
_timelines: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
_seen_models: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def install() -> None:
    core.on_copy(_copied)
    core.on_host_layer(_layer_ran_on_cpu)
    core.observe_operators()
    waits.listen(_waited)
    memory_by_line.on_allocation.append(_allocated)
    os.register_at_fork(after_in_child=_start_afresh)
    journal.before_report.add(_record)


def _start_afresh() -> None:
    _lines.clear()
    _timelines.clear()


def _copied(
    to_gpu: bool, from_gpu: bool, size: int, source: int, source_size: int, non_blocking: bool
) -> None:
    line = _lines[line_numbers.current()]
    if from_gpu:
        line.unrecorded["between_gpus_bytes" if to_gpu else "to_cpu_bytes"] += size
        return
    line.unrecorded["to_gpu_bytes"] += size
    line.uploads += 1
    line.blocking_uploads += not non_blocking
    if len(line.contents) < 2:
        line.contents.add((size, checksum(range(source, source + source_size))) if source else None)


def _waited(_gpu: int, _stream: int, _position: int, kind: int) -> None:
    if kind != Wait.QUERY:
        line = _lines[line_numbers.current()]
        line.unrecorded["waits"] += 1
        line.waits += 1


def _allocated(gpu: int, size: int, total: int) -> None:
    points, now = _timelines[gpu], core.operators_run()
    points += [(now, total - size), (now, total)]
    if len(points) > _MOST_POINTS:
        points[:] = _thinned(points)


def _thinned(points: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The lowest, highest and last point of each of the plot's columns."""
    width, kept = points[-1][0] // _PLOT_COLUMNS + 1, []
    for _, group in itertools.groupby(points, lambda point: point[0] // width):
        column = list(group)
        sizes = [size for _, size in column]
        kept += [
            column[i] for i in sorted({sizes.index(min(sizes)), sizes.index(max(sizes)), len(sizes) - 1})
        ]
    return kept


def _layer_ran_on_cpu() -> None:
    calls = list(filter(line_numbers.calls_module, line_numbers.outwards(line_numbers.program_frame())))
    if not calls or id(model := calls[-1].f_locals["self"]) in _seen_models:
        return
    _seen_models[id(model)] = model
    count = sum(
        parameter.numel() for parameter in model.parameters() if parameter.is_cpu and not is_lazy(parameter)
    )
    if count >= _LARGE_MODEL:
        message = (
            f"`{type(model).__name__}` runs with {count:,} parameters on the CPU, although there is a GPU"
        )
        journal.record_note(
            Note(Code.MODEL_ON_CPU, message, line_numbers.place(line_numbers.number_of(calls[-1])))
        )


def _advice(line: _Line) -> Iterator[tuple[str, str]]:
    if (
        line.uploads >= _REPEATED_UPLOADS
        and len(line.contents) == 1
        and (content := next(iter(line.contents)))
    ):
        repeats = f"the same {format_size(content[0])} go to the GPU {line.uploads:,} times"
        yield Code.REPEATED_UPLOAD, f"{repeats}: move the tensor once, or make it a buffer"
    # A blocking upload waits too, but every loop has one for its batch.
    if (count := line.waits - line.blocking_uploads) >= _HOT_WAITS:
        yield (
            Code.WAIT_IN_LOOP,
            f"this line waits for the GPU {count:,} times: gather results there, and read them less often",
        )


def _record() -> None:
    """The report adds up the costs of all entries, so each holds only what is new."""
    rows = []
    for number, line in tuple(_lines.items()):
        if (place := line_numbers.place(number)) and line.unrecorded:
            where = {
                "file": place.file,
                "line": place.line,
                "function": place.function,
                "source": place.source,
            }
            rows.append(where | {cost: line.unrecorded.pop(cost, 0) for cost in _COSTS})
            for code, message in _advice(line):
                journal.record_note(Note(code, message, place))
    gpus = []
    for gpu, points in sorted(_timelines.items()):
        timeline = _thinned([*points, (core.operators_run(), memory.allocated(gpu))])
        gpus.append({"index": gpu, "peak_bytes": max(size for _, size in timeline), "timeline": timeline})
    journal.record_section("profile", {"lines": rows, "gpus": gpus})
