"""The finding for a Triton kernel that reaches outside its tensor."""

from samedevice.model import ownership
from samedevice.model.codes import Code
from samedevice.model.findings import Finding, Remark, RemarkKind, note
from samedevice.model.places import innermost_user
from samedevice.pytorch import incidents
from samedevice.pytorch.diagnose import libraries


def out_of_bounds(access: incidents.StrayAccess) -> Finding:
    if access.parameter is None:
        where = "an address that is in no GPU tensor"
    else:
        where = f"element {access.element:,} of `{access.parameter}`, which has {access.elements:,}"
    stack = [*access.launched_at, *access.within_kernel]
    finding = Finding(
        Code.KERNEL_OUT_OF_BOUNDS,
        f"the kernel `{access.within_kernel[0].function}` {access.verb} {where}",
        stack,
        cause=innermost_user(stack),
        cause_text="this line launches the kernel",
        remarks=[note(f"in program {access.program}, {access.bad_lanes:,} of the addresses are outside")],
    )
    if innermost_user(access.within_kernel):
        finding.cause_text = "no mask keeps these addresses inside the tensor"
        if launch := innermost_user(access.launched_at):
            finding.remarks.append(note("the kernel was launched here", launch))
    else:
        line = access.within_kernel[-1]
        finding.library_cause = line if ownership.library_of(line.file) else None
        text = f"the access is in {libraries.release_of(line)}, which may not expect these arguments"
        finding.remarks.insert(0, Remark(RemarkKind.LIBRARY, text, line))
    return finding
