"""Each public name of `torch.cuda` and `torch.accelerator` is exercised here, or declined by the engine."""

import inspect
import types

import pytest
import torch
from torch import cuda, nn

from samedevice.pytorch.cuda.api.declined import DECLINED

pytestmark = pytest.mark.filterwarnings("ignore")

TAKE_NOTHING = """
    is_available is_initialized init device_count current_device get_device_name get_device_capability
    get_arch_list get_gencode_flags is_bf16_supported is_tf32_supported synchronize ipc_collect cudart
    current_stream default_stream is_current_stream_capturing get_sync_debug_mode Stream Event empty_cache
    memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_cached
    max_memory_cached memory_stats memory_stats_as_nested_dict memory_summary mem_get_info
    device_memory_used reset_peak_memory_stats reset_accumulated_memory_stats reset_max_memory_allocated
    reset_max_memory_cached host_memory_stats host_memory_stats_as_nested_dict
    reset_accumulated_host_memory_stats reset_peak_host_memory_stats get_allocator_backend
    get_per_process_memory_fraction caching_allocator_enable caching_allocator_disabled empty_host_cache
    get_memory_info seed seed_all initial_seed get_rng_state get_rng_state_all current_accelerator
    current_device_index current_device_idx
"""
TAKE_ZERO = """
    set_device device device_index set_device_index set_device_idx get_device_properties manual_seed
    manual_seed_all set_sync_debug_mode check_error ExternalStream get_stream_from_external
"""

# Name: arguments. The call must succeed.
CALLS = {
    **dict.fromkeys(TAKE_NOTHING.split(), lambda: ()),
    **dict.fromkeys(TAKE_ZERO.split(), lambda: (0,)),
    **dict.fromkeys(("stream", "StreamContext"), lambda: (cuda.Stream(),)),
    "set_stream": lambda: (cuda.default_stream(),),
    "device_of": lambda: (torch.ones(1, device="cuda"),),
    "can_device_access_peer": lambda: (0, 1),
    "set_rng_state": lambda: (cuda.get_rng_state(),),
    "set_rng_state_all": lambda: (cuda.get_rng_state_all(),),
    "set_per_process_memory_fraction": lambda: (1.0,),
    "caching_allocator_alloc": lambda: (8,),
    "caching_allocator_delete": lambda: (cuda.caching_allocator_alloc(8),),
    "make_graphed_callables": lambda: (nn.ReLU(), (torch.ones(1, device="cuda"),)),
}
DECLINED_NAMES = {path for paths in DECLINED.values() for path in paths.split()}


def public_names():
    for module in filter(None, (cuda, getattr(torch, "accelerator", None))):
        yield from (f"{module.__name__.removeprefix('torch.')}.{name}" for name in module.__all__)


@pytest.mark.parametrize("path", sorted(public_names()))
def test_public_name(path):
    module, name = path.split(".")
    value = getattr(getattr(torch, module), name)
    if name.endswith(("Tensor", "Storage")):
        assert value(2).is_cuda
    elif name in CALLS:
        value(*CALLS[name]())
    else:
        inert = not callable(value) or isinstance(value, types.ModuleType) or name == "cudaStatus"
        error = inspect.isclass(value) and issubclass(value, Exception)
        assert inert or error or path in DECLINED_NAMES, "neither covered nor declined"


def test_properties():
    properties = cuda.get_device_properties(1)
    assert (properties.major, properties.minor) == cuda.get_device_capability(1)
    assert properties.total_memory == cuda.mem_get_info(1)[1]
    assert torch.version.cuda
    assert torch.backends.cuda.is_built()


def test_streams_and_events():
    side, start, end = cuda.Stream(1), cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    with cuda.stream(side):
        assert (cuda.current_stream(), cuda.current_device()) == (side, 1)
        start.record()
        end.record()
    end.synchronize()
    assert cuda.current_stream(1) == cuda.default_stream(1) != side
    assert len({side, cuda.current_stream(), cuda.default_stream()}) == 2
    assert start.elapsed_time(end) >= 0


def test_backend_switches():
    cudnn = torch.backends.cudnn
    assert cudnn.is_available() and cudnn.enabled and cudnn.version() > 8000
    with cudnn.flags(enabled=True, benchmark=True, deterministic=True):
        assert cudnn.benchmark
        assert nn.Conv1d(1, 1, 1).cuda()(torch.ones(1, 1, 2, device="cuda")).is_cuda
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.cufft_plan_cache[0].max_size = 3
    assert torch.backends.cuda.cufft_plan_cache[0].max_size == 3
    assert torch.backends.cuda.preferred_linalg_library("cusolver") is not None


def test_choosing_an_attention_kernel():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    query = torch.ones(1, 1, 2, 8, device="cuda")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert nn.functional.scaled_dot_product_attention(*[query.half()] * 3).is_cuda
        with pytest.raises(RuntimeError, match="No available kernel"):
            nn.functional.scaled_dot_product_attention(query, query, query)


def test_profilers():
    with cuda.profiler.profile(), cuda.nvtx.range("step"):
        activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
        with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
            torch.ones(2, device="cuda").sin()
    assert "aten::sin" in profile.key_averages().table(sort_by="cuda_time_total")
    with torch.autograd.profiler.emit_nvtx():
        torch.ones(2, device="cuda").sin()
    with torch.autograd.profiler.profile(use_device="cuda") as legacy:
        torch.ones(2, device="cuda").cos()
    assert "aten::cos" in legacy.table()


def test_legacy_types():
    assert cuda.FloatTensor.is_cuda
    assert isinstance(torch.ones(1).type(cuda.HalfTensor), cuda.HalfTensor)
    torch.set_default_tensor_type(cuda.FloatTensor)
    try:
        assert torch.Tensor(2).is_cuda and torch.ones(2).is_cuda
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)


def test_communication_among_gpus():
    from torch.cuda import comm

    parts = comm.scatter(torch.arange(4.0), [0, 1])
    assert [part.device.index for part in parts] == [0, 1]
    assert comm.gather(parts, destination="cpu").tolist() == [0, 1, 2, 3]
    assert comm.reduce_add(parts, 1).tolist() == [2, 4]
    assert [copy.device.index for copy in comm.broadcast(parts[0], [0, 1])] == [0, 1]


def test_grad_scaler_skips_a_step_that_overflows():
    weight, scaler = torch.ones(1, device="cuda", requires_grad=True), cuda.amp.GradScaler(init_scale=8)
    optimizer = torch.optim.SGD([weight], lr=0.5)
    for factor in (1.0, float("inf")):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.item(), scaler.get_scale()) == (0.5, 4)
