"""How the torch releases that we support differ. The C++ core has its own few, under TORCH_RELEASE."""

from typing import NamedTuple

import torch

from samedevice.pytorch.toolchain import RELEASE

HAS_CUDA_LIBRARIES = bool(torch._C._has_cuda)

CudaError: type[Exception] = getattr(torch, "AcceleratorError", RuntimeError)
MissingDtypeError: type[Exception] = NotImplementedError if RELEASE >= (2, 8) else RuntimeError

GENERATED_CHECK_WORDING = (
    "got {other.name} is on {other.device}, different from other tensors on {first.device} "
    "(when checking argument in method {wrapper})"
    if RELEASE >= (2, 8)
    else "found at least two devices, {first.device} and {other.device}! "
    "(when checking argument for argument {other.name} in method {wrapper})"
)

# Before this, `torch.Generator("cuda")` did not ask the hooks.
GENERATORS_USE_HOOKS = RELEASE >= (2, 7)

CAPTURE_CHECKS_PINNING = RELEASE >= (2, 11)  # of the CPU's side of a copy

# From this, a graph in bfloat16 is left uncompiled on a card that only emulates that dtype.
COMPILER_SKIPS_EMULATED_BFLOAT16 = RELEASE >= (2, 5)

# Attention. Each of these is as the oracle finds it in that release, on a card of capability 9.0.
HAS_CUDNN_ATTENTION = RELEASE >= (2, 5)
ATTENTION_HAS_PRIORITIES = RELEASE >= (2, 6)
PREFERS_CUDNN_ATTENTION = RELEASE >= (2, 11)  # on the cards that have its best kernels
LARGEST_CUDNN_HEAD = 256 if RELEASE >= (2, 8) else 128
CUDNN_TRAINS_FEW_WIDE_HEADS = RELEASE >= (2, 14)
CUDNN_ATTENTION_TAKES_ONE_QUERY = not (2, 6) <= RELEASE < (2, 9)
CUDNN_DROPOUT_IS_COARSE = RELEASE >= (2, 12)
# One key head may serve every query head without `enable_gqa`, and the efficient kernel knows that option.
ATTENTION_SHARES_HEADS = RELEASE >= (2, 14)
CUDNN_ATTENTION_SHARES_HEADS = ATTENTION_SHARES_HEADS or RELEASE < (2, 8)
# Before this, a kernel was chosen for a batch too great or a tensor not aligned, and then failed.
ATTENTION_CHOICE_KNOWS_LIMITS = RELEASE >= (2, 13)
EFFICIENT_ATTENTION_SPLITS_BATCHES = RELEASE >= (2, 8)

# Deterministic mode. By family, the kernels that it forbade until the release given.
FORMERLY_NONDETERMINISTIC = {
    family: kernel
    for family, kernel, first_deterministic in (
        ("cumsum", "cumsum_cuda_kernel", (2, 6)),
        ("reflection_pad2d_backward", "reflection_pad2d_backward_cuda", (2, 7)),
        ("kthvalue", "kthvalue CUDA", (2, 10)),
    )
    if first_deterministic > RELEASE
}
INTEGER_HISTOGRAM_IS_DETERMINISTIC = RELEASE >= (2, 8)
CUBLAS_NEEDS_WORKSPACE_CONFIG = RELEASE < (2, 10)
FORBIDS_SCATTER_OF_INTEGER_SUMS = RELEASE >= (2, 11)
FORBIDS_CUDNN_GRID_SAMPLER = RELEASE >= (2, 13)

LERP_TAKES_CPU_SCALAR = SORTS_BOOLEANS = RELEASE >= (2, 6)
ADDCMUL_TAKES_CPU_SCALAR = RELEASE >= (2, 7)
ANGLE_TAKES_HALF_PRECISION = SAMPLED_ADDMM_TAKES_HALF_PRECISION = RELEASE >= (2, 14)
ROW_SCALING_GIVES_FLOAT32 = RELEASE >= (2, 14)
NORMAL_WAITS_TO_CHECK = RELEASE < (2, 14)  # that its deviations are not negative
CUDNN_CTC_TAKES_TENSORS = RELEASE >= (2, 5)  # as its lengths
CUDNN_RNN_DTYPES = (torch.half, torch.float, torch.double, *[torch.bfloat16] * (RELEASE >= (2, 11)))

# Composite operators that have had a kernel for integer exponents since 2.11.
LDEXP_KERNELS = ("ldexp.Tensor", "ldexp_", "ldexp.out") if RELEASE >= (2, 11) else ()

