import torch
import triton
import triton.language as tl
import xformers.ops as xops
from flash_attn import flash_attn_func, flash_attn_varlen_func
from torch import nn


def _kernel():
    @triton.jit
    def scale(values, factors, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(values + at, tl.load(values + at) * tl.load(factors + at))

    return scale


def _bitsandbytes():
    import bitsandbytes  # it takes a second, and cannot be imported before a fork, since it starts CUDA

    return bitsandbytes


def _heads(*shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def a_kernel_reads_a_cpu_tensor():
    values = torch.ones(4, device="cuda")
    factors = torch.arange(4.0)  # cause
    _kernel()[(1,)](values, factors, 4)  # factory-without-device
    assert values.tolist() == [0, 1, 2, 3]


def a_kernel_has_only_cpu_tensors():
    values = torch.arange(4.0)  # cause
    _kernel()[(1,)](values, values, 4)  # factory-without-device
    assert values.tolist() == [0, 1, 4, 9]


def a_kernel_takes_no_cpu_scalar():
    factor = torch.tensor(2.0)  # cause
    _kernel()[(1,)](torch.ones(1, device="cuda"), factor, 1)  # factory-without-device


def a_tuned_kernel_reads_an_attribute():
    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (2, 4)], key=[])(_kernel())

    class Scale(nn.Linear):
        def __init__(self):
            super().__init__(4, 4)
            self.factors = torch.ones(4)  # cause

        def forward(self, x):
            tuned[(1,)](x, self.factors)  # left-behind-attribute

    Scale().cuda()(torch.ones(4, device="cuda"))


def a_kernel_runs_on_the_current_gpu():
    values = torch.full((4,), 3.0, device="cuda:1")
    _kernel()[(1,)](values, values, 4)  # wrong-gpu
    assert values.tolist() == [9] * 4


def a_kernel_has_tensors_on_two_gpus():
    factors = torch.ones(4, device="cuda:1")  # cause
    _kernel()[(1,)](torch.ones(4, device="cuda"), factors, 4)  # wrong-gpu


def a_kernel_is_tuned_during_a_capture():
    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (2, 4)], key=[])(_kernel())
    values = torch.ones(4, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        tuned[(1,)](values, values)  # graph-capture


def a_layer_of_ligers_is_not_moved():
    from liger_kernel.transformers.rms_norm import LigerRMSNorm

    norm = LigerRMSNorm(8)  # cause
    norm(torch.ones(2, 8, device="cuda"))  # model-not-moved


def a_store_has_no_mask():
    @triton.jit
    def clear(values):
        tl.store(values + tl.program_id(0) * 64 + tl.arange(0, 64), 0.0)  # kernel-out-of-bounds

    values, neighbour = torch.ones(100, device="cuda"), torch.ones(100, device="cuda")
    clear[(1000,)](values)
    assert not values.any() and neighbour.all()


def an_offset_is_far_before_the_start():
    @triton.jit
    def look_up(table, ids):
        tl.store(table, tl.load(table + tl.load(ids)))  # kernel-out-of-bounds

    look_up[(1,)](torch.ones(4, device="cuda"), torch.tensor([-(2**40)], device="cuda"))


def an_address_is_made_up():
    @triton.jit
    def poke(address):
        tl.atomic_add(address.to(tl.int64).to(tl.pointer_type(tl.float32)), 1.0)  # kernel-out-of-bounds

    poke[(1,)](4096)


def flash_attention_in_float32():
    q = _heads(1, 4, 2, 8, dtype=torch.float32)
    flash_attn_func(q, q, q)  # unsupported-dtype


def flash_attention_with_large_heads():
    q = _heads(1, 4, 2, 512)
    flash_attn_func(q, q, q)  # no-attention-kernel


def flash_attention_with_lengths_on_the_cpu():
    q = _heads(4, 2, 8)
    starts = torch.tensor([0, 1, 4], dtype=torch.int32)  # cause
    flash_attn_varlen_func(q, q, q, starts, starts, 3, 3)  # factory-without-device


def flash_attention_with_lengths_in_int64():
    q, starts = _heads(4, 2, 8), torch.tensor([0, 1, 4], device="cuda")
    flash_attn_varlen_func(q, q, q, starts, starts, 3, 3)  # unsupported-dtype


def xformers_with_a_bias_on_the_cpu():
    q = _heads(1, 8, 2, 8)
    bias = torch.zeros(1, 2, 8, 8, dtype=q.dtype)  # cause
    xops.memory_efficient_attention(q, q, q, bias)  # factory-without-device


def xformers_with_a_bias_that_is_not_aligned():
    q = _heads(1, 5, 2, 8)
    xops.memory_efficient_attention(q, q, q, _heads(1, 2, 5, 5))  # no-attention-kernel


def xformers_in_float64():
    q = _heads(1, 8, 2, 8, dtype=torch.float64)
    xops.memory_efficient_attention(q, q, q)  # unsupported-dtype


def a_quantized_layer_gets_a_cpu_tensor():
    layer = _bitsandbytes().nn.Linear4bit(64, 32).cuda()
    x = torch.randn(3, 64)  # cause
    layer(x)  # input-not-moved


def a_quantized_layer_is_not_moved():
    layer = _bitsandbytes().nn.Linear4bit(64, 32)  # cause
    layer(torch.randn(3, 64, device="cuda"))  # model-not-moved


def a_quantized_optimizers_state_stays_behind():
    model = nn.Linear(100, 100, bias=False)
    optimizer = _bitsandbytes().optim.Adam8bit(model.parameters())
    model(torch.ones(100)).sum().backward()
    optimizer.step()
    model.cuda()  # cause
    optimizer.step()  # optimizer-state
