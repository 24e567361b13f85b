import copy
import gc
import os
import random
import threading
import warnings

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from checking import gpu, refused, run_checks, same
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh

from samedevice.pytorch import releases

warnings.simplefilter("ignore", FutureWarning)
rank = int(os.environ["RANK"])
other = 1 - rank
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)


def check_identity():
    assert dist.is_nccl_available()
    assert dist.get_backend() == dist.group.WORLD.name() == "nccl"
    backend = dist.group.WORLD._get_backend(device)
    assert isinstance(backend, dist.ProcessGroupNCCL)
    assert backend.bound_device_id == device
    assert not copy.copy(backend.options.is_high_priority_stream)


def check_options():
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    assert (options.backend, options.split_from, options.config.max_ctas) == ("nccl", None, -(2**31))
    options.config.max_ctas = 8
    twin = copy.deepcopy(options)
    options.config.max_ctas = 4
    assert (twin.config.max_ctas, twin.is_high_priority_stream, twin._timeout.seconds) == (8, True, 600)
    refused(AttributeError, "no attribute 'max_cta'", setattr, options.config, "max_cta", 8)
    assert dist.ProcessGroupNCCL.get_build_nccl_version() == torch.cuda.nccl.version()


def check_reductions():
    expected = {"SUM": [6, 9], "AVG": [3, 4.5], "PRODUCT": [8, 18], "MIN": [2, 3], "MAX": [4, 6]}
    for dtype in (torch.float64, torch.float32, torch.half, torch.bfloat16, torch.int64, torch.uint8):
        for name, values in expected.items():
            tensor = gpu([[2, 6], [4, 3]][rank], dtype)
            dist.all_reduce(tensor, getattr(ReduceOp, name))
            same(tensor, torch.tensor(values).to(dtype).tolist())
    flags = gpu([True, rank, False], torch.bool)
    dist.all_reduce(flags)
    same(flags, [True, True, False])
    number = gpu(1j + rank, torch.complex64)
    dist.all_reduce(number)
    same(number, 1 + 2j)
    for factor in (0.5, gpu([0.5])):
        tensor = gpu([2 + rank])
        dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor))
        same(tensor, [2.5])


def check_rooted():
    tensor = gpu([rank + 1])
    dist.reduce(tensor, 1)
    same(tensor, [[1], [3]][rank])
    dist.broadcast(tensor, 1)
    same(tensor, [3])
    parts = [gpu([0]), gpu([0])]
    dist.gather(gpu([rank + 5]), parts if rank else None, dst=1)
    same(torch.cat(parts), [[0, 0], [5, 6]][rank])
    dist.scatter(tensor, parts if rank else None, src=1)
    same(tensor, [5 + rank])


def check_gathering_and_scattering():
    uneven = [gpu([0]), gpu([0, 0])]
    dist.all_gather(uneven, gpu([[1], [2, 3]][rank]))
    same(torch.cat(uneven), [1, 2, 3])
    stacked = torch.empty(2, 2, device="cuda")
    dist.all_gather_into_tensor(stacked, gpu([rank, 7]))
    same(stacked, [[0, 7], [1, 7]])
    part = gpu([0, 0])
    dist.reduce_scatter_tensor(part, stacked, ReduceOp.AVG)
    same(part, [rank, 7])
    part = torch.empty_like(uneven[rank])
    dist.reduce_scatter(part, uneven)
    same(part, [[2], [4, 6]][rank])
    parts = [gpu([0]), gpu([0])]
    dist.all_to_all(parts, [gpu([10 * rank]), gpu([10 * rank + 1])])
    same(torch.cat(parts), [rank, 10 + rank])


def check_random_all_to_all():
    chance = random.Random(0)
    for _ in range(30):
        rows = [[chance.randrange(4) for _ in range(2)] for _ in range(2)]
        dtype = chance.choice([torch.bfloat16, torch.int64, torch.bool, torch.float64])
        inputs = [(torch.arange(sum(rows[r]) * 3).view(-1, 3) + 50 * r).to(dtype) for r in range(2)]
        expected = torch.cat([inputs[r].split(rows[r])[rank] for r in range(2)])
        output = torch.empty_like(expected, device="cuda")
        dist.all_to_all_single(output, inputs[rank].cuda(), [row[rank] for row in rows], rows[rank])
        same(output, expected.tolist())


def check_unusual_tensors():
    weight = torch.nn.Parameter(gpu([rank + 1]))
    dist.broadcast(weight, 0)
    same(weight, [1])
    assert weight._version == 0
    image = torch.arange(8.0, device="cuda").view(1, 2, 2, 2).contiguous(memory_format=torch.channels_last)
    dist.all_reduce(image)
    same(image.flatten(), list(range(0, 16, 2)))
    with torch.inference_mode(), torch.device("cuda"):
        tensor = torch.ones(3)
        dist.all_reduce(tensor[1:])
        dist.all_reduce(tensor[:0])
        dist.barrier()
    same(tensor, [1, 2, 2])