# Before this, pinning was an operator with a CUDA kernel rather than a matter for the hooks.
PINNING_USES_HOOKS = RELEASE >= (2, 5)

# From this, `autograd.Function.apply` is native, and so has no frame.
FUNCTION_APPLY_IS_NATIVE = RELEASE >= (2, 14)

# Before this, `elapsed_time` left most of its checks to the driver.
CHECKS_TIMED_EVENTS = RELEASE >= (2, 8)

# From this, the first `cudnn.version()` starts CUDA, to see that cuDNN supports the cards.
CUDNN_VERSION_STARTS_CUDA = RELEASE >= (2, 10)

# From this, one parser reads the allocator's settings for every accelerator, and has other wordings.
ALLOCATOR_SETTINGS_ARE_SHARED = RELEASE >= (2, 10)
# Of these, the first that is set is read.
ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", *["PYTORCH_ALLOC_CONF"] * ALLOCATOR_SETTINGS_ARE_SHARED)
# A later release may have options of which we have not heard.
ALLOCATOR_OPTIONS_ARE_KNOWN = NCCL_OPTIONS_ARE_KNOWN = RELEASE <= (2, 14)


def _not_yet(names_since: dict[tuple[int, int], str]) -> frozenset[str]:
    """The names that came after the installed release, from a table by the first release that has them."""
    return frozenset(
        name for first, names in names_since.items() if first > RELEASE for name in names.split()
    )


LACKED_ALLOCATOR_OPTIONS = _not_yet(
    {
        (2, 6): "max_non_split_rounding_mb pinned_use_background_threads",
        (2, 9): "graph_capture_record_stream_reuse",
        (2, 10): "per_process_memory_fraction pinned_reserve_segment_size_mb",
        (2, 11): "large_segment_size_mb",
        (2, 12): "pinned_free_catch_all throw_on_cudamalloc_oom",
        (2, 13): "pinned_max_round_threshold_mb pinned_max_cached_size_mb",
    }
)

# Of `ProcessGroupNCCL`, its options and their config.
LACKED_NCCL_ATTRIBUTES = _not_yet(
    {
        (2, 4): "split_share",
        (2, 8): "traffic_class collnet_enable cta_policy nvls_ctas",
        (2, 14): "comm_name max_p2p_peers",
    }
)
NCCL_SPLIT_COLOR = -2 if RELEASE >= (2, 6) else 0

# What the `nccl` backend refuses.
NCCL_REDUCES_FLOAT8 = RELEASE >= (2, 8)
NCCL_PREMULTIPLIES_BFLOAT16 = RELEASE >= (2, 9)
NCCL_MESSAGES_MUST_BE_DENSE = RELEASE >= (2, 9)
NCCL_GATHER_MUST_BE_CONTIGUOUS = RELEASE >= (2, 13)
# Before this, `all_to_all_single` without sizes shared out the elements, whatever the first dimension.
NCCL_SPLITS_ROWS_EQUALLY = RELEASE >= (2, 14)
# In a group of one rank, `reduce_scatter` is then a copy, whatever the dtype and the reduction.
NCCL_LONE_RANK_COPIES = RELEASE >= (2, 10)


# MPS. These are as the wheels for macOS have them.
MPS_LINEAR_CHECKS_DEVICES = RELEASE >= (2, 4)
MPS_HAS_OWN_VIEWS = RELEASE < (2, 9)
MPS_ASKS_FOR_USE_CASES = RELEASE >= (2, 6)
MPS_TRANSPOSES_VOLUMES = RELEASE >= (2, 8)
MPS_SAMPLES_IN_ANY_MODE = RELEASE >= (2, 11)
MPS_NORMALIZES_INTEGERS = RELEASE < (2, 14)
MPS_PRODUCTS_WITHOUT_INTEGERS = _not_yet({(2, 7): "mm bmm", (2, 9): "addmm"})
# By family, the missing operators that run on the CPU even without `PYTORCH_ENABLE_MPS_FALLBACK`.
MPS_ALWAYS_FALLS_BACK = {"embedding_renorm"} | _not_yet(
    {
        (2, 5): "bitwise_left_shift bitwise_right_shift",
        (2, 6): "im2col",
        (2, 8): "col2im upsample_nearest3d",
        (2, 14): "linalg_svd",
    }
)
# By family, common operators whose kernels are written by hand, and so have another error for a CPU tensor.
MPS_KERNELS_IN_METAL = frozenset(
    family
    for family, first in (
        ("native_layer_norm", (2, 8)),
        ("cat", (2, 10)),
        ("gather", (2, 13)),
        ("index_select", (2, 14)),
    )
    if first <= RELEASE
)


