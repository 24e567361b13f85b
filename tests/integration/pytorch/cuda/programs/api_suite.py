"""Each public name of `torch.cuda` and `torch.accelerator` is exercised here, or declined by the engine."""

import ctypes
import importlib
import importlib.metadata
import inspect
import pkgutil
import re
import time
import types
import warnings

import pytest
import torch
import torch.cuda.nccl
from torch import cuda, nn

from samedevice.pytorch.cuda.api import unfinished
from samedevice.pytorch.cuda.api.declined import DECLINED

FIRST_GPU = torch.device("cuda", 0)


def public_names():
    for module in filter(None, (cuda, getattr(torch, "accelerator", None))):
        yield from (f"{module.__name__.removeprefix('torch.')}.{name}" for name in module.__all__)


def returning(expected, names, *arguments):
    """Entries of CHECKS for functions that return `expected` when given `arguments`."""
    return dict.fromkeys(names.split(), lambda function: function(*arguments) == expected)


def satisfying(condition, names, *arguments):
    """Entries of CHECKS for functions whose result meets `condition`."""
    return dict.fromkeys(names.split(), lambda function: condition(function(*arguments)))


def a_mebibyte():
    return torch.empty(2**20, dtype=torch.uint8, device="cuda")


def counts_memory(function):
    _held = a_mebibyte()
    return 2**20 <= function() <= cuda.get_device_properties(0).total_memory


def resets_the_peak(function):
    a_mebibyte()
    function()
    return cuda.max_memory_allocated() == cuda.memory_allocated()


def resets_the_totals(function):
    a_mebibyte()
    function()
    return cuda.memory_stats()["allocated_bytes.all.freed"] == 0


def empties_the_cache(function):
    torch.empty(2**25, dtype=torch.uint8, device="cuda")
    before = cuda.memory_reserved()
    function()
    return cuda.memory_reserved() <= before - 2**25


def selects_a_gpu(function):
    with cuda.device(0):
        function(1)
        return cuda.current_device() == 1


def selects_for_a_block(context, is_selected):
    with context:
        inside = is_selected()
    return inside and not is_selected()


def selects_a_gpu_for_a_block(context):
    return selects_for_a_block(context, lambda: cuda.current_device() == 1)


def selects_a_stream(function):
    side = cuda.Stream()
    with cuda.stream(cuda.default_stream()):
        function(side)
        return cuda.current_stream() == side


def selects_a_stream_for_a_block(function):
    side = cuda.Stream()
    return selects_for_a_block(function(side), lambda: cuda.current_stream() == side)


def seeds(function):
    function(7)
    return cuda.initial_seed() == 7


def seeds_at_random(function):
    cuda.manual_seed(7)
    function()
    return cuda.initial_seed() != 7


def restores_the_random_state(function, state):
    first = torch.rand(4, device="cuda")
    function(state)
    return torch.equal(torch.rand(4, device="cuda"), first)


def allocates_and_frees(_function):
    before = cuda.memory_allocated()
    address = cuda.caching_allocator_alloc(512)
    held = cuda.memory_allocated() - before
    cuda.caching_allocator_delete(address)
    return (held, cuda.memory_allocated()) == (512, before)


def describes_the_card(function):
    """`torch.cuda` gives the compute capability, and `torch.accelerator` the dtypes."""
    answer = function()
    return torch.bfloat16 in answer["supported_dtypes"] if isinstance(answer, dict) else answer == (9, 0)


def graphs_a_module(function):
    ones = torch.ones(1, device="cuda", requires_grad=True)
    with warnings.catch_warnings():  # torch warms up on another stream, and then warns of that
        warnings.filterwarnings("ignore", "The AccumulateGrad node")
        return function(nn.ReLU(), (ones,))(-ones).tolist() == [0]


