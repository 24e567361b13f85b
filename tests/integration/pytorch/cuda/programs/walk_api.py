"""Use every public name under `torch.cuda` and `torch.backends`, and print what came of each as JSON.

Functions are called, contexts entered, classes built and their members used, and settings read and set.
A name that needs an argument which the tables here lack has failed, so no new name can pass unseen.
"""

import ast
import contextlib
import ctypes
import functools
import importlib
import inspect
import json
import pkgutil
import sys
import types
import warnings
from pathlib import Path

import torch
from torch import cuda

import samedevice
from samedevice.pytorch.cuda.api.declined import DECLINED

# Private modules are left out too, except as EXTRA_USES has them.
NOT_ABOUT_CUDA = "cpu kleidiai mkl mkldnn mps nnpack openmp opt_einsum quantized xeon xnnpack"
# torch builds its settings from these, and a program has no use for them. The last would freeze the settings.
NOT_FOR_PROGRAMS = """
    ContextProp PropModule GenericModule CudnnModule CudnnRNNModule MiopenModule PythonNativeModule
    DSLController cuFFTPlanCacheAttrContextProp disable_global_flags"""
# These fail in torch's own CUDA builds too, whatever they are given.
BROKEN_IN_TORCH = ("backends.cudnn.rnn.init_dropout_state", "cuda.profiler.init")


def on_gpus(size=2):
    return [torch.ones(size, device=index) for index in range(2)]


def recorded_event():
    event = cuda.Event(enable_timing=True, interprocess=False)
    event.record()
    event.synchronize()
    return event


def captured_graph():
    with cuda.graph(graph := cuda.CUDAGraph()):
        torch.ones(2, device="cuda")
    return graph


def attention_arguments():
    query = torch.ones(1, 1, 2, 8, device="cuda", dtype=torch.half)
    return query, query, query, None, 0.0, False, *[False] * hasattr(torch._C._SDPAParams, "enable_gqa")


HANDLE, HOST = ctypes.c_void_p(), torch.ones(4)

# A plausible argument for each parameter that has no default, by the parameter's name.
ARGUMENTS = {
    **dict.fromkeys(("device", "device_index", "res", "debug_mode", "stream_ptr", "data_ptr"), lambda: 0),
    **dict.fromkeys(("peer_device", "seed", "duration", "iterations", "count", "buffer_size"), lambda: 1),
    **dict.fromkeys(("size", "range_id", "code", "num_ranks", "num_gpus", "rank", "flags"), lambda: 1),
    **dict.fromkeys(("enabled", "enable", "val", "value"), lambda: True),
    **dict.fromkeys(("msg", "annotation", "filename", "filename_pattern", "path"), lambda: "name"),
    **dict.fromkeys(("fn", "fwd", "bwd", "inner"), lambda: print),
    **dict.fromkeys(("hook", "cb"), lambda: lambda *_: None),
    **dict.fromkeys(("tensor", "obj"), lambda: on_gpus()[0]),
    **dict.fromkeys(("tensors", "inputs"), on_gpus),
    **dict.fromkeys(("event", "end_event"), recorded_event),
    "stream": lambda: cuda.current_stream(),
    "cuda_graph": lambda: cuda.CUDAGraph(),
    "fraction": lambda: 1.0,
    "mode": lambda: "LSTM",
    "devices": lambda: [0, 1],
    "dsl_name": lambda: "triton",
    "op_symbol": lambda: "bmm",
    "mem_ptr": lambda: cuda.caching_allocator_alloc(512),
    "new_state": cuda.get_rng_state,
    "new_states": cuda.get_rng_state_all,
    "params": lambda: torch.backends.cuda.SDPAParams(*attention_arguments()),
}