class Wheel(NamedTuple):
    """What a CUDA wheel was built with."""

    cuda: str
    cudnn: tuple[int, int, int]
    nccl: tuple[int, int, int]
    cusparselt: int
    architectures: str


_FROM_MAXWELL = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"
_FROM_VOLTA = "sm_70 sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
_FROM_TURING = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
_WHEELS_SINCE = {
    (2, 3): Wheel("12.1", (8, 9, 2), (2, 20, 5), 502, _FROM_MAXWELL),
    (2, 4): Wheel("12.1", (9, 1, 0), (2, 20, 5), 502, _FROM_MAXWELL),
    (2, 5): Wheel("12.4", (9, 1, 0), (2, 21, 5), 602, _FROM_MAXWELL),
    (2, 7): Wheel("12.6", (9, 5, 1), (2, 26, 2), 603, _FROM_MAXWELL),
    (2, 8): Wheel("12.8", (9, 10, 2), (2, 27, 3), 701, _FROM_VOLTA),
    (2, 9): Wheel("12.8", (9, 10, 2), (2, 27, 5), 701, _FROM_VOLTA),
    (2, 11): Wheel("13.0", (9, 19, 0), (2, 28, 9), 800, _FROM_TURING),
    (2, 12): Wheel("13.0", (9, 20, 0), (2, 29, 7), 801, _FROM_TURING),
    (2, 14): Wheel("13.0", (9, 24, 0), (2, 30, 7), 801, _FROM_TURING),
}
# The release's wheel on PyPI, whose versions a CPU build claims.
DEFAULT_WHEEL = _WHEELS_SINCE[max((first for first in _WHEELS_SINCE if first <= RELEASE), default=(2, 3))]

# Names that we patch, and that only some supported releases have. A test fails on any other that is missing.
# By the first release that has them:
_NAMES_SINCE = {
    (2, 4): "cuda._cached_device_count cuda.tunable",
    (2, 5): """
        _C._is_flash_attention_available _C._can_use_cudnn_attention _C._distributed_c10d._SymmetricMemory
        cuda.MemPool cuda.MemPoolContext cuda.use_mem_pool cuda.gds backends.cusparselt""",
    (2, 6): """
        _C._cuda_getMemoryFraction _C._cuda_cudaCachingAllocator_enable _C._accelerator_synchronizeDevice
        accelerator cuda.device_memory_used distributed._symmetric_memory.empty
        cuda.tunable.tune_gemm_in_file cuda.tunable.mgpu_tune_gemm_in_file""",
    (2, 7): """
        _C._cuda_hostMemoryStats _C._cuda_resetPeakHostMemoryStats _C._cuda_resetAccumulatedHostMemoryStats
        _C._cuda_getStreamFromExternal cuda.gds.GdsFile cuda.gds.gds_register_buffer
        cuda.gds.gds_deregister_buffer""",
    (2, 8): "cuda._compile_kernel",
    (2, 9): """
        _C._accelerator_isAllocatorInitialized _C._accelerator_getDeviceStats _C._accelerator_emptyCache
        _C._accelerator_resetPeakStats _C._accelerator_resetAccumulatedStats""",
    (2, 10): """
        _C._accelerator_getMemoryInfo _C._accelerator_setAllocatorSettings cuda.GreenContext
        distributed.shrink_group distributed.distributed_c10d.shrink_group""",
    (2, 11): "_C._host_emptyCache",
    (2, 12): "_C._cuda_cudaCachingAllocator_is_enabled _C._accelerator_emptyHostCache accelerator.Graph",
    (2, 13): "cuda.current_solver_handle",
    (2, 14): "cuda.export_dot cuda.export_graph_data",
}
# By the first release that no longer has them:
_NAMES_BEFORE = {
    (2, 8): "cuda.MemPoolContext",
    (2, 10): "_C._cuda_cudaCachingAllocator_set_allocator_settings",
}

_LACKED = frozenset(
    f"torch.{name}"
    for names in (
        *(names for first, names in _NAMES_SINCE.items() if first > RELEASE),
        *(names for first_without, names in _NAMES_BEFORE.items() if first_without <= RELEASE),
    )
    for name in names.split()
)


def lacks(name: str) -> bool:
    """Whether the installed torch is known not to have a name, such as `torch.cuda.MemPool`."""
    return name in _LACKED
