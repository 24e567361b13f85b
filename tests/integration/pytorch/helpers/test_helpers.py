"""The library on plain PyTorch, where `meta` is the second device."""

import collections
import dataclasses
import random
import types

import pytest
import torch
from torch import nn

from samedevice import assert_same_device, device_of, to_device

META = torch.device("meta")
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: object
    label: str = "kept"


class Plain:
    def __init__(self, value):
        self.value, self.tensor = value, torch.ones(1)


class Store:
    """Like the batches of graph libraries: a `to` method, and tensors one level further down."""

    def __init__(self, value):
        self._store = {"value": value}

    def to(self, device):
        return to_device(self, device)


# How to wrap a value, and how to get it back.
WRAPPERS = [
    (lambda v: [1, v], lambda w: w[1]),
    (lambda v: (v, "text"), lambda w: w[0]),
    (lambda v: {"key": v, 2: None}, lambda w: w["key"]),
    (lambda v: Pair(0, v), lambda w: w.second),
    (lambda v: collections.OrderedDict(key=v), lambda w: w["key"]),
    (lambda v: collections.defaultdict(list, key=v), lambda w: w["key"]),
    (lambda v: collections.UserDict(key=v), lambda w: w["key"]),
    (lambda v: collections.ChainMap({"key": v}), lambda w: w["key"]),
    (lambda v: collections.deque([v], maxlen=3), lambda w: w[0]),
    (lambda v: types.MappingProxyType({"key": v}), lambda w: w["key"]),
    (lambda v: types.SimpleNamespace(value=v), lambda w: w.value),
    (Frozen, lambda w: w.value),
    (Plain, lambda w: w.value),
    (Store, lambda w: w._store["value"]),
]


@pytest.mark.parametrize("seed", range(60))
def test_any_nesting_keeps_its_types_and_sharing_and_leaves_the_original(seed):
    chosen = random.Random(seed).choices(WRAPPERS, k=1 + seed % 5)
    nested = tensor = torch.ones(2, dtype=torch.int64)
    for wrap, _ in chosen:
        nested = wrap(nested)

    moved, again = to_device([nested, tensor], "meta")

    assert device_of(moved) == META
    for _, unwrap in reversed(chosen):
        assert type(moved) is type(nested)
        moved, nested = unwrap(moved), unwrap(nested)
    assert moved is again
    assert (moved.device, moved.dtype) == (META, torch.int64)
    assert nested is tensor and tensor.is_cpu


def test_cycles_survive():
    batch = {"x": torch.ones(1)}
    batch["around"] = (batch, [batch])
    moved = to_device(batch, META)
    assert moved["around"][0] is moved and moved["around"][1][0] is moved
    assert moved["x"].is_meta and batch["x"].is_cpu


def test_what_needs_no_move_is_the_same_object():
    dataset = torch.utils.data.TensorDataset(torch.ones(3))
    batch = {"x": torch.ones(1), "names": ["a"], "lines": iter(()), "dataset": dataset, "kind": Plain}
    moved = to_device(batch, "meta")
    assert [key for key in batch if moved[key] is not batch[key]] == ["x"]
    assert to_device(batch, "cpu") is batch
    assert to_device("text", "meta") == "text"


def test_the_values_that_pytorch_returns():
    packed = nn.utils.rnn.pack_sequence([torch.ones(1), torch.ones(2)], enforce_sorted=False)
    largest, moved, members = to_device((torch.ones(2).max(0), packed, {torch.ones(1)}), "meta")
    assert largest.indices.is_meta and members.pop().is_meta
    assert moved.batch_sizes.is_cpu and moved.sorted_indices.is_meta
    assert device_of(moved) == META


class Careless(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(2, 2), nn.Linear(2, 2)
        self.decoder.weight = self.encoder.weight
        self.ramp = torch.ones(2)
        self.encoder.register_buffer("ramp", self.ramp)
        self.decoder.register_buffer("ramp", self.ramp)
        self.layers = [nn.Sequential(nn.LSTM(2, 2))]
        self.prior = torch.distributions.Normal(torch.zeros(2), 1.0)
        self.encoder.owner = [self]

    def to(self, device):
        self.told = device
        return super().to(device)


def test_a_module_moves_in_place_with_its_plain_attributes():
    model = Careless()
    keys = list(model.state_dict())
    assert to_device(model, "meta") is model
    assert model.ramp.is_meta and model.prior.loc.is_meta and model.layers[0][0].weight_ih_l0.is_meta
    assert model.ramp is model.encoder.ramp is model.decoder.ramp
    assert model.decoder.weight is model.encoder.weight
    assert model.told == META == device_of(model)
    assert list(model.state_dict()) == keys


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # but users still have such modules
def test_lazy_and_scripted_modules():
    assert device_of(to_device(nn.LazyLinear(2), "cpu")).type == "cpu"
    assert to_device(torch.jit.script(nn.BatchNorm1d(2)), "meta").running_mean.is_meta


def test_an_optimizer_follows_its_model_and_keeps_step_on_the_cpu():
    model, free = nn.Linear(2, 2), torch.ones(2, requires_grad=True)
    optimizer = torch.optim.Adam([*model.parameters(), free])
    model(free).sum().backward()
    optimizer.step()

    _, _, free = to_device((optimizer, model, free), "meta")

    assert list(map(id, optimizer.param_groups[0]["params"])) == [id(model.weight), id(model.bias), id(free)]
    assert free.is_leaf and free.requires_grad and free.grad.is_meta
    assert optimizer.state[model.weight]["exp_avg"].is_meta and optimizer.state[free]["step"].is_cpu
    assert len(optimizer.state) == 3
    assert_same_device(model, optimizer)


def test_each_stray_is_named_by_its_path():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)).to("meta")
    model[1].tables = {"pos": [torch.ones(1)]}
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.state[model[0].bias]["momentum_buffer"] = torch.ones(2)
    batch = {"x": torch.ones(1, device="meta"), "mask": Pair(None, torch.ones(1))}

    with pytest.raises(AssertionError) as caught:
        assert_same_device(model, optimizer, batch, [torch.ones(1)])

    assert str(caught.value).split("\n") == [
        "tensors are on different devices: model[0].weight and 6 more are on meta, but",
        '  model[1].tables["pos"][0] is on cpu',
        '  optimizer.state[model[0].bias]["momentum_buffer"] is on cpu',
        '  batch["mask"].second is on cpu',
        "  objs[3][0] is on cpu",
    ]


def test_arguments_without_names_go_by_position():
    tensors = [torch.ones(1), torch.ones(1, device="meta")]
    with pytest.raises(AssertionError, match=r"objs\[1\] is on meta, but\n  objs\[0\] is on cpu"):
        assert_same_device(*tensors)
    with pytest.raises(AssertionError, match=r"objs\[0\] is on cpu"):
        exec("assert_same_device(tensors[0], tensors[1])")
    assert_same_device()
    assert_same_device(tensors[0], None, "text")


def test_device_of_needs_exactly_one_device():
    batch = [torch.ones(1), torch.ones(1, device="meta")]
    with pytest.raises(ValueError, match=r"batch\[0\] is on cpu"):
        device_of(batch)
    with pytest.raises(ValueError, match="no tensor in this ReLU"):
        device_of(nn.ReLU())


def test_a_bad_device_is_refused_before_anything_moves():
    model = nn.Linear(1, 1)
    with pytest.raises(RuntimeError, match="gpu"):
        to_device(model, "gpu")
    assert model.weight.is_cpu
