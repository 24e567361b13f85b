"""`torch.backends`, NVTX and the profiler: the libraries that come with CUDA."""

import enum
import functools
import itertools
import threading
import types
from typing import Any

import torch

from samedevice.pytorch import releases
from samedevice.pytorch.engine import core
from samedevice.pytorch.engine.natives import nothing, supply, switch
from samedevice.pytorch.engine.stand_ins import recurrent
from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import


class _Nvtx(threading.local):
    """NVTX, with nobody listening."""

    depth = 0
    markA = rangeEnd = deviceRangeStart = deviceRangeEnd = staticmethod(nothing)
    _serial = itertools.count(1)

    def rangePushA(self, _message: str) -> int:
        self.depth += 1
        return self.depth - 1

    def rangePop(self) -> int:
        self.depth = max(self.depth - 1, 0)
        return self.depth

    def rangeStartA(self, _message: str) -> int:
        return next(self._serial)


def _claim_cuda() -> None:
    reason = "programs ask whether torch was built with CUDA, and with which"
    if not releases.HAS_CUDA_LIBRARIES:
        patches.replace(torch._C, "_has_cuda", True, reason)
        patches.replace(torch.version, "cuda", releases.DEFAULT_WHEEL.cuda, reason)
        patches.replace(torch.cuda, "has_magma", True, reason)
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    version = major * 1000 + minor * 10
    supply(reason, _cuda_getCompiledVersion=lambda: version)
    core.set_runtime_version(version)


def _cudnn_version() -> int:
    """As cuDNN numbers itself. A CUDA build can tell without loading the library."""
    natives = getattr(torch._C, "_cudnn", None)
    major, minor, patch = natives.getCompileVersion() if natives else releases.DEFAULT_WHEEL.cudnn
    return major * (10_000 if major >= 9 else 1000) + minor * 100 + patch


@functools.cache
def _check_cudnn() -> bool:
    """What is left of torch's check, at the first use of cuDNN, that it suits the machine."""
    if releases.CUDNN_VERSION_STARTS_CUDA and torch.cuda.is_available():
        torch.cuda.init()
    return True


def _claim_cudnn() -> None:
    cudnn, reason = torch.backends.cudnn.m, "programs ask whether there is a cuDNN, and which"
    patches.replace(torch._C, "_has_cudnn", True, reason)
    patches.replace(cudnn, "_init", _check_cudnn, reason)
    patches.replace(cudnn, "__cudnn_version", _cudnn_version(), reason)
    switch("_cuda_get_cudnn_benchmark_limit", "_cuda_set_cudnn_benchmark_limit", 10)
    limit = torch.backends.ContextProp(
        torch._C._cuda_get_cudnn_benchmark_limit, torch._C._cuda_set_cudnn_benchmark_limit
    )
    patches.replace(type(torch.backends.cudnn), "benchmark_limit", limit, "it took its natives on import")
    if not releases.HAS_CUDA_LIBRARIES:
        after_import("torch.backends.cudnn.rnn", _name_rnn_modes)
    reason = "only the real cuDNN can say how it packs a recurrent layer's weights"
    patches.replace(torch, "_use_cudnn_rnn_flatten_weight", lambda: True, reason)
    patches.replace(torch, "_cudnn_rnn_flatten_weight", recurrent.pack_weights, reason)


def _name_rnn_modes(module: Any) -> None:
    modes = enum.IntEnum("modes", "rnn_relu rnn_tanh lstm gru", start=0)
    rnn = getattr(module, "m", module)  # newer releases wrap the module
    patches.replace(rnn, "_cudnn", types.SimpleNamespace(RNNMode=modes), "`get_cudnn_mode` reads these")


def _claim_cusparselt() -> None:
    reason = "programs ask whether there is a cuSPARSELt, and which"
    if not releases.HAS_CUDA_LIBRARIES and patches.is_present(torch.backends, "cusparselt", reason):
        patches.replace(torch._C, "_has_cusparselt", True, reason)
        patches.replace(
            torch.backends.cusparselt, "version", lambda: releases.DEFAULT_WHEEL.cusparselt, reason
        )


def _keep_profilers_on_the_cpu() -> None:
    profiler, activity = torch.autograd.profiler, torch.profiler.ProfilerActivity
    reason = "there are no kernels to time, and CUPTI and NVTX would call the driver"

    def on_cpu(start: Any) -> Any:
        return lambda config, activities, *args, **kwargs: start(config, {activity.CPU}, *args, **kwargs)

    for name in ("_prepare_profiler", "_enable_profiler"):
        patches.replace(profiler, name, on_cpu(getattr(profiler, name)), reason)
    patches.replace(profiler.emit_nvtx, "__enter__", lambda self: self, reason)
    patches.replace(profiler.emit_nvtx, "__exit__", nothing, reason)
    patches.replace(torch.cuda.nvtx, "_nvtx", _Nvtx(), reason)
    for module in (profiler, torch.autograd):
        patches.replace(
            module,
            "_supported_activities",
            lambda: {activity.CPU, activity.CUDA},
            "torch warns when a program asks to profile a GPU that is not supported",
        )


def install() -> None:
    _claim_cuda()
    _claim_cudnn()
    _claim_cusparselt()
    _keep_profilers_on_the_cpu()
