"""Errors from code that went around the virtual GPU to reach real CUDA. They are limits, not findings."""

import re

from samedevice.model.findings import Finding
from samedevice.model.report import Limit
from samedevice.runtime import failures, stacks
from samedevice.runtime.journal import journal

_REAL_CUDA = re.compile(
    r"Found no NVIDIA driver|driver version is insufficient|no CUDA-capable device"
    r"|cudaErrorInsufficientDriver"
    r"|NVIDIA driver on your system is too old|active drivers \(\[\]\)|DispatchStub: missing kernel"
    r"|lib(cuda|cudart|nvrtc|c10_cuda|torch_cuda|nvidia-ml)\.so\S*:? cannot (open|found)|without ATen_cuda"
    r"|not compiled with CUDA|[Nn]ot compiled with GPU support|CUDA_HOME environment variable is not set"
)


def as_limits(diagnose: failures.Diagnoser) -> failures.Diagnoser:
    def diagnose_unless_escaped(error: BaseException) -> Finding | None:
        text = str(error)
        if not _REAL_CUDA.search(text):
            return diagnose(error)
        stack = stacks.traceback_places(error)
        caller = f", which `{stack[-1].function}` in {stack[-1].file} calls directly" if stack else ""
        place = next((place for place in reversed(stack) if place.user), None)
        journal.record_limit(Limit(f"real CUDA{caller} ({text.strip().splitlines()[0][:120]})", place))
        return None

    return diagnose_unless_escaped