def check_async_work():
    tensor = gpu([1])
    first, second = dist.all_reduce(tensor, async_op=True), dist.all_reduce(tensor, async_op=True)
    second.wait()
    assert first.is_completed()
    same(tensor, [4])
    future = dist.all_reduce(tensor, async_op=True).get_future()
    thread, result = future.then(lambda done: (threading.current_thread(), done.value()[0] + 1)).wait()
    assert thread is threading.current_thread()
    same(result, [9])
    dist.all_reduce(tensor, async_op=True)
    torch.cuda.synchronize()
    same(tensor, [16])


def check_async_work_does_not_block():
    tensor, store = gpu([1]), dist.distributed_c10d._get_default_store()
    if rank:
        store.wait(["launched"])
    work = dist.all_reduce(tensor, async_op=True)
    store.set("launched", "yes")
    work.wait()
    same(tensor, [2])


def check_point_to_point():
    first, second = gpu([0]), gpu([0, 0])
    dist.send(gpu([rank]), other, tag=1)  # NCCL buffers small messages, and ignores tags
    dist.send(gpu([rank, 5]), other, tag=2)
    dist.recv(first, other, tag=2)
    work = dist.irecv(second, other)
    work.wait()
    same(torch.cat([first, second]), [other, other, 5])
    for peer in (other, rank):
        batch = [dist.P2POp(dist.irecv, first, peer), dist.P2POp(dist.isend, gpu([rank + 8]), peer)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        same(first, [peer + 8])


def check_objects():
    gathered, received = [None, None], [None]
    dist.all_gather_object(gathered, {"rank": rank})
    assert gathered == [{"rank": 0}, {"rank": 1}]
    dist.gather_object("x" * rank, gathered if rank else None, dst=1)
    dist.scatter_object_list(received, gathered, src=1)
    assert received == ["x" * rank]
    dist.broadcast_object_list(received, src=1)
    assert received == ["x"]
    if hasattr(dist, "send_object_list"):
        words = [["sent"], [None]][rank]
        (dist.send_object_list, dist.recv_object_list)[rank](words, other)
        assert words == ["sent"]


def check_functional_and_coalesced():
    world, tensor = dist.group.WORLD, gpu([rank, 2])
    same(functional.all_reduce(tensor, "avg", world) + 0, [0.5, 2])
    same(functional.all_gather_tensor(tensor, 0, world) + 0, [0, 2, 1, 2])
    same(functional.reduce_scatter_tensor(tensor, "sum", 0, world) + 0, [[1], [4]][rank])
    same(functional.all_to_all_single(tensor, None, None, world) + 0, [[0, 1], [2, 2]][rank])
    same(
        torch.cat(functional.all_gather_into_tensor_coalesced([tensor, tensor[:1]], world)),
        [0, 2, 1, 2, 0, 1],
    )
    tensors = [gpu([1]), gpu([2, 3])]
    with dist._coalescing_manager(device=device, async_ops=True) as manager:
        for member in tensors:
            dist.all_reduce(member)
    manager.wait()
    same(torch.cat(tensors), [2, 4, 6])


def check_groups_and_meshes():
    alone = [dist.new_group([r], pg_options=dist.ProcessGroupNCCL.Options()) for r in range(2)][rank]
    mesh = init_device_mesh("cuda", (2, 1), mesh_dim_names=("data", "model"))
    groups = [(alone, 1), (mesh.get_group("data"), 2), (mesh.get_group("model"), 1)]
    if hasattr(dist, "split_group"):
        groups.append((dist.split_group(split_ranks=[[0], [1]]), 1))
    for group, size in groups:
        tensor = gpu([1])
        dist.all_reduce(tensor, group=group)
        dist.barrier(group)
        same(tensor, [size])
    part = gpu([0, 0])
    dist.reduce_scatter_tensor(part, gpu([3, 4]), group=alone)
    same(part, [3, 4])
    dist.destroy_process_group(alone)


def check_gloo_with_gpu_tensors():
    group = dist.new_group(backend="gloo")
    tensor = gpu([rank + 1])
    (result,) = dist.all_reduce(tensor, group=group, async_op=True).get_future().wait()
    same(result, [3])
    mixed = torch.tensor([rank + 1], device=["cpu", "cuda"][rank])
    dist.broadcast(mixed, 0, group)
    assert mixed.item() == 1
    parts = [gpu([0]), gpu([0])]
    dist.all_gather(parts, gpu([rank]), group)
    same(torch.cat(parts), [0, 1])
    sparse = torch.eye(2, device="cuda")[rank].to_sparse()
    dist.all_reduce(sparse, group=group)
    same(sparse.to_dense(), [1, 1])
    dist.barrier(group)
    dist.monitored_barrier(group)
    refused(RuntimeError, "Gloo cannot send", dist.send, tensor, other, group)


def check_what_gloo_refuses_of_gpu_tensors():
    group, tensor = dist.new_group(backend="gloo"), gpu([rank + 1])
    same(functional.all_reduce(tensor, "sum", group) + 0, [3])
    weight = torch.nn.Parameter(tensor.clone())
    refused(RuntimeError, "a leaf Variable", dist.broadcast, weight, 0, group)
    with torch.no_grad():
        dist.broadcast(weight, 0, group)
    same(weight, [1])
    refused(RuntimeError, "more than one element", dist.broadcast, tensor.expand(2), 0, group)
    refused(
        RuntimeError, "invalid tensor type at index 1", dist.all_gather, [tensor, tensor.cpu()], tensor, group
    )
    refused(
        RuntimeError, "unsupported device type cuda", dist.all_reduce_coalesced, [tensor], ReduceOp.SUM, group
    )
    refused(
        RuntimeError, "Gloo cannot gather", dist.all_gather_coalesced, [[tensor], [tensor]], [tensor], group
    )


def check_a_backend_for_each_device():
    group = dist.new_group(backend="cpu:gloo,cuda:nccl")
    for tensor in (torch.ones(1), gpu([1])):
        dist.all_reduce(tensor, group=group)
        assert tensor.item() == 2


def check_refusals():
    tensor = gpu([[1, 2], [3, 4]])
    refused(RuntimeError, "No backend type associated with device type cpu", dist.all_reduce, torch.ones(1))
    refused(ValueError, "must be CUDA", dist.all_gather, [tensor.cpu(), tensor.cpu()], tensor)
    refused(ValueError, "must be contiguous", dist.all_reduce, tensor.T)
    refused(ValueError, "BAND with NCCL", dist.all_reduce, tensor.long(), ReduceOp.BAND)
    refused(TypeError, "NCCL process group: Short", dist.broadcast, tensor.short(), 0)
    refused(RuntimeError, "sparse tensors", dist.all_reduce, tensor.to_sparse())
    refused(RuntimeError, "recvAnysource", dist.recv, tensor)
    refused(ValueError, "world_size times", dist.all_gather_into_tensor, tensor, tensor)
    refused(dist.DistBackendError, "not on device passed", dist.all_reduce, tensor.cuda(other))


def check_refusals_of_layouts_and_dtypes():
    """Each rank is its own root here, so that both refuse."""
    tensor = gpu([[1, 2], [3, 4]])
    refused(ValueError, "must be contiguous", dist.all_to_all_single, tensor, tensor.T)
    refused(ValueError, "non-overlapping and dense", dist.all_reduce_coalesced, [tensor[:, 0]])
    refused(ValueError, "invalid tensor size at index 1", dist.gather, tensor, [tensor, tensor[0]], rank)
    refused(
        RuntimeError, "Unconvertible NCCL type Short", dist.all_to_all_single, tensor.short(), tensor.short()
    )
    refused(RuntimeError, "Float8", dist.all_reduce, tensor.to(torch.float8_e4m3fnuz))
    refused(RuntimeError, "a leaf Variable", dist.all_gather, [torch.nn.Parameter(tensor), tensor], tensor)
    refused(ValueError, "_broadcast_oop must have the same", dist.all_gather, [gpu([1]), gpu([1, 2])], tensor)
    if releases.NCCL_MESSAGES_MUST_BE_DENSE:
        refused(ValueError, "for P2P must be non-overlapping and dense", dist.send, tensor[:, 0], other)


def check_lists_that_are_copied_may_have_any_layout():
    columns = gpu([[0, 0], [0, 0]])
    dist.all_gather(list(columns.T), gpu([rank, 5]))
    same(columns, [[0, 1], [5, 5]])
    parts = [gpu([0]), gpu([0]).cpu()]
    dist.all_gather(parts, gpu([rank + 1]))
    assert [part.item() for part in parts] == [1, 2]
    part = gpu([0, 0])
    dist.reduce_scatter(part, list(columns.T))
    same(part, [[0, 10], [2, 10]][rank])


def check_ranks_that_disagree():
    refused(
        dist.DistBackendError, "gives 4 bytes where rank 1 expects 8", dist.all_reduce, gpu([1] * (rank + 1))
    )
    call = [dist.all_reduce, lambda tensor: dist.broadcast(tensor, 0)][rank]
    refused(dist.DistBackendError, "rank 0 is in all_reduce, and rank 1 in broadcast", call, gpu([1]))
    dist.send(gpu([1, 2]), other)
    refused(dist.DistBackendError, "sent 8 bytes", dist.recv, gpu([1]), other)


def check_memory_is_released():
    """At once, whether the call succeeds or not. Many rounds, since another thread carries each call out."""

    def succeed():
        dist.all_reduce(torch.ones(1000, device="cuda"))

    def fail_together():
        refused(dist.DistBackendError, "bytes", dist.all_reduce, gpu([1] * (rank + 1)))

    def fail_to_receive():
        dist.send(gpu([1, 2]), other)
        refused(dist.DistBackendError, "bytes", dist.recv, gpu([1]), other)

    gc.collect()
    before = torch.cuda.memory_allocated()
    for call in [succeed, fail_together, fail_to_receive] * 100:
        call()
        assert torch.cuda.memory_allocated() == before, call.__name__


def check_work_that_the_program_drops_is_still_done():
    tensor = gpu([1, 2])
    dist.all_reduce(tensor, async_op=True)
    torch.cuda.synchronize()
    same(tensor, [2, 4])


run_checks(globals())
dist.destroy_process_group()
