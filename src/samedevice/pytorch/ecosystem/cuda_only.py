"""Errors that come of a library which needs real CUDA, and for which we have no stand-in. They are limits."""

import re
import sys

from samedevice.errors import CannotSimulate
from samedevice.model import ownership
from samedevice.model.places import Place, innermost_user
from samedevice.model.report import Limit
from samedevice.runtime import failures, stacks
from samedevice.runtime.journal import journal

_QUOTED_CHARACTERS = 120

# Compiled CUDA extensions are mostly named for what they are, as `selective_scan_cuda` and `_cuda_ext` are.
_NAMED_FOR_CUDA = re.compile(r"(?:^|[._])(?:cuda|cudnn|cublas|cutlass|nccl|nvrtc)(?:$|[._])", re.IGNORECASE)
# Packages that do not install or do not load without CUDA, and whose names do not say so.
_ATTENTION = "use flash-attn 2 or `scaled_dot_product_attention`"
_WAYS_ROUND = {
    **dict.fromkeys(("flash_attn_interface", "flash_attn_3", "flashinfer", "sageattention"), _ATTENTION),
    **dict.fromkeys(
        ("apex", "amp_C"), "use `torch.amp`, `nn.LayerNorm` and torch's optimizers with `fused=True`"
    ),
    **dict.fromkeys(("cupy", "cupyx"), "use NumPy or torch"),
    "deepspeed": 'choose options that compile nothing, such as `"torch_adam": true`',
    "transformer_engine": "use torch's own layers",
}
_OTHER_PACKAGES = (
    *("causal_conv1d", "cudf", "cugraph", "cuml", "deep_gemm", "dropout_layer_norm", "fused_dense_lib"),
    *("grouped_gemm", "mamba_ssm", "nvdiffrast", "pycuda", "rotary_emb", "tensorrt", "tinycudann"),
)


def way_round(package: str) -> str:
    usual = "turn it off, or guard its import so that the program falls back to plain PyTorch"
    return f"for this run, {_WAYS_ROUND.get(package, usual)}"


def record_if_real_cuda_is_missing(error: BaseException) -> bool:
    """Record the limit if the error says that real CUDA is missing, and return whether it does."""
    from samedevice.pytorch import messages  # its table takes milliseconds to build

    message = failures.message_of(error)
    if not messages.needs_real_cuda(f"{type(error).__name__}: {message}"):
        return False
    stack = stacks.traceback_places(error)
    quoted = message.strip().partition("\n")[0][:_QUOTED_CHARACTERS]
    package = _package_behind(error, stack)
    caller = f", which {package} needs" if package else ""
    journal.record_limit(Limit(f"real CUDA{caller} ({quoted}); {way_round(package)}", innermost_user(stack)))
    return True


def record_if_unexplained(error: BaseException) -> None:
    """For an error that has ended something, and that no framework has made a finding of."""
    links = list(failures.chain(error))
    if any(isinstance(link, CannotSimulate) for link in links):
        return
    # torch's diagnosis has looked at it already, and TensorFlow's errors are its own affair.
    has_framework = "torch" in sys.modules or "tensorflow" in sys.modules
    for link in links:
        if _record_if_missing(link) or (not has_framework and record_if_real_cuda_is_missing(link)):
            return


def _record_if_missing(error: BaseException) -> bool:
    """A machine without CUDA cannot be expected to have a package that needs it."""
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return False
    package = error.name.partition(".")[0]
    is_known = error.name in (*_WAYS_ROUND, *_OTHER_PACKAGES) and package != "deepspeed"  # that one installs
    if not is_known and (package == "torch" or not _NAMED_FOR_CUDA.search(error.name)):
        return False
    needed = f"{error.name}, which is not installed and needs real CUDA; {way_round(package)}"
    journal.record_limit(Limit(needed, innermost_user(stacks.traceback_places(error))))
    return True


def _package_behind(error: BaseException, stack: list[Place]) -> str:
    """The installed package that raised the error or failed to load, or else the empty string."""
    files = [*(place.file for place in stack), str(getattr(error, "path", None) or "")]
    package = next(filter(None, map(ownership.library_of, reversed(files))), None)
    return (package or (error.name if isinstance(error, ImportError) else None) or "").partition(".")[0]