# All the arguments, for calls that the table above cannot serve. By the last one or two parts of the path.
CALLS = {
    "nccl.all_gather": lambda: (on_gpus(), on_gpus(4)),
    "nccl.reduce_scatter": lambda: (on_gpus(), on_gpus(1)),
    "comm.broadcast": lambda: (on_gpus()[0], [0, 1]),
    "comm.broadcast_coalesced": lambda: (on_gpus()[:1], [0, 1]),
    "comm.reduce_add_coalesced": lambda: ([[tensor] for tensor in on_gpus()],),
    "comm.scatter": lambda: (on_gpus()[0], [0, 1]),
    "make_graphed_callables": lambda: (torch.nn.ReLU(), (on_gpus()[0],)),
    "SDPBackend": lambda: (0,),
    "SDPAParams": attention_arguments,
    "Event": lambda: (True,),
    "from_ipc_handle": lambda: (0, cuda.Event(interprocess=True).ipc_handle()),
    "cudaError": lambda: (0,),
    "cudaGetErrorString": lambda: (cuda.cudart().cudaError.success,),
    "cudaHostRegister": lambda: (HOST.data_ptr(), HOST.nbytes, 0),
    "cudaHostUnregister": lambda: (HOST.data_ptr(),),
    "cudaMemGetInfo": lambda: (0,),
    "cudaStreamCreate": lambda: (ctypes.addressof(HANDLE),),
    "cudaStreamDestroy": lambda: (HANDLE.value,),
}

# Classes whose members other tests use, as they need more than plausible arguments.
ONLY_BUILT = ("Tensor", "Storage", "Error", "GradScaler")

# Choices other than the defaults, and the private names that programs do use.
KERNEL = "template <typename T> T same(T x) { return x; }"
EXTRA_USES = {
    "backends.cuda.preferred_linalg_library": [("cusolver",), ("magma",), ("default",)],
    "backends.cuda.preferred_blas_library": [("cublaslt",), ("cublas",)],
    "backends.cuda.blas_workspace_size": [(2**20, "cublas"), (2**20, "cublaslt")],
    "cuda._sleep": [(10,)],
    "cuda._sanitizer.enable_cuda_sanitizer": [()],
    "cuda.jiterator._create_jit_fn": [(KERNEL,)],
    "cuda.memory._record_memory_history": [(), (None,), (True,)],
    "cuda.memory._set_allocator_settings": [("",)],
    "cuda.memory._set_memory_metadata": [("text",)],
    "cuda.memory._dump_snapshot": [()],
    "cuda.memory._get_current_allocator": [()],
    "cuda.memory._use_uvm": [()],
}

outcomes = {}


@contextlib.contextmanager
def trying(path):
    outcomes.setdefault(path, "works")
    try:
        yield
    except samedevice.CannotSimulate:
        outcomes[path] = "limit"
    except Exception as error:
        outcomes[path] = repr(error)


def arguments_for(path, function):
    for ending in (".".join(path.split(".")[-2:]), path.rpartition(".")[2]):
        if ending in CALLS:
            return CALLS[ending]()
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # it is written in C++
        return ()
    needed = [each for each in parameters if each.default is each.empty and "VAR" not in each.kind.name]
    # With None for an unknown argument, only a name that is declined gets by.
    if unknown := [each.name for each in needed if each.name not in ARGUMENTS]:
        function(*[None] * len(needed))
        raise LookupError(f"neither covered nor declined: no argument for {unknown}")
    return [ARGUMENTS[each.name]() for each in needed]


def call(path, function, arguments=None):
    result = function(*(arguments_for(path, function) if arguments is None else arguments))
    if hasattr(result, "__enter__"):
        with result:
            pass
    return result


def public(names):
    return sorted({name for name in names if not name.startswith("_")} - set(NOT_FOR_PROGRAMS.split()))


def use_class(path, kind):
    with trying(path):
        instance = call(path, kind)
        if not path.endswith(ONLY_BUILT):
            use_members(path, instance, [*public(dir(instance)), *members_on_cuda(kind.__name__)])
    if outcomes[path] == "limit":
        static = [name for name in dir(kind) if isinstance(inspect.getattr_static(kind, name), staticmethod)]
        use_members(path, kind, public(static))


def use_members(path, owner, names):
    for name in dict.fromkeys(names):
        with trying(f"{path}.{name}"):
            if isinstance(owner, cuda.Event):
                owner.record()
            if isinstance(owner, cuda.CUDAGraph):
                if name.startswith("capture_"):  # `cuda.graph` calls these
                    continue
                owner = captured_graph()
            member = getattr(owner, name)
            if inspect.isroutine(member) or name in CALLS:
                call(f"{path}.{name}", member)


