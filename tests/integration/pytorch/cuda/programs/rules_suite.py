"""What CUDA accepts and refuses. None of this depends on values, so it also passes under tools/oracle."""

import os
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

SAME = "Expected all tensors to be on the same device"


def gpu(*shape, index=0, dtype=torch.float):
    return torch.ones(shape, device=f"cuda:{index}", dtype=dtype)


def cpu(*shape, dtype=torch.float):
    return torch.ones(shape, dtype=dtype)


def recurrent_backward_in_eval_mode():
    nn.GRU(2, 2).cuda().eval()(gpu(3, 1, 2))[0].sum().backward()


REFUSED = {
    "elementwise": (lambda: gpu(2) + cpu(2), f"{SAME}, but found at least two devices, cuda:0 and cpu!"),
    "two GPUs": (lambda: gpu(2, index=1) * gpu(), "two devices, cuda:1 and cuda:0!"),
    "CPU scalar in place": (lambda: cpu().add_(gpu()), "two devices, cuda:0 and cpu!"),
    "two CPU scalars": (lambda: torch.add(cpu(), cpu(), out=gpu()), "too many CPU scalars"),
    "clamp takes no CPU scalar": (lambda: gpu(2).clamp(min=cpu()), SAME),
    "nor does a loss": (lambda: F.mse_loss(gpu(), cpu()), SAME),
    "generated check": (lambda: F.linear(cpu(2, 2), gpu(2, 2), gpu(2)), "mat1.*wrapper_CUDA_addmm"),
    "list": (lambda: torch.cat([gpu(2), cpu(2)]), "tensors.*wrapper_CUDA_cat"),
    "convolution": (
        lambda: F.conv2d(gpu(1, 2, 4, 4), cpu(2, 2, 3, 3)),
        r"Input type \(torch.cuda.FloatTensor\) and weight",
    ),
    "GPU indices": (lambda: cpu(3)[gpu(2, dtype=torch.long)], "indices should be either on cpu"),
    "assigned values": (lambda: gpu(3).index_put_((cpu(2, dtype=torch.long),), cpu(2)), SAME),
    "mask": (
        lambda: gpu(2).masked_fill(cpu(2, dtype=torch.bool), 0),
        "self and mask to be on the same device",
    ),
    "reduction's out": (
        lambda: torch.sum(gpu(2, 2), 0, out=cpu(2)),
        "Expected out tensor to have device cuda:0",
    ),
    "foreach": (lambda: torch._foreach_add([gpu(2)], [cpu(2)]), SAME),
    "hidden state": (
        lambda: nn.LSTM(2, 2).cuda()(gpu(3, 1, 2), (cpu(1, 1, 2),) * 2),
        "Input and hidden tensors",
    ),
    "eval-mode RNN": (recurrent_backward_in_eval_mode, "can only be called in training mode"),
    "CPU generator": (lambda: gpu(2).normal_(generator=torch.Generator()), "Expected a 'cuda' device type"),
    "GPU generator": (
        lambda: torch.rand(2, generator=torch.Generator("cuda")),
        "Expected a 'cpu' device type",
    ),
    "integer product": (
        lambda: gpu(2, 2, dtype=torch.long) @ gpu(2, 2, dtype=torch.long),
        "\"addmm_cuda\" not implemented for 'Long'",
    ),
    "mixed layer norm": (
        lambda: F.layer_norm(gpu(2, 2).half(), [2], gpu(2)),
        "expected scalar type Half but found Float",
    ),
    "half FFT": (lambda: torch.fft.rfft(gpu(6).half()), "powers of two"),
    "no such kernel": (
        lambda: torch.histogram(gpu(3), 2),
        "Could not run 'aten::histogram.bin_ct' .* 'CUDA' backend",
    ),
    "no such driver": (lambda: torch.linalg.lstsq(gpu(2, 2), gpu(2, 2), driver="gelsy"), "other than `gels`"),
    "no such GPU": (lambda: gpu(1, index=2), "invalid device ordinal"),
    "pinning": (lambda: gpu(1).pin_memory(), "only dense CPU tensors can be pinned"),
}

