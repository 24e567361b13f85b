"""What a rule for causes answers."""

from dataclasses import dataclass, field

from samedevice.model.codes import Code
from samedevice.model.findings import FormerDiagnosis, Remark
from samedevice.model.places import Place
from samedevice.runtime.stacks import Position


@dataclass
class Cause:
    code: Code
    place: Place | None
    text: str  # what happened there
    remarks: list[Remark] = field(default_factory=list)
    steps: list[Remark] = field(default_factory=list)  # what befell the stray, besides the calls that made it
    # Strays that one edit repairs, such as the layers of one list, have the same group.
    group: object = None
    text_without_place: str = "not known: no line of your own code was running when it was made"
    stack: list[Position] = field(default_factory=list)  # of the call at `place`, if that was recorded
    attribute: str = ""  # the one that is at fault, if one is
    owner: object = None  # the object that has it
    formerly: FormerDiagnosis | None = None

    def instead_of(self, shallower: "Cause") -> "Cause":
        """This cause, for a finding to which earlier releases gave that one."""
        self.formerly = shallower.formerly or FormerDiagnosis(shallower.code, shallower.place)
        return self


def unknown_cause(code: Code, text: str = "not known: it was made where samedevice cannot see") -> Cause:
    return Cause(code, None, text, text_without_place=text)
