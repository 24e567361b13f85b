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
from samedevice.model.report import LINE_COSTS, Note
from samedevice.pytorch import landmarks, program_stack
from samedevice.pytorch.engine import core, ledger, waits
from samedevice.pytorch.engine.waits import Wait
from samedevice.pytorch.gpu import card
from samedevice.pytorch.observe import line_numbers, memory_by_line
from samedevice.pytorch.observe.elements import checksum
from samedevice.pytorch.sizes import format_size
from samedevice.runtime import stacks
from samedevice.runtime.journal import journal

_PLOT_COLUMNS = 256
_MOST_POINTS = 16 * _PLOT_COLUMNS
_REPEATED_UPLOADS = 10
_HOT_WAITS = 50
_LAYER_OPERATORS = ("aten::linear", "aten::convolution", "aten::lstm", "aten::gru")
_LARGE_MODEL = 1_000_000  # parameters


@dataclass
class _LineCosts:
    unrecorded: Counter[str] = field(default_factory=Counter)
    waits: int = 0
    blocking_uploads: int = 0
    uploads: int = 0
    # The sizes and checksums of what it uploads, until two differ. None is for a source that has gaps.
    contents: set[tuple[int, int] | None] = field(default_factory=set)


_lines: defaultdict[int, _LineCosts] = defaultdict(_LineCosts)
_timelines: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
_seen_models: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def install() -> None:
    core.on_copy(_copied)
    core.set_layer_operators(_LAYER_OPERATORS)
    core.on_host_layer(_layer_ran_on_cpu)
    core.observe_operators()
    waits.listen(_waited)
    memory_by_line.on_allocation.add(_allocated)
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
    if not non_blocking:
        line.blocking_uploads += 1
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
    """Note a large model that runs on the CPU, once."""
    frames = stacks.outwards(program_stack.innermost_frame())
    calls = [frame for frame in frames if landmarks.MODULE_CALL.matches(frame.f_code)]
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


def _advice(line: _LineCosts) -> Iterator[tuple[Code, str]]:
    content = next(iter(line.contents)) if len(line.contents) == 1 else None
    if content and line.uploads >= _REPEATED_UPLOADS:
        repeats = f"the same {format_size(content[0])} go to the GPU {line.uploads:,} times"
        yield Code.REPEATED_UPLOAD, f"{repeats}: move the tensor once, or make it a buffer"
    # A blocking upload waits too, but every loop has one for its batch.
    if (count := line.waits - line.blocking_uploads) >= _HOT_WAITS:
        yield (
            Code.WAIT_IN_LOOP,
            f"this line waits for the GPU {count:,} times: gather results there, and read them less often",
        )


def _record() -> None:
    journal.record_section("profile", {"lines": _new_costs(), "gpus": _memory_over_time()})


def _new_costs() -> list[dict[str, object]]:
    """A row for each line's costs since the last call, as the report adds up all rows. Also notes advice."""
    rows = []
    for number, line in tuple(_lines.items()):
        place = line_numbers.place(number)
        if not place or not line.unrecorded:
            continue
        row: dict[str, object] = {
            name: getattr(place, name) for name in ("file", "line", "function", "source")
        }
        rows.append(row | {cost: line.unrecorded.pop(cost, 0) for cost in LINE_COSTS})
        for code, message in _advice(line):
            journal.record_note(Note(code, message, place))
    return rows


def _memory_over_time() -> list[dict[str, object]]:
    gpus: list[dict[str, object]] = []
    for gpu, points in sorted(_timelines.items()):
        timeline = _thinned([*points, (core.operators_run(), ledger.allocated(gpu))])
        peak = max(size for _, size in timeline)
        gpus.append(
            {"index": gpu, "peak_bytes": peak, "timeline": timeline, "device_type": card().device_type}
        )
    return gpus
