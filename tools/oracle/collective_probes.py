"""Probes of NCCL's and Gloo's calls, in a group of one rank.

They also run on real GPUs, so none may hang there, or have a library go beyond the end of a tensor.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import calls
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from calls import Call, Function, Probe, make_call
from torch import Tensor

SHAPE = (2, 3, 2, 2)
REDUCTIONS = ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM")
DTYPES_REDUCED = "float32 float16 bfloat16 float64 int32 bool complex64 float8_e4m3fn"
DTYPES = f"""{DTYPES_REDUCED} uint8 int8 int16 int64 uint16 uint32 uint64 complex32 complex128
    float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"""

# Placing a tensor copies it, so these are applied afterwards. Each keeps the shape.
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "transposed": lambda tensor: tensor.transpose(0, 1).contiguous().transpose(0, 1),
    "strided": lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
    "channels_last": lambda tensor: tensor.contiguous(memory_format=torch.channels_last),
    "expanded": lambda tensor: tensor[:1].expand(tensor.shape),
    "sparse": lambda tensor: tensor.to_sparse(),
    "leaf": lambda tensor: tensor.requires_grad_(),
}
# For all of a call's tensors at once.
SHAPES = {"empty": (0,), "no_columns": (2, 0), "0-dim": (), "vector": (1,)}
# For one of them.
MISMATCHES: dict[str, Callable[[Tensor], Tensor]] = {
    "flat": lambda tensor: tensor.flatten(),
    "stacked": lambda tensor: tensor[None],
    "longer": lambda tensor: torch.cat([tensor, tensor]),
    "int32": lambda tensor: tensor.int(),
    "float64": lambda tensor: tensor.double(),
}


def _use_group(backend: str) -> None:
    if dist.is_initialized() and dist.get_backend() != backend:
        dist.destroy_process_group()
    if not dist.is_initialized():
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, "lo")
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


@contextlib.contextmanager
def _closing_the_batch() -> Iterator[None]:
    """An error leaves a batch of calls open, and the next probe would be a part of it."""
    try:
        yield
    except Exception:
        dist.distributed_c10d._world.pg_coalesce_state.clear()
        with contextlib.suppress(Exception):  # if it had not been opened
            dist.group.WORLD._end_coalescing(torch.device(calls.GPU0))
        raise


def _coalesced(collective: Function) -> Function:
    """A function that takes lists, and makes the call for each of their items in one batch."""

    def run(*lists: list[Tensor], **options: Any) -> None:
        with _closing_the_batch(), dist._coalescing_manager():
            for tensors in zip(*lists, strict=True):
                collective(*tensors, **options)

    return run


def _to_self(first: Function, second: Function) -> Function:
    """A message to this rank. Only the first half has the tensor, so a refusal leaves nothing unmatched."""

    def run(tensor: Tensor) -> None:
        other = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        with _closing_the_batch():
            for work in dist.batch_isend_irecv([dist.P2POp(first, tensor, 0), dist.P2POp(second, other, 0)]):
                work.wait()

    return run


def _functional(name: str, *args: Any) -> Function:
    def run(tensors: Any) -> Any:
        results = getattr(functional, name)(tensors, *args, dist.group.WORLD)
        return calls.walk([results], lambda _path, result: result.clone())  # which waits for it

    return run


def _all_to_all_by_rows(output: Tensor, whole: Tensor) -> None:
    dist.all_to_all_single(output, whole, list(output.shape[:1]), list(whole.shape[:1]))


# Each call with its arguments. [T] is a list with a tensor for each rank, and [T, T] one of any length.
T = torch.ones(SHAPE)
COLLECTIVES: dict[str, tuple[Function, Call]] = {
    "broadcast": (dist.broadcast, make_call(T, src=0)),
    "all_reduce": (dist.all_reduce, make_call(T)),
    "all_reduce_coalesced": (dist.all_reduce_coalesced, make_call([T, T])),
    "reduce": (dist.reduce, make_call(T, dst=0)),
    "all_gather": (dist.all_gather, make_call([T], T)),
    "all_gather_into_tensor": (dist.all_gather_into_tensor, make_call(T, T)),
    "all_gather_coalesced": (dist.all_gather_coalesced, make_call([[T]], [T])),
    "gather": (dist.gather, make_call(T, [T], dst=0)),
    "scatter": (dist.scatter, make_call(T, [T], src=0)),
    "reduce_scatter": (dist.reduce_scatter, make_call(T, [T])),
    "reduce_scatter_tensor": (dist.reduce_scatter_tensor, make_call(T, T)),
    "all_to_all": (dist.all_to_all, make_call([T], [T])),
    "all_to_all_single": (dist.all_to_all_single, make_call(T, T)),
    "all_to_all_by_rows": (_all_to_all_by_rows, make_call(T, T)),
    "coalesced_all_reduce": (_coalesced(dist.all_reduce), make_call([T, T])),
    "coalesced_all_gather": (_coalesced(dist.all_gather_into_tensor), make_call([T, T], [T, T])),
    "coalesced_reduce_scatter": (_coalesced(dist.reduce_scatter_tensor), make_call([T, T], [T, T])),
    "functional_broadcast": (_functional("broadcast", 0), make_call(T)),
    "functional_all_reduce": (_functional("all_reduce", "sum"), make_call(T)),
    "functional_all_reduce_coalesced": (_functional("all_reduce_coalesced", "sum"), make_call([T, T])),
    "functional_all_gather": (_functional("all_gather_tensor", 0), make_call(T)),
    "functional_reduce_scatter": (_functional("reduce_scatter_tensor", "sum", 0), make_call(T)),
    "functional_all_to_all": (_functional("all_to_all_single", None, None), make_call(T)),
}
if hasattr(dist, "gather_into_tensor"):
    COLLECTIVES["gather_into_tensor"] = (dist.gather_into_tensor, make_call(T, T, dst=0))
# Gloo has no connection from a rank to itself.
MESSAGES: dict[str, tuple[Function, Call]] = {
    "send": (_to_self(dist.isend, dist.irecv), make_call(T)),
    "recv": (_to_self(dist.irecv, dist.isend), make_call(T)),
}

REDUCING = """all_reduce all_reduce_coalesced reduce reduce_scatter reduce_scatter_tensor
    coalesced_all_reduce coalesced_reduce_scatter"""
# These give NCCL their tensors' addresses without comparing their sizes,
SIZES_UNCHECKED = """all_gather reduce_scatter all_to_all all_to_all_single all_to_all_by_rows
    coalesced_all_gather coalesced_reduce_scatter"""
# these without comparing their devices,
DEVICES_UNCHECKED = """all_gather all_gather_into_tensor gather_into_tensor all_to_all_single
    all_to_all_by_rows coalesced_all_gather coalesced_reduce_scatter"""
# and these without asking whether a tensor has memory for all its elements.
LAYOUTS_UNCHECKED = "coalesced_all_gather coalesced_reduce_scatter reduce_scatter_tensor gather scatter"
# Gloo takes a GPU's address for the host's in these, and the process dies.
FATAL_FOR_GLOO = "all_gather_coalesced coalesced_all_gather functional_all_gather"


def _is_undefined_for_nccl(name: str, probe: Probe) -> bool:
    """Whether torch leaves a wrong call to NCCL, which may use the wrong memory, and whose stub passes it."""
    kind, _, path = probe.name.partition(":")
    if probe.exceptions:
        is_checked = kind == "cpu" and name != "all_gather" and "coalesced" not in name
        return name in DEVICES_UNCHECKED.split() and not is_checked
    if kind in MISMATCHES:
        changed = calls.tensors(probe.call)[path]
        mixes_dtypes = name == "coalesced_all_gather" and changed.dtype != T.dtype
        return mixes_dtypes or (name in SIZES_UNCHECKED.split() and changed.nbytes != T.nbytes)
    if kind == "expanded":
        return name in LAYOUTS_UNCHECKED.split()
    return (kind, name) in (
        ("length", "all_to_all"),
        ("no_such_root", "broadcast"),
        ("no_such_root", "reduce"),
    )


def _is_undefined_for_gloo(name: str, probe: Probe) -> bool:
    """Whether the call would go beyond the end of a tensor, or of its shape, or ends as a race decides."""
    if (name, probe.name) == ("all_gather_into_tensor", "leaf:args.0"):
        return True
    if probe.name.partition(":")[0] in MISMATCHES and "reduce_scatter" in name:
        return True  # most releases abort, with CPU tensors too
    if probe.name == "0-dim":
        return name in ("reduce_scatter_tensor", "coalesced_reduce_scatter")
    return probe.name.startswith("expanded:input") and name in ("all_to_all_single", "all_to_all_by_rows")


def _in_group(backend: str, function: Function, layout: str = "", paths: tuple[str, ...] = ()) -> Function:
    """`function` in a group of that backend, with the tensors at `paths` in another layout."""

    def run(*args: Any, **kwargs: Any) -> Any:
        _use_group(backend)
        call = calls.walk(make_call(*args, **kwargs), lambda at, t: LAYOUTS[layout](t) if at in paths else t)
        if name := kwargs.get("op"):
            call["kwargs"]["op"] = (
                dist._make_nccl_premul_sum(2.0) if name == "PREMUL_SUM" else getattr(dist.ReduceOp, name)
            )
        return calls.invoke(function, call)

    return run


def _filled(call: Call, shape: tuple[int, ...] = SHAPE, dtype: str = "float32") -> Call:
    return calls.walk(call, lambda _path, _tensor: torch.ones(shape).to(getattr(torch, dtype)))


def _layouts(backend: str, function: Function, call: Call) -> Iterator[Probe]:
    paths = tuple(calls.tensors(call))
    for layout in LAYOUTS:
        for chosen in dict.fromkeys([paths, *((path,) for path in paths)]):
            yield Probe(f"{layout}:{'+'.join(chosen)}", _in_group(backend, function, layout, chosen), call)


def _mismatches(run: Function, call: Call) -> Iterator[Probe]:
    paths = list(calls.tensors(call))
    for path in paths if len(paths) > 1 else ():
        for kind, change in MISMATCHES.items():
            yield Probe(f"{kind}:{path}", run, calls.with_one_changed(call, path, change))


def _list_lengths(run: Function, call: Call) -> Iterator[Probe]:
    arguments = [call["input"], *call["args"]]
    for position, argument in enumerate(arguments):
        for length in (0, 2) if isinstance(argument, list) and len(argument) == 1 else ():
            changed = [*arguments[:position], argument * length, *arguments[position + 1 :]]
            yield Probe(f"length:{position}", run, make_call(*changed, **call["kwargs"]))


def _options(name: str, run: Function, call: Call) -> Iterator[Probe]:
    for root in {"src", "dst"} & call["kwargs"].keys():
        yield Probe("no_such_root", run, {**call, "kwargs": {root: 1}})
    for operation in REDUCTIONS if name in REDUCING.split() else ():
        for dtype in DTYPES_REDUCED.split():
            options = call["kwargs"] | {"op": operation}
            yield Probe("reduction", run, {**_filled(call, dtype=dtype), "kwargs": options})
    if name == "all_to_all_single":
        for rows in ([1], [3], [-2], [1, 1]):
            for side in ("output_split_sizes", "input_split_sizes"):
                yield Probe("rows", run, {**call, "kwargs": {side: rows}})


def _variants(backend: str, name: str, function: Function, call: Call) -> Iterator[Probe]:
    run = _in_group(backend, function)
    yield Probe("cpu", run, call, calls.CPU)
    yield from calls.placements("", run, call)
    yield from _layouts(backend, function, call)
    for kind, shape in SHAPES.items():
        yield Probe(kind, run, _filled(call, shape))
    for dtype in DTYPES.split():
        if hasattr(torch, dtype):
            yield Probe("dtype", run, _filled(call, dtype=dtype))
    yield from _mismatches(run, call)
    yield from _list_lengths(run, call)
    yield from _options(name, run, call)


def collective(backend: str, name: str, function: Function, call: Call) -> Iterator[Probe]:
    is_undefined = _is_undefined_for_nccl if backend == "nccl" else _is_undefined_for_gloo
    return (probe for probe in _variants(backend, name, function, call) if not is_undefined(name, probe))


def without_tensors(backend: str) -> Iterator[Probe]:
    """The calls that take objects, or nothing."""
    functions: dict[str, Function] = {
        "barrier": lambda _: dist.barrier(),
        "barrier_on_a_gpu": lambda _: dist.barrier(device_ids=[0]),
        "monitored_barrier": lambda _: dist.monitored_barrier(),
        "broadcast_object_list": lambda tensor: dist.broadcast_object_list([tensor], 0),
        "send_to_self": lambda tensor: dist.send(tensor, 0),
    }
    if backend == "nccl":
        functions["recv_from_anyone"] = dist.recv
    for name, function in functions.items():
        yield Probe(name, _in_group(backend, function), make_call(T))


def subjects() -> dict[str, Callable[[], Iterator[Probe]]]:
    found: dict[str, Callable[[], Iterator[Probe]]] = {}
    for_gloo = {name: entry for name, entry in COLLECTIVES.items() if name not in FATAL_FOR_GLOO.split()}
    for backend, table in {"nccl": COLLECTIVES | MESSAGES, "gloo": for_gloo}.items():
        found[f"collective/{backend}/others"] = functools.partial(without_tensors, backend)
        for name, (function, call) in table.items():
            found[f"collective/{backend}/{name}"] = functools.partial(
                collective, backend, name, function, call
            )
    return found
