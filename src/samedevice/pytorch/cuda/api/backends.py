"""`torch.backends`, NVTX and the profiler: the libraries that come with CUDA."""

import itertools
import threading
from typing import Any

import torch

from samedevice.pytorch import releases
from samedevice.pytorch.cuda.api.natives import nothing, supply, switch
from samedevice.pytorch.engine.stand_ins import attention
from samedevice.runtime.import_hooks import after_import

_CUDA_VERSION = "12.8"  # what a CPU build claims
_CUDNN_VERSION = 91002


class _Ranges(threading.local):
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


def _operands(params: Any) -> tuple[Any, Any, Any, Any]:
    return params.query, params.key, params.value, params.attn_mask


def _grouped(params: Any) -> bool:
    return getattr(params, "enable_gqa", False)


def _claim_cudnn() -> None:
    cudnn = torch.backends.cudnn.m
    torch._C._has_cudnn = True
    cudnn._init = lambda: True
    vars(cudnn)["__cudnn_version"] = _CUDNN_VERSION
    switch("_cuda_get_cudnn_benchmark_limit", "_cuda_set_cudnn_benchmark_limit", 10)
    # RNN modules would pack their weights in cuDNN's layout.
    torch._use_cudnn_rnn_flatten_weight = lambda: False


def _keep_profilers_on_the_cpu() -> None:
    """There are no kernels to time, and CUPTI would call the driver."""
    profiler, activity = torch.autograd.profiler, torch.profiler.ProfilerActivity
    prepare, enable = profiler._prepare_profiler, profiler._enable_profiler

    def on_cpu(start: Any) -> Any:
        return lambda config, activities, *args, **kwargs: start(config, {activity.CPU}, *args, **kwargs)

    profiler.emit_nvtx.__enter__, profiler.emit_nvtx.__exit__ = lambda self: self, nothing
    profiler._prepare_profiler, profiler._enable_profiler = on_cpu(prepare), on_cpu(enable)

    profiler._supported_activities = torch.autograd._supported_activities = lambda: {
        activity.CPU,
        activity.CUDA,
    }


def _materialize_causal_masks(module: Any) -> None:
    """Otherwise `causal_lower_right` would call the fused kernels by their private names."""
    module.can_use_flash_attention = module.can_use_efficient_attention = lambda *_: False


def install() -> None:
    after_import("torch.nn.attention.bias", _materialize_causal_masks)
    if not releases.HAS_CUDA_LIBRARIES:
        torch._C._has_cuda = True
        torch.version.cuda = _CUDA_VERSION
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    supply(_cuda_getCompiledVersion=lambda: major * 1000 + minor * 10)
    _claim_cudnn()
    _keep_profilers_on_the_cpu()
    torch.cuda.nvtx._nvtx = _Ranges()
    supply(
        _is_flash_attention_available=lambda: True,
        _can_use_mem_efficient_attention=lambda params, _debug: attention.can_use_efficient(
            *_operands(params)
        ),
        _can_use_cudnn_attention=lambda params, _debug: attention.can_use_cudnn(
            *_operands(params), _grouped(params)
        ),
        _can_use_flash_attention=lambda params, _debug: attention.can_use_flash(
            *_operands(params), params.is_causal, _grouped(params)
        ),
    )
