"""Each way of training on two ranks must give the weights that one CPU gives on the whole batch."""

import copy
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from checking import run_checks
from torch import nn
from torch.distributed import fsdp
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import parallel
from torch.nn.parallel import DistributedDataParallel

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group()
torch.manual_seed(0)
batch = torch.randn(8, 4)
share = batch.chunk(2)[rank].cuda()


def network(middle=None):
    return nn.Sequential(nn.Linear(4, 6), middle or nn.Tanh(), nn.Linear(6, 2))


def train(model, data, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        model(data).square().mean().backward()
        optimizer.step()
    return model


def compare(state, model, tolerance=1e-5):
    state = {name: getattr(value, "full_tensor", value.detach)().cpu() for name, value in state.items()}
    torch.testing.assert_close(state, train(model, batch).state_dict(), atol=tolerance, rtol=0)


def replicated(model, **options):
    return DistributedDataParallel(copy.deepcopy(model).cuda(), device_ids=[rank], **options)


def check_ddp():
    gloo = dist.new_group(backend="gloo")
    for options in ({}, {"gradient_as_bucket_view": True}, {"static_graph": True}, {"process_group": gloo}):
        model = network()
        compare(train(replicated(model, **options), share).module.state_dict(), model)


def check_ddp_with_unused_parameters():
    model = network()
    model.spare = nn.Parameter(torch.ones(3))
    compare(train(replicated(model, find_unused_parameters=True), share).module.state_dict(), model)


def check_ddp_refuses_a_model_on_the_cpu():
    try:
        DistributedDataParallel(network(), process_group=dist.new_group(backend="nccl"))
    except RuntimeError as error:
        assert "No backend type associated with device type cpu" in str(error)
    else:
        raise AssertionError("not refused")


def check_communication_hooks():
    low_rank = powerSGD_hook.PowerSGDState(None, 2, start_powerSGD_iter=2, min_compression_rate=0.5)
    for state, hook, tolerance in (
        (None, default_hooks.allreduce_hook, 1e-5),
        (None, default_hooks.fp16_compress_hook, 1e-3),
        (None, default_hooks.bf16_compress_hook, 1e-2),
        (low_rank, powerSGD_hook.powerSGD_hook, 1e-2),
    ):
        model = network()
        wrapped = replicated(model)
        wrapped.register_comm_hook(state, hook)
        compare(train(wrapped, share).module.state_dict(), model, tolerance)


def check_synchronized_batch_norm():
    model = network(nn.BatchNorm1d(6))
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    compare(train(replicated(converted), share).module.state_dict(), model)


def check_uneven_inputs():
    wrapped = replicated(network())
    with wrapped.join():
        for _ in range(rank + 1):
            train(wrapped, share)
    weights = [None, None]
    dist.all_gather_object(weights, wrapped.module[0].weight.tolist())
    assert weights[0] == weights[1]


def check_sharded_optimizer():
    model = network()
    wrapped = replicated(model)
    optimizer = ZeroRedundancyOptimizer(wrapped.parameters(), torch.optim.SGD, lr=0.1)
    compare(train(wrapped, share, optimizer).module.state_dict(), model)
    optimizer.consolidate_state_dict()


def check_compiled_ddp():
    model = network()
    wrapped = replicated(model)
    train(torch.compile(wrapped, backend="aot_eager"), share)
    compare(wrapped.module.state_dict(), model)


def check_fsdp():
    for options, tolerance in (
        ({"sync_module_states": True}, 1e-5),
        ({"use_orig_params": True, "auto_wrap_policy": fsdp.wrap.ModuleWrapPolicy({nn.Linear})}, 1e-5),
        ({"cpu_offload": fsdp.CPUOffload(True)}, 1e-5),
        ({"mixed_precision": fsdp.MixedPrecision(torch.bfloat16)}, 1e-2),
    ):
        model = network()
        sharded = fsdp.FullyShardedDataParallel(copy.deepcopy(model), device_id=rank, **options)
        compare(train(sharded, share).state_dict(), model, tolerance)


def check_fully_shard():
    if not hasattr(fsdp, "fully_shard"):
        return
    for options, tolerance in (
        ({"offload_policy": fsdp.CPUOffloadPolicy(), "mesh": init_device_mesh("cuda", (2,))}, 1e-5),
        ({"mp_policy": fsdp.MixedPrecisionPolicy(torch.bfloat16)}, 1e-2),
        ({}, 1e-5),
    ):
        model = network()
        sharded = copy.deepcopy(model)
        for part in (sharded[0], sharded):
            fsdp.fully_shard(part, **options)
        state = train(sharded, share).state_dict()
        compare({name: value.cuda() for name, value in state.items()}, model, tolerance)
    checkpoint.save(state, checkpoint_id="checkpoint")
    loaded = {name: torch.zeros_like(value) for name, value in state.items()}
    checkpoint.load(loaded, checkpoint_id="checkpoint")
    assert all(torch.equal(loaded[name].to_local(), state[name].to_local()) for name in state)


def check_tensor_parallel():
    model = network()
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    split = parallel.parallelize_module(copy.deepcopy(model).cuda(), init_device_mesh("cuda", (2,)), plan)
    compare(train(split, batch.cuda()).state_dict(), model)


run_checks(globals())
dist.destroy_process_group()
