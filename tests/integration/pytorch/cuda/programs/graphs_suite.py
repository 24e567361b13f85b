"""CUDA graphs that are used rightly give what the same code gives without them. It runs on virtual GPUs."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def noise(*shape):
    return torch.randn(shape, device="cuda")


def small_model():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3)).cuda()


def test_a_capture_runs_nothing_and_a_replay_no_python():
    total, graph, rounds = torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        rounds.append(1)
        total += len(rounds)
        doubled = total[:1] * 2
    assert not torch.cuda.is_current_stream_capturing()
    assert total.tolist() == [0, 0]
    for _ in range(3):
        graph.replay()
    assert (total.tolist(), doubled.tolist(), rounds) == ([3, 3], [6], [1])


@pytest.mark.parametrize("options", [{"capturable": True}, {"capturable": True, "fused": True}])
def test_a_whole_training_step(options):
    model = small_model()
    plain = copy.deepcopy(model)
    optimizers = {each: torch.optim.AdamW(each.parameters(), 0.1, **options) for each in (model, plain)}
    inputs, labels = noise(8, 4), torch.randint(3, (8,), device="cuda")

    def step(which):
        optimizers[which].zero_grad()
        loss = nn.functional.cross_entropy(which(inputs), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(which.parameters(), 1.0)
        optimizers[which].step()
        return loss.detach()

    assert_close(step(model), step(plain))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = step(model)
    for _ in range(3):
        inputs.copy_(noise(8, 4))
        graph.replay()
        assert_close(loss, step(plain))
    assert_close(model.state_dict(), plain.state_dict())


def test_autocast_attention_and_a_recurrent_layer():
    encoder = nn.TransformerEncoderLayer(16, 2, 16, dropout=0, batch_first=True).cuda()
    recurrent, x = nn.LSTM(16, 4).cuda(), noise(2, 5, 16)

    @torch.autocast("cuda", torch.bfloat16, cache_enabled=False)
    def forward():
        return recurrent(encoder(x))[0]

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = forward()
    x.normal_()
    graph.replay()
    assert_close(result, forward())


def test_each_replay_draws_new_random_numbers():
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        drawn = torch.rand(8, device="cuda")
    graph.replay()
    first = drawn.clone()
    graph.replay()
    assert not torch.equal(first, drawn)


def test_inputs_may_hold_anything_during_the_capture():
    table, ids = noise(5, 2), torch.full((3,), 99, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        rows = nn.functional.embedding(ids, table)
    ids.fill_(4)
    graph.replay()
    assert_close(rows, table[4].expand(3, 2))


def test_pinned_copies_side_streams_and_a_shared_pool():
    source, target, side = torch.ones(2).pin_memory(), torch.zeros(2).pin_memory(), torch.cuda.Stream()
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        uploaded = source.to("cuda", non_blocking=True)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            doubled = uploaded * 2
        torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(second, pool=first.pool()):
        target.copy_(doubled + 1, non_blocking=True)
    torch.cuda.synchronize()
    source.fill_(5)
    first.replay()
    second.replay()
    torch.cuda.synchronize()
    assert target.tolist() == [11, 11]


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node")  # torch warms up on another stream
def test_graphed_callables():
    plain = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).cuda()
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(plain), (noise(8, 4).requires_grad_(),))
    for _ in range(2):
        x = noise(8, 4).requires_grad_()
        got, wanted = (
            torch.autograd.grad(each(x).square().sum(), (x, *each.parameters())) for each in (graphed, plain)
        )
        assert_close(got, wanted)


FORBIDDEN = {
    "item": lambda x: x.sum().item(),
    "condition": lambda x: bool(x.any()),
    "boolean mask": lambda x: x[x > 0],
    "unique": lambda x: x.unique(),
    "synchronize": lambda x: torch.cuda.synchronize(),
    "download": lambda x: x.cpu(),
    "constant": lambda x: torch.tensor([1.0], device="cuda"),
}


@pytest.mark.parametrize("name", FORBIDDEN)
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_what_a_capture_forbids(name):
    x, graph = noise(4), torch.cuda.CUDAGraph()
    # A failed capture leaves its stream current, so an outer context puts the old one back.
    with torch.cuda.stream(torch.cuda.current_stream()), pytest.raises(RuntimeError, match="captur"):  # noqa: SIM117
        with torch.cuda.graph(graph):
            FORBIDDEN[name](x)
    assert not torch.cuda.is_current_stream_capturing()
    FORBIDDEN[name](x)


def test_a_graph_without_a_capture():
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        torch.cuda.CUDAGraph().replay()
    with pytest.raises(RuntimeError, match="non-default stream"):
        torch.cuda.CUDAGraph().capture_begin()


def test_training_with_reduced_overhead():
    model = small_model()
    plain = copy.deepcopy(model)
    losses = {torch.compile(model, mode="reduce-overhead"): [], plain: []}
    batches = noise(4, 8, 4)
    for which, history in losses.items():
        optimizer = torch.optim.SGD(which.parameters(), 0.1)
        for batch in batches:
            optimizer.zero_grad()
            loss = which(batch).square().mean()
            loss.backward()
            optimizer.step()
            history.append(loss.item())
    assert_close(*losses.values())


def test_results_of_reduced_overhead_last_for_one_step():
    double = torch.compile(lambda x: x * 2, mode="reduce-overhead")
    x, kept = noise(3), []
    for _ in range(3):
        torch.compiler.cudagraph_mark_step_begin()
        kept.append(double(double(x)).clone())
    assert_close(torch.stack(kept), 4 * x.expand(3, 3))


def test_inductor_from_a_back_end_of_the_programs_own():
    from torch._inductor.compile_fx import compile_fx

    layer, x = nn.Linear(4, 2).cuda(), noise(3, 4)
    compiled = torch.compile(layer, backend=lambda graph, inputs: compile_fx(graph, inputs))
    got, wanted = (torch.autograd.grad(each(x).sin().sum(), layer.weight) for each in (compiled, layer))
    assert_close(got, wanted)
    assert_close(torch._inductor.compile(torch.fx.symbolic_trace(layer), [x])(x), layer(x))