ACCEPTED = {
    "CPU scalar": (lambda: cpu() / gpu(2, index=1), "cuda:1"),
    "comparison": (lambda: gpu(2) > cpu(), "cuda:0"),
    "where": (lambda: torch.where(gpu(2, dtype=torch.bool), cpu(), gpu(2)), "cuda:0"),
    "fill value": (lambda: gpu(2).masked_fill(gpu(2, dtype=torch.bool), gpu(index=1)), "cuda:0"),
    "CPU indices": (lambda: gpu(3, index=1)[cpu(2, dtype=torch.long)], "cuda:1"),
    "assignment through GPU indices": (lambda: cpu(3).index_put((gpu(1, dtype=torch.long),), cpu(1)), "cpu"),
    "copy": (lambda: cpu(2).copy_(gpu(2)), "cpu"),
    "foreach across GPUs": (lambda: torch._foreach_neg([gpu(1), gpu(1, index=1)])[1], "cuda:1"),
    "like": (lambda: torch.randn_like(gpu(2, index=1)), "cuda:1"),
    "integer exponent": (lambda: torch.ldexp(gpu(2), gpu(2, dtype=torch.int)), "cuda:0"),
    "half FFT": (lambda: torch.fft.irfft(torch.fft.rfft(gpu(8).half())), "cuda:0"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused(case):
    call, message = REFUSED[case]
    with pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.parametrize("case", ACCEPTED)
def test_accepted(case):
    call, device = ACCEPTED[case]
    assert call().device == torch.device(device)


def test_deterministic_mode_forbids_some_kernels():
    def backward():
        F.adaptive_avg_pool2d(gpu(1, 1, 5, 5).requires_grad_(), 2).sum().backward()

    try:
        torch.use_deterministic_algorithms(True)
        with pytest.raises(
            RuntimeError, match="adaptive_avg_pool2d_backward_cuda does not have a deterministic"
        ):
            backward()
        torch.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="does not have a deterministic"):
            backward()
    finally:
        torch.use_deterministic_algorithms(False)
    backward()


def test_a_forked_child_cannot_use_cuda():
    gpu(1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if not child:
        message = ""
        try:
            gpu(1)
        except RuntimeError as error:
            message = str(error)
        os._exit(0 if "Cannot re-initialize CUDA in forked subprocess" in message else 8)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def test_fused_attention_has_no_second_derivative():
    query = gpu(1, 2, 4, 8).requires_grad_()
    (grad,) = torch.autograd.grad(
        F.scaled_dot_product_attention(query, query, query).sum(), query, create_graph=True
    )
    with pytest.raises(RuntimeError, match=r"derivative for .*attention_backward is not implemented"):
        grad.sum().backward()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_autocast_to_half(kind):
    for dtype in (torch.half, torch.bfloat16):
        with torch.autocast("cuda", dtype):
            assert kind(2, 2).cuda()(gpu(3, 1, 2))[0].dtype == torch.half


def test_an_lstm_keeps_only_its_gates_and_cell_states():
    model, sequence = nn.LSTM(64, 64).cuda(), gpu(100, 8, 64)
    before = torch.cuda.memory_allocated()
    output, _ = model(sequence)
    assert (torch.cuda.memory_allocated() - before) / output.nbytes == pytest.approx(6, abs=0.1)


def test_an_lstm_has_its_gradients_although_what_it_kept_was_copied():
    model, sequence = nn.LSTM(4, 5, 2, bidirectional=True), torch.rand(7, 3, 4)
    expected = torch.autograd.grad(model(sequence)[0].sum(), list(model.parameters()))
    with torch.autograd.graph.save_on_cpu():
        output, _ = model.cuda()(sequence.cuda())
    gradients = torch.autograd.grad(output.sum(), list(model.parameters()))
    torch.testing.assert_close(gradients, expected, check_device=False)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_filling_through_a_mask_does_not_wait():
    values, mask = gpu(3), gpu(3, dtype=torch.bool)
    torch.cuda.set_sync_debug_mode("error")
    try:
        values[mask] = 0.0
        with pytest.raises(RuntimeError, match="synchronizing CUDA operation"):
            values[mask]
    finally:
        torch.cuda.set_sync_debug_mode("default")