@functools.cache
def declared_classes():
    """The classes of a CUDA build that we replace, as torch's source and its type stubs declare them."""
    home = Path(torch.__file__).parent
    trees = [ast.parse((home / file).read_text()) for file in ("_C/__init__.pyi", "cuda/streams.py")]
    return [node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]


def members_on_cuda(name):
    for node in declared_classes():
        if name[0].isupper() and node.name in (name, f"_Cuda{name}", f"_Cuda{name}Base"):
            for member in node.body:
                if isinstance(member, ast.AnnAssign):
                    yield member.target.id
                elif isinstance(member, ast.FunctionDef) and not hasattr(object, member.name):
                    yield from {member.name} - {"__enter__", "__exit__"}


def use_setting(path, owner, name):
    with trying(path):
        value = getattr(owner, name)
        assert value is not None
        setattr(owner, name, value)


def use_group_of_settings(path, group):
    """An object like `torch.backends.cuda.matmul`, whose names only its `__getattr__` knows."""
    for name in type(group).__getattr__.__code__.co_consts:
        if isinstance(name, str) and name.isidentifier() and hasattr(group, name):
            with trying(f"{path}.{name}"):
                value = getattr(group, name)
                if not name.endswith("_split_k"):  # which is set as part of another
                    setattr(group, name, value)


def use_module(module):
    prefix = module.__name__.removeprefix("torch.")
    inner = vars(module).get("m", module)  # those with settings are wrapped in a class
    methods = vars(type(module)) if inner is not module else {}
    for name in public([*vars(inner), *methods]):
        path, value = f"{prefix}.{name}", methods.get(name, vars(inner).get(name))
        home = getattr(value, "__module__", None) or ""
        if type(value).__name__ == "ContextProp":
            use_setting(path, module, name)
        elif isinstance(value, property):
            use_members(prefix, module, [name])
        elif isinstance(value, types.ModuleType) or path in BROKEN_IN_TORCH:
            continue
        elif name not in getattr(inner, "__all__", ()) and not home.startswith(
            (module.__name__, "samedevice")
        ):
            continue  # it is only imported
        elif inspect.isclass(value):
            use_class(path, value)
        elif callable(value):
            with trying(path):
                call(path, getattr(module, name))
        elif hasattr(type(value), "__getattr__"):
            use_group_of_settings(path, value)


def modules_in(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_") and found.name not in NOT_ABOUT_CUDA.split():
            yield from modules_in(importlib.import_module(f"{package.__name__}.{found.name}"))


def use_extras():
    for path, calls in EXTRA_USES.items():
        module, _, name = f"torch.{path}".rpartition(".")
        if function := getattr(importlib.import_module(module), name, None):
            for arguments in calls:
                with trying(path):
                    result = call(path, function, arguments)
                    if arguments == (KERNEL,):
                        result(on_gpus()[0])


def use_returned_objects():
    properties = cuda.get_device_properties(0)
    use_members("properties", properties, members_on_cuda("DeviceProperties"))
    use_members("properties.uuid", properties.uuid, ["bytes"])
    # A CPU build states nowhere what the runtime has. A CUDA build shows it in a module that we have hidden.
    hidden = sys.modules.get("torch._C._cudart")
    runtime = [name for name in CALLS if name.startswith("cuda")] + ["cudaProfilerStart", "cudaProfilerStop"]
    use_members("cudart", cuda.cudart(), [*runtime, *public(dir(hidden))])
    use_members("cudart.cudaError", cuda.cudart().cudaProfilerStart(), ["name", "value", "success"])
    use_setting("cufft_plan_cache.max_size", torch.backends.cuda.cufft_plan_cache, "max_size")


warnings.simplefilter("ignore")
cuda.init()
for each_module in (*modules_in(cuda), *modules_in(torch.backends)):
    use_module(each_module)
use_extras()
use_returned_objects()
declined = [path.rpartition(".")[2] for paths in DECLINED.values() for path in paths.split()]
print(json.dumps({"outcomes": outcomes, "declined": declined}))