# For each name, a function that is given the name's value, uses it, and says whether it behaved.
CHECKS = {
    **returning(True, "is_available is_bf16_supported is_tf32_supported"),
    **returning(False, "is_current_stream_capturing"),
    **returning(0, "current_device current_device_index current_device_idx get_sync_debug_mode"),
    **returning(2, "device_count"),
    **returning("samedevice virtual GPU", "get_device_name"),
    **returning("native", "get_allocator_backend"),
    **returning(1.0, "get_per_process_memory_fraction"),
    **returning(torch.device("cuda"), "current_accelerator"),
    **returning(True, "can_device_access_peer", 0, 1),
    **returning(None, "init synchronize ipc_collect caching_allocator_enable empty_host_cache"),
    **returning(None, "reset_accumulated_host_memory_stats reset_peak_host_memory_stats"),
    **returning(None, "set_sync_debug_mode check_error", 0),
    **returning(None, "set_per_process_memory_fraction", 1.0),
    **satisfying(lambda names: {"sm_80", "sm_90"} <= set(names), "get_arch_list"),
    **satisfying(lambda flags: "code=sm_90" in flags, "get_gencode_flags"),
    **satisfying(lambda runtime: runtime.cudaProfilerStart() == 0, "cudart"),
    **satisfying(lambda event: event.query(), "Event"),
    **satisfying(lambda stream: stream.device == FIRST_GPU, "current_stream default_stream Stream"),
    **satisfying(lambda stream: stream.cuda_stream == 0, "ExternalStream get_stream_from_external", 0),
    **satisfying(lambda properties: properties.total_memory == 80 * 2**30, "get_device_properties", 0),
    **satisfying(lambda sizes: 0 < sizes[0] <= sizes[1] == 80 * 2**30, "mem_get_info get_memory_info"),
    **satisfying(lambda stats: "allocated_bytes.all.peak" in stats, "memory_stats"),
    **satisfying(lambda stats: "peak" in stats["allocated_bytes"]["all"], "memory_stats_as_nested_dict"),
    **satisfying(lambda stats: "active_bytes.peak" in stats, "host_memory_stats"),
    **satisfying(lambda stats: "peak" in stats["active_bytes"], "host_memory_stats_as_nested_dict"),
    **satisfying(lambda text: "Allocated memory" in text, "memory_summary"),
    **satisfying(lambda context: hasattr(context, "__enter__"), "caching_allocator_disabled"),
    **satisfying(lambda state: state.shape == (16,), "get_rng_state"),
    **satisfying(lambda states: [state.shape for state in states] == [(16,)] * 2, "get_rng_state_all"),
    **satisfying(selects_a_gpu_for_a_block, "device device_index", 1),
    **dict.fromkeys(("memory_allocated", "memory_reserved", "memory_cached"), counts_memory),
    **dict.fromkeys(("max_memory_allocated", "max_memory_reserved", "max_memory_cached"), counts_memory),
    **dict.fromkeys(("reset_max_memory_allocated", "reset_max_memory_cached"), resets_the_peak),
    **dict.fromkeys(("set_device", "set_device_index", "set_device_idx"), selects_a_gpu),
    **dict.fromkeys(("stream", "StreamContext"), selects_a_stream_for_a_block),
    **dict.fromkeys(("manual_seed", "manual_seed_all"), seeds),
    **dict.fromkeys(("seed", "seed_all"), seeds_at_random),
    **dict.fromkeys(("caching_allocator_alloc", "caching_allocator_delete"), allocates_and_frees),
    "get_device_capability": describes_the_card,
    "is_initialized": lambda function: function(),
    "initial_seed": lambda function: function() == cuda.default_generators[0].initial_seed(),
    "device_memory_used": counts_memory,
    "reset_peak_memory_stats": resets_the_peak,
    "reset_accumulated_memory_stats": resets_the_totals,
    "empty_cache": empties_the_cache,
    "set_stream": selects_a_stream,
    "device_of": lambda function: selects_a_gpu_for_a_block(function(torch.ones(1, device="cuda:1"))),
    "set_rng_state": lambda function: restores_the_random_state(function, cuda.get_rng_state()),
    "set_rng_state_all": lambda function: restores_the_random_state(function, cuda.get_rng_state_all()),
    "make_graphed_callables": graphs_a_module,
    "graph_pool_handle": lambda function: function() != function(),
}

# These are called by call_declined_names.py. Here, the plugin would skip a test that called one.
DECLINED_NAMES = {path for paths in DECLINED.values() for path in paths.split()}
# graphs_suite.py uses the first two. The rest need NVML's bindings, and the tests of NVML use them.
USED_ELSEWHERE = (
    "CUDAGraph graph clock_rate list_gpu_processes memory_usage power_draw temperature utilization"
)


@pytest.mark.parametrize("path", sorted(public_names()))
def test_public_name(path):
    cuda.init()
    module, name = path.split(".")
    value = getattr(getattr(torch, module), name)
    if name.endswith(("Tensor", "Storage")):
        assert value(2).is_cuda
    elif name in CHECKS:
        assert CHECKS[name](value)
    else:
        inert = not callable(value) or isinstance(value, types.ModuleType) or name == "cudaStatus"
        error = inspect.isclass(value) and issubclass(value, Exception)
        assert inert or error or path in DECLINED_NAMES or name in USED_ELSEWHERE.split(), (
            "neither covered nor declined"
        )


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


