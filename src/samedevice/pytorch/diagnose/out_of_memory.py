"""Saying where a full GPU's memory went."""

from collections.abc import Iterator

from samedevice.model.codes import Code
from samedevice.model.findings import Finding, Remark, RemarkKind, note
from samedevice.model.places import Place
from samedevice.pytorch import gpu
from samedevice.pytorch.diagnose import graph_leaks, other_cards
from samedevice.pytorch.incidents import Shortage
from samedevice.pytorch.sizes import format_size

_LINES_SHOWN = 5
# Of the allocated memory, the shares that make a line, and a line's growth, worth telling of.
_LEAST_SHARE, _LEAST_GROWTH_SHARE = 0.01, 0.1


def describe(shortage: Shortage, error: BaseException) -> Finding:
    """The finding for a full GPU, whose cause is the user's line that is likeliest at fault."""
    use = f"tensors hold {format_size(shortage.allocated)} of its {format_size(shortage.capacity)}"
    message = f"{gpu.numbered(shortage.gpu)} has no room for {format_size(shortage.requested)}: {use}"
    finding = Finding(Code.OUT_OF_MEMORY, message, shortage.stack)
    for remark in _suspects(shortage, error, finding.location):
        _add(finding, remark)
    if shortage.allocated + shortage.requested <= shortage.capacity:
        finding.remarks.append(note("there are enough free bytes, but not in one piece"))
    if shortage.allocated and not shortage.held:
        finding.remarks.append(note("with --memory, the lines that hold the most are listed"))
    other_cards.add_for_shortage(finding, shortage)
    return finding


def _suspects(shortage: Shortage, error: BaseException, failing_place: Place | None) -> Iterator[Remark]:
    """The lines that may be at fault, likeliest first. `{line}` in a text stands for the remark's place."""
    if shortage.requested > shortage.allocated:
        yield Remark(
            RemarkKind.REQUEST, "{line} asks for more than all the other tensors hold", failing_place
        )
    keeper, growth = graph_leaks.find_keeper(error), shortage.growth
    if growth and growth.size >= _LEAST_GROWTH_SHARE * shortage.allocated:
        if keeper:  # only growth shows that keeping them is a mistake
            yield keeper
            keeper = None
        kept = f"{format_size(growth.size)} is kept from {growth.rises:,} runs"
        yield Remark(RemarkKind.GROWTH, f"memory grows steadily: {kept} of {{line}}", growth.place)
    for place, size in shortage.held[:_LINES_SHOWN]:
        if size >= _LEAST_SHARE * shortage.allocated:
            yield Remark(RemarkKind.HOLDER, f"{format_size(size)} is held by tensors made at {{line}}", place)
    if keeper:
        yield keeper


def _add(finding: Finding, remark: Remark) -> None:
    """Make the first suspect in the user's code the cause, and the rest remarks."""
    if remark.place and remark.place.user and not finding.cause:
        finding.cause, finding.cause_text = remark.place, remark.text.replace("{line}", "this line")
        return
    names = {finding.cause: "the line of the cause", finding.location: "the failing line"}
    remark.text = remark.text.replace("{line}", names.get(remark.place, "this line"))
    finding.remarks.append(remark)
