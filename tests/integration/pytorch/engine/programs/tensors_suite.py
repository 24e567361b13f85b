"""Every kind of tensor, and the ways to save, copy and transform programs."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

DENSE = torch.tensor([[0.0, 1.0], [2.0, 0.0]])


class Tagged(torch.Tensor):
    pass


KINDS = {
    "dense": lambda t: t,
    "parameter": nn.Parameter,
    "subclass": lambda t: t.as_subclass(Tagged),
    "COO": torch.Tensor.to_sparse,
    "CSC": torch.Tensor.to_sparse_csc,
    "quantized": lambda t: torch.quantize_per_tensor(t, 0.5, 0, torch.quint8),
}


def values(tensor):
    return (tensor.dequantize() if tensor.is_quantized else tensor.to_dense()).tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_moves_and_copies(kind):
    tensor = KINDS[kind](DENSE.to("cuda:1"))
    saved = io.BytesIO()
    torch.save(tensor, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    for twin in (
        tensor,
        loaded,
        tensor.clone(),
        tensor.cpu().to("cuda:1"),
        pickle.loads(pickle.dumps(tensor)),
    ):
        assert twin.device == torch.device("cuda:1")
        assert values(twin) == DENSE.tolist()
    assert "cuda:1" in repr(tensor)


def test_sparse_writes_reach_the_tensor():
    sparse = DENSE.to_sparse().cuda()
    sparse.add_(torch.eye(2).to_sparse().cuda()).mul_(2)
    assert values(sparse) == [[2, 2], [4, 2]]
    compressed = DENSE.cuda().to_sparse_csr()
    compressed.values().neg_()
    assert values(compressed @ DENSE.cuda()) == (-DENSE @ DENSE).tolist()
    with pytest.raises(RuntimeError, match=r"same device|to be CUDA"):
        torch.sparse.mm(sparse, DENSE)


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested(layout):
    parts = [torch.randn(2, 2, 8), torch.randn(3, 2, 8)]
    nested = torch.nested.nested_tensor(parts, layout=layout, device="cuda", requires_grad=True)
    result = (nested * 2).relu()
    assert_close([part.cpu() for part in result.unbind()], [(part * 2).relu() for part in parts])
    result.values().sum().backward()
    assert nested.grad.is_cuda


def test_storages():
    storage = torch.UntypedStorage([1, 2, 3], device="cuda:1")
    view = torch.empty(0, dtype=torch.uint8, device="cuda:1").set_(storage)
    storage.resize_(100)
    assert view.add_(1).tolist() == storage.cpu().tolist()[:3] == [2, 3, 4]
    storage.resize_(0)
    assert view.untyped_storage().nbytes() == 0
    assert torch.cuda.FloatStorage([1.0]).is_cuda


def test_dlpack_shares_memory():
    tensor = torch.ones(3, device="cuda")
    shared = torch.from_dlpack(tensor)
    shared.add_(1)
    assert shared.device == tensor.device
    assert tensor.tolist() == [2, 2, 2]


def test_function_transforms():
    point = torch.randn(3, device="cuda")
    assert_close(torch.func.hessian(lambda t: t.pow(3).sum())(point), (6 * point).diag())
    assert torch.func.vmap(lambda t: F.dropout(t), randomness="different")(point.expand(2, 3)).is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        torch.func.vmap(lambda t: t + torch.ones(3))(point.expand(2, 3))


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_replays_dropout(reentrant):
    ones = torch.ones(50, device="cuda", requires_grad=True)
    result = checkpoint(F.dropout, ones, use_reentrant=reentrant)
    result.sum().backward()
    assert_close(ones.grad, result.detach())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.lstm = nn.Conv1d(4, 4, 1), nn.LSTM(8, 8, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True)

    def forward(self, x):
        hidden = self.convolution(x) * torch.arange(8, device=x.device).sigmoid() + 1
        return self.attention(self.lstm(hidden)[0])


def reloaded(scripted):
    saved = io.BytesIO()
    torch.jit.save(scripted, saved)
    return torch.jit.load(io.BytesIO(saved.getvalue()))


def exported(model, x):
    # Older releases cannot export a cuDNN RNN, on a real GPU either.
    with torch.backends.cudnn.flags(enabled=torch.__version__ >= "2.13"):
        return torch.export.export(model, (x,)).module()


TRANSFORMS = {
    "deepcopy": lambda model, x: copy.deepcopy(model),
    "script": lambda model, x: reloaded(torch.jit.script(model)),
    "trace": lambda model, x: torch.jit.trace(model, x),
    "export": exported,
    "compile": lambda model, x: torch.compile(model),
    "compile with graphs": lambda model, x: torch.compile(model, mode="reduce-overhead"),
    "DataParallel": lambda model, x: nn.DataParallel(model),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:The tensor attributes")
def test_transformed_models_train(name):
    model, batch = Model(), torch.randn(2, 4, 8)
    expected = model(batch)
    transformed = TRANSFORMS[name](model.cuda(), batch.cuda())
    for _ in range(3):  # TorchScript optimizes after a few runs
        model.zero_grad()
        result = transformed(batch.cuda())
        result.sum().backward()
    assert result.is_cuda
    assert_close(result.cpu(), expected, atol=1e-4, rtol=1e-3)


def test_compiled_code_is_held_to_the_rules():
    with pytest.raises(RuntimeError, match=r"two different devices|same device"):
        torch.compile(lambda t: t + torch.ones(2))(torch.ones(2, device="cuda"))


def test_compiled_checkpointing_replays_dropout():
    ones = torch.ones(50, device="cuda", requires_grad=True)
    result = torch.compile(lambda t: checkpoint(F.dropout, t, use_reentrant=False))(ones)
    result.sum().backward()
    assert_close(ones.grad, result.detach())


def test_frozen_modules():
    model, image = nn.Sequential(nn.Conv2d(2, 2, 3), nn.ReLU()).eval(), torch.randn(1, 2, 5, 5)
    expected = model(image)
    frozen = torch.jit.optimize_for_inference(torch.jit.script(model.cuda()))
    assert_close(frozen(image.cuda()).cpu(), expected)


def test_causal_bias():
    from torch.nn.attention.bias import causal_lower_right

    query, key = torch.randn(1, 1, 2, 8), torch.randn(1, 1, 4, 8)
    expected = F.scaled_dot_product_attention(query, key, key, causal_lower_right(2, 4))
    actual = F.scaled_dot_product_attention(query.cuda(), key.cuda(), key.cuda(), causal_lower_right(2, 4))
    assert_close(actual.cpu(), expected)


def test_operators_registered_after_start_up():
    library = torch.library.Library("late", "DEF")
    library.define("on_cpu(Tensor a, Tensor b) -> Tensor")
    library.impl("on_cpu", lambda a, b: torch.from_numpy(a.numpy() + b.numpy()), "CPU")
    library.define("on_gpu(Tensor a) -> Tensor")
    library.impl("on_gpu", lambda a: a * 0, "CPU")
    library.impl("on_gpu", lambda a: a + a.is_cuda, "CUDA")
    ones = torch.ones(2, device="cuda:1")
    assert_close(torch.ops.late.on_cpu(ones, ones), 2 * ones)
    assert_close(torch.ops.late.on_gpu(ones), 2 * ones)
    with pytest.raises(RuntimeError, match="same device"):
        torch.ops.late.on_cpu(ones, ones.cpu())


def test_gradients_of_an_operator_that_has_only_a_cpu_kernel():
    """Such are the operators of torchvision's CPU wheel."""

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            with torch._C._AutoDispatchBelowAutograd():
                return torch.ops.extension.triple(x)

        @staticmethod
        def backward(context, gradient):
            return torch.ops.extension.triple(gradient)

    library = torch.library.Library("extension", "DEF")
    library.define("triple(Tensor x) -> Tensor")
    library.impl("triple", lambda x: torch.from_numpy(x.detach().numpy() * 3), "CPU")
    library.impl("triple", Scale.apply, "Autograd")
    ones = torch.ones(2, device="cuda:1", requires_grad=True)
    result = torch.ops.extension.triple(ones)
    result.square().sum().backward()
    assert_close(result, 3 * ones)
    assert_close(ones.grad, 18 * ones)
