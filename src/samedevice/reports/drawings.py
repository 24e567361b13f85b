"""The page's pictures: the module tree, the stray's path, and memory over time."""

from typing import NamedTuple

from samedevice.model.devices import Device
from samedevice.model.findings import Finding, ModuleNode
from samedevice.model.places import Place
from samedevice.reports import excerpt, phrases
from samedevice.reports.markup import Markup, prose, tag
from samedevice.reports.sections import GpuMemory

_GPU_COLOURS = 4
_WIDTH, _HEIGHT = 880, 240  # of a plot with its labels
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 860, 20, 196  # the edges of the plotted area


class _Branch(NamedTuple):
    """A drawn part of the module tree, with what its parent needs to know of it."""

    markup: Markup
    devices: set[str]
    holds_stray: bool


def _colour(name: str) -> str:
    """The style sheet's class for a device."""
    device = Device.of(name)
    if device.is_gpu:
        return f"gpu{(device.number or 0) % _GPU_COLOURS}"
    return "cpu" if device.is_cpu else "elsewhere"


def _chip(device: str) -> Markup:
    return tag(f"span.device.{_colour(device)}", device)


def module_tree(root: ModuleNode) -> Markup:
    """The modules coloured by device, and unfolded wherever there is a stray or a mix of devices."""
    return tag("ul.tree", _branch(root, top=True).markup)


def _branch(node: ModuleNode, *, top: bool = False) -> _Branch:
    children = [_branch(child) for child in node.children]
    devices = {device for child in children for device in child.devices}
    if not devices and node.device:
        devices = {node.device}
    holds_stray = node.stray or any(child.holds_stray for child in children)

    label = [tag("code", node.name), tag("span.kind", node.kind), *map(_chip, sorted(devices))]
    if node.stray:
        label.append(tag("b.flag", "stray"))
    colour = "mixed" if len(devices) > 1 else _colour("".join(devices))
    classes = f".row.{colour}.on-path" if holds_stray else f".row.{colour}"
    if children:
        below = tag("ul", *(child.markup for child in children))
        unfolded = top or holds_stray or len(devices) > 1
        row = tag("details", tag(f"summary{classes}", *label), below, open=unfolded)
    else:
        row = tag(f"div{classes}", *label)
    return _Branch(tag("li", row), devices, holds_stray)


def stray_path(finding: Finding) -> Markup:
    """The stray's history, or at least its cause, and then the failure."""
    steps = [_step(step.text, step.place) for step in finding.path]
    if not steps:
        steps = [_step(phrases.cause(finding) or "", finding.cause)]
    failure = f"it reaches `{finding.operator}`, which fails" if finding.operator else "the program fails"
    return tag("ol.path", *steps, _step(failure, finding.location))


def _step(text: str, place: Place | None) -> Markup:
    parts = [tag("div", prose(text))]
    if place:
        parts.append(tag("div.where", phrases.where(place)))
        if place.source:
            parts.append(tag("pre", excerpt.source_text(phrases.shortened(place.source, 120))))
    return tag("li", *parts)


def memory_plot(gpu: GpuMemory) -> Markup:
    """A GPU's allocated memory against the number of operators run."""
    title = f"{gpu.device}: peak {phrases.size(gpu.peak_bytes)}"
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
        parts.append(
            tag("text", phrases.size(allocated), x=_LEFT - 8, y=y(allocated), dy=4, text_anchor="end")
        )
    for operators in sorted({last * quarter // 4 for quarter in range(5)}):
        anchor = "end" if operators == last else "middle"
        parts.append(tag("text", f"{operators:,}", x=x(operators), y=_BOTTOM + 18, text_anchor=anchor))
    parts.append(tag("text", "operators run", x=x(last / 2), y=_BOTTOM + 38, text_anchor="middle"))
    steps = "".join(f"H{x(operators)}V{y(allocated)}" for operators, allocated in gpu.timeline)
    parts.append(tag("path.area", d=f"M{_LEFT} {_BOTTOM}{steps}H{_RIGHT}V{_BOTTOM}"))
    plot = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag(f"figure.{_colour(str(gpu.device))}", tag("figcaption", title), plot)
