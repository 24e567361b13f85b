"""A stray's history, as a finding tells it."""

from samedevice.model.findings import Remark, RemarkKind
from samedevice.pytorch.diagnose.evidence import in_words
from samedevice.pytorch.tracking.origins import Origin, Step

_HANDOFF_TEXTS = {"copied": "copied", "loaded": "loaded", "batched": "put in a batch by a DataLoader"}


def path(origin: Origin) -> list[Remark]:
    """Every root and handoff, and one remark for each other line, oldest first."""
    remarks: list[Remark] = []
    for step in sorted(origin.history, key=lambda each: -each.age_at(origin.made)):
        remark = _remark(step, step == origin.root or step in origin.other_roots)
        if not (place := remark.place) or remark in remarks:
            continue
        lines = [(each.place.file, each.place.line) for each in remarks if each.place]
        if remark.kind != "derived" or (place.file, place.line) not in lines:
            remarks.append(remark)
    return remarks


def _remark(step: Step, is_root: bool) -> Remark:
    device = in_words(step.device)
    if step.handoff_kind:
        return Remark(
            RemarkKind(step.handoff_kind), f"{_HANDOFF_TEXTS[step.handoff_kind]}, on {device}", step.place
        )
    if step.is_move:
        return Remark(RemarkKind.MOVED, f"moved from {in_words(step.source_device)} to {device}", step.place)
    if is_root:
        return Remark(RemarkKind.MADE, f"made on {device}", step.place)
    return Remark(RemarkKind.DERIVED, "used to compute another tensor", step.place)
