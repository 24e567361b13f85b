import torch
from torch import nn


def _ones():
    return torch.ones(4, device="cuda")


def a_value_is_read_during_the_capture():
    x = _ones()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        shares = x / x.sum().item()  # graph-capture
    graph.replay()
    assert shares.tolist() == [0.25] * 4


def a_constant_is_uploaded_during_the_capture():
    x = _ones()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x * torch.tensor([2.0], device="cuda")  # graph-capture


def the_optimizer_is_not_capturable():
    model, x = nn.Linear(4, 2).cuda(), _ones()
    optimizer = torch.optim.Adam(model.parameters())  # cause
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        model(x).sum().backward()
        optimizer.step()  # graph-capture


def a_stray_within_a_capture_is_one_mistake():
    x = _ones()
    bias = torch.ones(4)  # cause
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x + bias  # factory-without-device


def an_input_is_rebound_in_a_loop():
    model, x = nn.Linear(4, 2).cuda(), _ones()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = model(x)
    for batch in torch.rand(3, 4):
        x = batch.cuda()  # cause
        graph.replay()  # stale-graph-input
    assert torch.equal(result, model(_ones()))


def an_attribute_is_rebound():
    class Runner:
        def __init__(self):
            self.batch, self.graph = _ones(), torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.result = self.batch * 2

        def __call__(self, batch):
            self.batch = batch.cuda()  # cause
            self.graph.replay()  # stale-graph-input

    Runner()(torch.zeros(4))


def an_input_is_freed():
    x = _ones()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        x * 2
    del x  # cause
    graph.replay()  # stale-graph-input


def an_earlier_steps_result_is_used():
    double = torch.compile(lambda x: x * 2, mode="reduce-overhead")
    first = double(_ones())  # cause
    second = double(_ones())
    first + second  # overwritten-graph-output


def a_name_is_used_again_while_the_input_lives_on():
    x = _ones()
    inputs = {"x": x}
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        doubled = x * 2
    x = torch.rand(4, device="cuda")
    inputs["x"].copy_(x)
    graph.replay()
    assert torch.equal(doubled, x * 2)


def a_graph_for_each_batch_size():
    graphs = {}
    for size in 1, 2, 4:
        x, graph = torch.ones(size, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            graphs[size] = graph, x, x * 2
    for graph, _, _ in graphs.values():
        graph.replay()
