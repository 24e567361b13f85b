"""The page's pictures: the module tree, the stray's path, and memory over time."""

import re

from samedevice.model.findings import Finding, ModuleNode
from samedevice.model.places import Place
from samedevice.reports import excerpt, words
from samedevice.reports.markup import Markup, prose, tag
from samedevice.reports.sections import GpuMemory

_GPU_COLOURS = 4
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 880, 240, 84, 860, 20, 196


def _colour(device: str) -> str:
    if gpu := re.search(r"(?:cuda|gpu)(?::(\d{1,9}))?", device, re.IGNORECASE):
        return f"gpu{int(gpu[1] or 0) % _GPU_COLOURS}"
    return "cpu" if "cpu" in device.lower() else "elsewhere"


def _chip(device: str) -> Markup:
    return tag(f"span.device.{_colour(device)}", device)


def module_tree(root: ModuleNode) -> Markup:
    return tag("ul.tree", _branch(root, top=True)[0])


def _branch(node: ModuleNode, *, top: bool = False) -> tuple[Markup, set[str], bool]:
    """The node's markup, the devices below it, and whether a stray is there."""
    children = [_branch(child) for child in node.children]
    devices = {device for _, below, _ in children for device in below} or {node.device or ""} - {""}
    holds_stray = node.stray or any(stray for _, _, stray in children)
    label = [tag("code", node.name), tag("span.kind", node.kind), *map(_chip, sorted(devices))]
    label += [tag("b.flag", "stray")] if node.stray else []
    colour = "mixed" if len(devices) > 1 else _colour("".join(devices))
    row = f".row.{colour}{'.on-path' * holds_stray}"
    if not children:
        return tag("li", tag(f"div{row}", *label)), devices, holds_stray
    below = tag("ul", *(markup for markup, _, _ in children))
    unfolded = top or holds_stray or len(devices) > 1
    return tag("li", tag("details", tag(f"summary{row}", *label), below, open=unfolded)), devices, holds_stray


def stray_path(finding: Finding) -> Markup:
    """Its history, or at least its cause, and then the failure."""
    steps = [(step.text, step.place) for step in finding.path] or [
        (words.cause(finding) or "", finding.cause)
    ]
    failure = f"it reaches `{finding.operator}`, which fails" if finding.operator else "the program fails"
    return tag("ol.path", *(_step(*step) for step in [*steps, (failure, finding.location)]))


def _step(text: str, place: Place | None) -> Markup:
    parts = [tag("div", prose(text))]
    if place:
        parts.append(tag("div.where", words.where(place)))
        if place.source:
            parts.append(tag("pre", excerpt.source_text(words.shortened(place.source, 120))))
    return tag("li", *parts)


def memory_plot(gpu: GpuMemory) -> Markup:
    title = f"cuda:{gpu.index}: peak {words.size(gpu.peak_bytes)}"
    if not gpu.timeline or not gpu.peak_bytes:
        return tag("p", tag("b", title))
    last = max(operators for operators, _ in gpu.timeline) or 1
    top = max(gpu.peak_bytes, *(allocated for _, allocated in gpu.timeline))

    def x(operators: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * operators / last:.1f}"

    def y(allocated: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * allocated / top:.1f}"

    parts = []
    for allocated in (0, top / 2, top):
        parts.append(tag("path.grid", d=f"M{_LEFT} {y(allocated)}H{_RIGHT}"))
        parts.append(tag("text", words.size(allocated), x=_LEFT - 8, y=y(allocated), dy=4, text_anchor="end"))
    for operators in sorted({last * quarter // 4 for quarter in range(5)}):
        anchor = "end" if operators == last else "middle"
        parts.append(tag("text", f"{operators:,}", x=x(operators), y=_BOTTOM + 18, text_anchor=anchor))
    parts.append(tag("text", "operators run", x=x(last / 2), y=_BOTTOM + 38, text_anchor="middle"))
    steps = "".join(f"H{x(operators)}V{y(allocated)}" for operators, allocated in gpu.timeline)
    parts.append(tag("path.area", d=f"M{_LEFT} {_BOTTOM}{steps}H{_RIGHT}V{_BOTTOM}"))
    plot = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag(f"figure.{_colour(f'cuda:{gpu.index}')}", tag("figcaption", title), plot)
