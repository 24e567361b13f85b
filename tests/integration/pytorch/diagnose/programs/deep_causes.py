"""Programs whose cause is not the line that made the stray. They are marked as in bugs.py."""

HELPERS = {
    "helper_called_without_its_device": """
        def ramp(size, device="cpu"):
            return torch.arange(size, device=device)
        def padded(size, where=None):
            return ramp(size + 1, where)[1:]
        x = torch.ones(3).cuda()
        x + padded(3, where=x.device)
        x + padded(3)  # cause: factory-without-device
    """,
    "helper_that_is_asked_for_the_cpu": """
        def ramp(size, device):
            return torch.arange(size, device=device)
        steps = ramp(3, "cpu")  # cause: factory-without-device
        torch.ones(3).cuda() + steps
    """,
    "helper_whose_other_caller_moves_the_result": """
        def mask(size):
            return torch.ones(size)
        x, first = torch.ones(3).cuda(), mask(3)
        x * first.cuda()
        x * mask(3)  # cause: input-not-moved
    """,
    "helper_with_no_other_caller": """
        def mask(size):
            return torch.ones(size)  # cause: factory-without-device
        torch.ones(3).cuda() * mask(3)
    """,
    "helper_that_moves_to_the_cpu": """
        def for_logging(x):
            return x.detach().cpu()
        x = torch.ones(3).cuda()
        print(for_logging(x))
        mean = for_logging(x)  # cause: moved-to-cpu
        x - mean
    """,
    "helper_that_spells_out_a_gpu": """
        def device_and_size(x):
            device = "cuda" if x.is_cuda else "cpu"  # cause: wrong-gpu
            return device, len(x)
        def total(x):
            device, size = device_and_size(x)
            return torch.zeros(size, device=device) + x
        total(nn.Linear(3, 3).cuda(1)(torch.ones(3).cuda(1)))
    """,
    "attribute_from_a_helper": """
        def adjacency(size):
            return torch.eye(size).to_sparse().coalesce()
        class Graph(nn.Linear):
            def __init__(self):
                super().__init__(3, 3)
                self.edges = adjacency(3)  # cause: left-behind-attribute model.edges
            def forward(self, x):
                return torch.sparse.mm(self.edges, super().forward(x))
        model = Graph().cuda()
        model(torch.ones(3, 3).cuda()).sum().backward()
    """,
    "attribute_from_a_checkpoint": """
        file = io.BytesIO()
        torch.save({"mean": torch.zeros(3)}, file)
        class Centred(nn.Module):
            def __init__(self):
                super().__init__()
                saved = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
                self.mean = saved["mean"]  # cause: left-behind-attribute
            def forward(self, x):
                return x - self.mean
        Centred().cuda()(torch.ones(3).cuda())
    """,
    "layer_that_a_helper_builds_in_forward": """
        def make_norm(width):
            return nn.LayerNorm(width)
        class Net(nn.Module):
            def forward(self, x):
                norm = make_norm(3)  # cause: created-after-move
                return norm(x)
        Net().cuda()(torch.ones(2, 3).cuda())
    """,
    "layer_added_on_first_use": """
        class Net(nn.Module):
            def prepare(self):
                self.layer = nn.Linear(3, 3)  # cause: created-after-move
            def forward(self, x):
                self.prepare()
                return self.layer(x)
        Net().cuda()(torch.ones(2, 3).cuda())
    """,
    "batch_whose_own_move_skips_a_field": """
        @dataclasses.dataclass
        class Batch:
            x: torch.Tensor
            edges: torch.Tensor
            def to(self, device):
                return dataclasses.replace(self, x=self.x.to(device))  # cause: input-not-moved batch.edges
        batch = Batch(torch.ones(3, 3), torch.eye(3).to_sparse_csr()).to("cuda")
        batch.edges @ batch.x
    """,
}

STALE_DEVICES = {
    "device_read_in_a_method_that_has_returned": """
        class Net(nn.Linear):
            def __init__(self, device="cpu"):
                super().__init__(3, 3, device=device)
                self.device = device  # cause: stale-device
            def starts(self):
                return [torch.ones(3).to(self.device) for _ in range(2)]
            def forward(self, x):
                return super().forward(x) + self.starts()[0]
        Net().cuda()(torch.ones(3).cuda())
    """,
    "device_behind_a_property_and_a_helper": """
        def zeros(device):
            return torch.zeros(3, device=device)
        class Meter(nn.Module):
            def __init__(self):
                super().__init__()
                self._device = torch.device("cpu")  # cause: stale-device
                self.register_buffer("total", torch.zeros(3))
            @property
            def device(self):
                '''Where the meter is.'''
                return self._device
            def update(self):
                device = self.device
                self.total += zeros(device)
        Meter().cuda().update()
    """,
    "device_of_a_model_that_never_moved": """
        class Net(nn.Linear):
            def __init__(self):
                super().__init__(3, 3)
                self.device = "cpu"
            def forward(self, x):
                return x + torch.ones(3, device=self.device)  # cause: factory-without-device
        Net()(torch.ones(3).cuda())
    """,
}

CALLABLES = {
    "lambda_in_one_of_two_branches": """
        class Block(nn.Module):
            def __init__(self, projects):
                super().__init__()
                self.layer = nn.Linear(3, 3)
                if not projects:
                    self.shortcut = lambda x: x
                else:
                    self.shortcut = lambda x: self.layer(x)  # cause: replica-closure
            def forward(self, x):
                return x + self.shortcut(x)
        nn.DataParallel(Block(True).cuda())(torch.ones(4, 3).cuda()).sum().backward()
    """,
    "partial_that_holds_a_weight": """
        import functools
        class Tied(nn.Embedding):
            def __init__(self):
                super().__init__(3, 3)
                self.score = functools.partial(F.linear, weight=self.weight)  # cause: replica-closure
            def forward(self, words):
                return self.score(super().forward(words))
        nn.DataParallel(Tied().cuda())(torch.tensor([0, 1]).cuda())
    """,
    "layer_inside_a_cache": """
        import functools
        class Cached(nn.Module):
            def __init__(self, network):
                super().__init__()
                self.network = functools.lru_cache(network)  # cause: unregistered-module
            def forward(self, x):
                return self.network(x)
        Cached(nn.Linear(3, 3)).cuda()(torch.ones(3).cuda())
    """,
    "gradient_that_backward_leaves_on_the_cpu": """
        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(context, factor, x):
                return x * factor
            @staticmethod
            def backward(context, gradient):
                unrelated = torch.ones(1).cuda()
                slope = torch.full((3,), 2.0)  # cause: factory-without-device
                return None, slope
        x = torch.ones(3, device="cuda", requires_grad=True)
        Scale.apply(2, x).sum().backward()
        assert x.grad.is_cuda and x.grad.tolist() == [2, 2, 2]
    """,
    "failure_before_the_constructor_of_module": """
        class Masked(nn.Module):
            def __init__(self, edges):
                paths = edges @ edges  # cause: unsupported-dtype
                super().__init__()
                self.register_buffer("paths", paths)
        class Flow(nn.Module):
            def __init__(self):
                layer = Masked(torch.ones(2, 2, dtype=torch.int32, device="cuda"))
                super().__init__()
        Flow()
    """,
}

DEEP_CAUSES = HELPERS | STALE_DEVICES | CALLABLES