EVENT_CLASSES = [cuda.Event, *([torch.Event] if hasattr(torch, "accelerator") else [])]


@pytest.fixture
def slow_gpu(monkeypatch):
    """A GPU that does not catch up by itself, however slowly the test runs."""
    monkeypatch.setattr(unfinished, "_SECONDS_TO_CATCH_UP", 1000)
    cuda.synchronize()
    yield
    cuda.synchronize()


def work(device="cuda"):
    return torch.ones(2, device=device).sum()


def timed(kind, function):
    start, end = kind(enable_timing=True), kind(enable_timing=True)
    start.record()
    function()
    end.record()
    return start, end


def work_on_another_stream():
    with cuda.stream(cuda.Stream()):
        work()


def wait_through_another_stream(_start, end):
    side = cuda.Stream()
    end.wait(side)
    side.synchronize()


WAITS = {
    "device": lambda start, end: cuda.synchronize(),
    "stream": lambda start, end: cuda.current_stream().synchronize(),
    "event": lambda start, end: end.synchronize(),
    "query": lambda start, end: end.query(),
    "item": lambda start, end: work().item(),
    "copy": lambda start, end: work().cpu(),
    "following stream": wait_through_another_stream,
}
NO_WAITS = {
    "nothing": lambda start, end: None,
    "earlier event": lambda start, end: start.synchronize(),
    "other stream": lambda start, end: cuda.Stream().synchronize(),
    "other GPU": lambda start, end: cuda.synchronize(1),
}
NO_WORK_LEFT = {
    "none": lambda: torch.ones(2).sum(),
    "awaited": lambda: work().item(),
    "other stream": work_on_another_stream,
}


@pytest.mark.parametrize("kind", EVENT_CLASSES, ids=lambda kind: kind.__module__)
@pytest.mark.parametrize("wait", WAITS)
def test_time_can_be_read_after_a_wait(slow_gpu, kind, wait):
    start, end = timed(kind, work)
    WAITS[wait](start, end)
    assert start.elapsed_time(end) > 0


@pytest.mark.parametrize("kind", EVENT_CLASSES, ids=lambda kind: kind.__module__)
@pytest.mark.parametrize("wait", NO_WAITS)
def test_time_cannot_be_read_before_a_wait(slow_gpu, kind, wait):
    start, end = timed(kind, work)
    NO_WAITS[wait](start, end)
    with pytest.raises(RuntimeError, match=r"must be completed|device not ready"):
        start.elapsed_time(end)


@pytest.mark.parametrize("case", NO_WORK_LEFT)
def test_time_can_be_read_if_the_stream_has_no_work(slow_gpu, case):
    start, end = timed(cuda.Event, NO_WORK_LEFT[case])
    assert start.elapsed_time(end) > 0


def test_work_on_another_gpu_holds_no_event_back(slow_gpu):
    weight = work("cuda:1")
    start, end = timed(cuda.Event, weight.neg)
    assert start.elapsed_time(end) > 0


def test_a_gpu_catches_up():
    start, end = timed(cuda.Event, work)
    time.sleep(0.01)
    assert start.elapsed_time(end) > 0


def test_wrong_events_and_streams():
    start, end = timed(cuda.Event, cuda.synchronize)
    with pytest.raises(RuntimeError, match=r"expected other to be a torch\.cuda\.Event"):
        start.elapsed_time(None)
    with pytest.raises(RuntimeError, match="expected stream to be"):
        end.record("cuda")
    with pytest.raises(RuntimeError, match="invalid resource handle"):
        start.elapsed_time(cuda.Stream(1).record_event(cuda.Event(enable_timing=True)))
    with pytest.raises(RuntimeError, match=r"2 is out of index range \[0, 2\)"):
        cuda.current_stream(2)


@pytest.mark.parametrize(
    "settings",
    [
        "expandable_segments: False, max_split_size_mb:128,",
        "garbage_collection_threshold:0.6,backend:native",
        "roundup_power2_divisions:[256:1,512:2,>:4]",
        "max_split_size_mb:512MB",
    ],
)
def test_allocator_settings_that_are_taken(settings):
    cuda.memory._set_allocator_settings(settings)
    cuda.memory._set_allocator_settings("")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("expandable_segments:true", "'True' or 'False' at index 2|single True/False"),
        ("expandable_segments=True", "Unrecognized .*expandable_segments=True"),
        ("max_split_size_mb:16", "too small, must be >=? 20"),
        ("max_split_size_mb:", "out of bounds|expecting max_split_size_mb value"),
        ("garbage_collection_threshold:1", "garbage_collect_threshold (is invalid|too big)"),
        ("roundup_power2_divisions:[3:1]", "intervals have to be power of 2"),
        ("pinned_num_register_threads:256", "less than or equal to 128"),
        ("backend:other", "Unknown allocator backend"),
    ],
)
def test_allocator_settings_that_are_refused(settings, complaint):
    with pytest.raises((ValueError, RuntimeError), match=complaint):
        cuda.memory._set_allocator_settings(settings)


