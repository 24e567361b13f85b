"""Making the virtual GPUs, and the CPU beside them, part of a quick run."""

import torch

from samedevice.model import codec, shortening
from samedevice.model.cards import MAX_GPUS
from samedevice.model.findings import Finding
from samedevice.model.shortening import Peak, Shortening
from samedevice.pytorch import incidents
from samedevice.pytorch.diagnose import review
from samedevice.pytorch.engine import core as engine
from samedevice.pytorch.engine import ledger
from samedevice.pytorch.gpu import card
from samedevice.pytorch.quick import (
    checkpoints,
    collectives,
    core,
    kernels,
    loaders,
    operators,
    plans,
    progress,
    quantized,
    samples,
)
from samedevice.runtime import patches
from samedevice.runtime.journal import journal


class _Reviewer:
    """Running out of memory is no finding once a placeholder has decided a tensor's size."""

    def admits_failure(self, failure: object) -> bool:
        return not (core.sizes_guessed() and isinstance(vars(failure)["error"], torch.cuda.OutOfMemoryError))

    def admits_incident(self, incident: object) -> bool:
        return not (core.sizes_guessed() and isinstance(incident, incidents.Shortage))

    def amend(self, finding: Finding, failure: object) -> None:
        pass


def install() -> None:
    core.install(plans, torch._C._dynamo.eval_frame.set_eval_frame, operators.traits_by_name())
    engine.pass_backend_select()
    patches.record_native("the CPU's allocator and kernels", "large results are placeholders")
    torch.distributions.Distribution.set_default_validate_args(False)
    patches.record_native("the checks of distributions' arguments", "placeholders would fail them")
    for part in (checkpoints, collectives, kernels, loaders, progress, quantized, samples):
        part.install()
    review.appoint(_Reviewer())
    journal.before_report.add(_record)


def _record() -> None:
    peaks = {gpu: engine.most_allocated(gpu) for gpu in range(MAX_GPUS)}
    gpus = [Peak(gpu, peak, ledger.capacity(gpu), card().device_type) for gpu, peak in peaks.items() if peak]
    journal.record_section(shortening.SECTION, codec.encode(Shortening([], core.calls_skipped(), gpus)))
