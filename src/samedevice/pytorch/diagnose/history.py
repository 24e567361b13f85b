"""A stray's history, as a finding tells it."""

from samedevice.model.findings import Remark, RemarkKind
from samedevice.model.places import same_line
from samedevice.pytorch.tracking.origins import Origin, Step

_HANDOFF_TEXTS = {
    RemarkKind.COPIED: "copied",
    RemarkKind.LOADED: "loaded",
    RemarkKind.BATCHED: "put in a batch by a DataLoader",
}


def path(origin: Origin) -> list[Remark]:
    """Every root and handoff, and one remark for each other line, oldest first."""
    remarks: list[Remark] = []
    for step in sorted(origin.history, key=lambda step: -step.age_at(origin.made)):
        remark = _remark(step, is_root=step in origin.roots)
        if not remark.place or remark in remarks:
            continue
        line_is_told = any(same_line(earlier.place, remark.place) for earlier in remarks)
        if remark.kind is not RemarkKind.DERIVED or not line_is_told:
            remarks.append(remark)
    return remarks


def _remark(step: Step, is_root: bool) -> Remark:
    on_device = f" on {step.device.in_words}" if step.makes_tensor else ""
    if kind := step.handoff_kind:
        return Remark(kind, _HANDOFF_TEXTS[kind] + (f",{on_device}" if on_device else ""), step.place)
    if step.is_move and step.source_device:
        text = f"moved from {step.source_device.in_words} to {step.device.in_words}"
        return Remark(RemarkKind.MOVED, text, step.place)
    if is_root:
        return Remark(RemarkKind.MADE, f"made{on_device}", step.place)
    return Remark(RemarkKind.DERIVED, "used to compute another tensor", step.place)