def test_the_allocator_knows_only_the_gpus_that_are_there():
    cuda.init()
    assert cuda.mem_get_info(1)[1] == 80 * 2**30
    for call in (cuda.reset_peak_memory_stats, lambda gpu: cuda.set_per_process_memory_fraction(0.5, gpu)):
        with pytest.raises(RuntimeError, match="did you call init"):
            call(2)


def test_versions_are_those_of_the_cuda_wheel():
    """A CUDA wheel requires its libraries at exact versions. A CPU wheel does not."""
    pinned = re.findall(r"nvidia-(\w+)-cu\d+ ?\(?==([\d.]+)", " ".join(importlib.metadata.requires("torch")))
    versions = {name: tuple(map(int, version.split(".")[:3])) for name, version in pinned}
    if not versions and torch.__version__.startswith("2.13."):
        versions = {"cudnn": (9, 20, 0), "nccl": (2, 29, 7)}
        assert (torch.version.cuda, torch.backends.cusparselt.version()) == ("13.0", 801)
    if versions:
        major, minor, patch = versions["cudnn"]
        assert torch.backends.cudnn.version() == major * (10_000 if major > 8 else 1000) + minor * 100 + patch
        assert cuda.nccl.version() == versions["nccl"]


def test_nccl_among_the_gpus_of_one_process():
    tensors = [torch.full([2], 1.0 + 2 * gpu, device=gpu) for gpu in range(2)]
    cuda.nccl.all_reduce(tensors)
    assert [tensor.tolist() for tensor in tensors] == [[4, 4], [4, 4]]
    with pytest.raises(RuntimeError, match="inputs must be on unique devices"):
        cuda.nccl.all_reduce([tensors[0], tensors[0]])
    with pytest.raises(RuntimeError, match="must be of the same Tensor dtype"):
        cuda.nccl.all_reduce([tensors[0], tensors[1].double()])


def test_streams_come_from_a_pool():
    streams = [cuda.Stream() for _ in range(33)]
    assert len(set(streams)) == 32
    assert cuda.Stream(priority=-1) not in streams


def test_a_stream_made_by_the_runtime():
    handle, runtime = ctypes.c_void_p(), cuda.cudart()
    cuda.check_error(runtime.cudaStreamCreate(ctypes.addressof(handle)))
    with cuda.stream(cuda.ExternalStream(handle.value)):
        assert cuda.current_stream().cuda_stream == handle.value != cuda.default_stream().cuda_stream
    assert runtime.cudaStreamDestroy(handle.value) == runtime.cudaError.success


def test_tunable_settings_are_remembered(monkeypatch):
    if tunable := getattr(cuda, "tunable", None):
        assert (tunable.is_enabled(), tunable.tuning_is_enabled(), tunable.get_results()) == (False, True, ())
        tunable.set_max_tuning_duration(5)
        tunable.set_filename("tuned.csv", insert_device_ordinal=True)
        assert (tunable.get_max_tuning_duration(), tunable.get_filename()) == (5, "tuned0.csv")
        monkeypatch.setenv("PYTORCH_TUNABLEOP_ENABLED", "1")
        assert tunable.is_enabled()
        assert torch.ones(1, 1, device="cuda").mm(torch.ones(1, 1, device="cuda")).item() == 1


def test_importing_and_probing_are_no_limit():
    """The plugin would skip this test if they were."""
    for found in pkgutil.iter_modules(cuda.__path__, "torch.cuda."):
        module = importlib.import_module(found.name)
        assert all(hasattr(module, name) for name in vars(module))
    assert hasattr(torch._C, "_cuda_memorySnapshot")
    assert not hasattr(torch._C, "_cuda_no_such_function")
    assert not hasattr(cuda.cudart(), "cudaNoSuchFunction")


def test_backend_switches():
    cudnn = torch.backends.cudnn
    assert cudnn.is_available() and cudnn.enabled and cudnn.version() > 8000
    with cudnn.flags(enabled=True, benchmark=True, benchmark_limit=3, deterministic=True):
        assert cudnn.benchmark and cudnn.benchmark_limit == 3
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
