"""Programs with device bugs. `# cause: CODE` marks each line to be blamed, and may add the stray's name.

Their asserts hold once the bugs are repaired, so they also check the values that --keep-going computes.
`# stops` marks a program that --keep-going cannot finish. The labels are model-labelled.
"""

INPUTS = {
    "labels_from_a_loader": """
        loader = DataLoader(TensorDataset(torch.randn(8, 3), torch.arange(8) % 2), batch_size=4)
        model = nn.Linear(3, 2).cuda()
        for x, y in loader:  # cause: input-not-moved y
            F.cross_entropy(model(x.cuda()), y).backward()
    """,
    "two_loops_over_one_loader": """
        loader = DataLoader(TensorDataset(torch.randn(4, 3)), batch_size=2)
        for (x,) in loader:  # cause: input-not-moved
            torch.ones(3).cuda() * x
        for (x,) in loader:  # cause: input-not-moved
            torch.ones(3).cuda() * x
    """,
    "key_of_a_batch_from_a_worker": """
        rows = [{"x": torch.randn(3), "mask": torch.ones(3)} for _ in range(4)]
        for batch in DataLoader(rows, batch_size=2, num_workers=1):  # cause: input-not-moved batch["mask"]
            batch["x"].cuda() * batch["mask"]
    """,
    "batch_from_the_pinning_thread": """
        loader = DataLoader(TensorDataset(torch.randn(4, 3)), batch_size=2, num_workers=1, pin_memory=True)
        for (x,) in loader:  # cause: input-not-moved x
            torch.ones(3).cuda() * x
    """,
    "target_computed_from_moved_data": """
        x = torch.randn(8, 3)
        y = x.sum(1, keepdim=True)  # cause: input-not-moved y
        F.mse_loss(nn.Linear(3, 1).cuda()(x.cuda()), y)
    """,
    "weights_counted_from_the_dataset": """
        labels = torch.tensor([0, 0, 0, 1])
        weights = 1 / torch.bincount(labels)  # cause: input-not-moved weights
        for (y,) in DataLoader(TensorDataset(labels), batch_size=2):
            F.cross_entropy(torch.ones(2, 2).cuda(), y.cuda(), weight=weights)
    """,
    "sent_to_a_default_device": """
        def predict(model, x, device="cpu"):
            x = x.to(device)  # cause: moved-to-cpu
            return model(x)
        predict(nn.Linear(3, 1).cuda(), torch.rand(3))
    """,
    "sent_to_the_cpu_for_a_reference": """
        model, device = nn.Linear(3, 1), "cpu"
        x = torch.rand(3)  # cause: input-not-moved
        model(x.to(device))
        model.cuda()(x)
    """,
    "through_numpy_and_back": """
        x = torch.randn(4).cuda()
        smooth = torch.from_numpy(np.cumsum(x.cpu().numpy()))  # cause: input-not-moved
        assert torch.allclose((smooth * 2 - x)[0], x[0])
    """,
    "field_of_a_dataclass": """
        @dataclasses.dataclass(slots=True)
        class Batch:
            x: torch.Tensor
            weight: torch.Tensor
        weight = torch.rand(3)  # cause: factory-without-device batch.weight
        batch = Batch(torch.ones(3).cuda(), weight)
        batch.x * batch.weight
    """,
    "the_use_decides_the_code_and_not_the_factory": """
        model = nn.Linear(3, 3).cuda()
        random_input = torch.randn(3)  # cause: input-not-moved random_input
        plain_input = torch.ones(3)  # cause: input-not-moved plain_input
        random_term = torch.randn(3)  # cause: factory-without-device random_term
        plain_term = torch.ones(3)  # cause: factory-without-device plain_term
        first = model(random_input)
        second = model(plain_input)
        first + random_term
        second + plain_term
    """,
    "two_inputs_of_one_layer": """
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x)
        model = Net(3, 1).cuda()
        train = torch.rand(3)  # cause: input-not-moved train
        test = torch.rand(3)  # cause: input-not-moved test
        model(train)
        model(test)
    """,
    "dropped_move": """
        x = torch.ones(2, 3)
        x.cuda().float()  # cause: discarded-move x
        nn.Linear(3, 1).cuda()(x)
    """,
    "cleaned_up_on_the_way_out": """
        model = nn.Linear(3, 1).cuda()
        try:
            model(torch.rand(2, 3))  # cause: input-not-moved
        finally:
            model.cpu()
    """,
    "dropped_move_in_a_loop": """
        batch = {"a": torch.ones(3), "b": torch.ones(3)}
        for value in batch.values():
            value = value.to("cuda")  # cause: discarded-move batch["a"]
        torch.ones(3).cuda() + batch["a"]
    """,
    "dropped_move_to_the_cpu": """
        scores = torch.ones(3).cuda()
        scores.cpu()  # cause: discarded-move scores
        assert scores.numpy().sum() == 3
    """,
    "sparse_adjacency": """
        adjacency = torch.eye(3).to_sparse()  # cause: factory-without-device adjacency
        assert torch.sparse.mm(adjacency, torch.ones(3, 2).cuda()).sum() == 6
    """,
    "input_of_a_scripted_module": """
        model = torch.jit.script(nn.Linear(3, 1)).cuda()
        x = torch.ones(2, 3)  # cause: input-not-moved x
        assert model(x).is_cuda
    """,
    "operator_called_by_its_schema": """
        # stops
        x = torch.rand(3)  # cause: factory-without-device x
        torch.ops.aten.add.Tensor(torch.ones(3).cuda(), x)
    """,
    "inside_grad_and_vmap": """
        w = torch.ones(3)  # cause: factory-without-device w
        slopes = torch.func.vmap(torch.func.grad(lambda x: (x * w).sum()))(torch.ones(2, 3).cuda())
        assert slopes.sum() == 6
    """,
}

MODULES = {
    "whole_model": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first = nn.Conv1d(1, 2, 1)
                self.norm = nn.BatchNorm1d(2)
                self.last = nn.Linear(3, 1)
            def forward(self, x):
                return self.last(self.norm(self.first(x)))
        model = Net()  # cause: model-not-moved model.first.weight
        twin, x = copy.deepcopy(model), torch.randn(4, 1, 3)
        model(x.cuda()).square().sum().backward()
        twin(x).square().sum().backward()
        assert torch.allclose(model.norm.running_mean, twin.norm.running_mean, atol=1e-6)
        assert torch.allclose(model.last.weight.grad, twin.last.weight.grad, atol=1e-5)
    """,
    "model_and_input_beside_a_moved_target": """
        model = nn.Linear(3, 1)  # cause: model-not-moved
        F.mse_loss(model(torch.ones(2, 3)), torch.ones(2, 1).cuda())
    """,
    "model_of_cloned_layers": """
        layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        model = nn.TransformerEncoder(layer, 2)  # cause: model-not-moved
        model(torch.ones(1, 3, 4).cuda())
    """,
    "one_part_of_a_model": """
        class Critic(nn.Module):
            def __init__(self):
                super().__init__()
                self.first = nn.Linear(3, 3)
                self.second = nn.Linear(3, 1)
            def forward(self, x):
                return self.second(self.first(x))
        class Agent(nn.Module):
            def __init__(self):
                super().__init__()
                self.critic = Critic()  # cause: model-not-moved agent.critic.first.weight
                self.actor = nn.Linear(3, 3)
        agent = Agent()
        agent.critic(agent.actor.cuda()(torch.ones(3).cuda()))
    """,
    "metric_that_moves_its_own_state": """
        class Total(nn.Module):
            def __init__(self):
                super().__init__()
                self.sum = copy.deepcopy(torch.zeros(3))
            def _apply(self, move):
                self.sum = move(self.sum)
                return self
        total = Total()  # cause: model-not-moved total.sum
        total.sum += torch.ones(3).cuda()
    """,
    "replaced_head": """
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)).cuda()
        model[1] = nn.Linear(3, 1)  # cause: created-after-move model[1].weight
        model(torch.ones(2, 3).cuda())
    """,
    "layer_made_in_forward": """
        class Net(nn.Module):
            def forward(self, x):
                return nn.Linear(3, 1)(x)  # cause: created-after-move
        Net().cuda()(torch.ones(2, 3).cuda())
    """,
    "layers_on_several_lines_of_a_list": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = [
                    nn.Linear(3, 3),  # cause: unregistered-module model.layers[0].weight
                    nn.Linear(3, 3),
                ]
            def forward(self, x):
                x = self.layers[0](x)
                return self.layers[1](x)
        model = Net().cuda()
        model(torch.ones(2, 3).cuda())
    """,
    "parameters_in_a_dict": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.gains = {"a": nn.Parameter(torch.ones(3))}  # cause: unregistered-module net.gains["a"]
        net = Net().cuda()
        (net.gains["a"] * torch.full((3,), 2.0).cuda()).sum().backward()
        assert net.gains["a"].grad.tolist() == [2, 2, 2]
    """,
    "nested_attribute": """
        class Encoder(nn.Module):
            def __init__(self):
                super().__init__()
                self.pos = torch.arange(8.0)  # cause: left-behind-attribute model.encoder.pos
            def forward(self, x):
                return x + self.pos[: len(x)]
        model = nn.ModuleDict({"encoder": Encoder(), "head": nn.Linear(3, 1)}).cuda()
        assert model.encoder(torch.ones(3).cuda()).tolist() == [1, 2, 3]
    """,
    "two_attributes_on_one_line": """
        class Normalise(nn.Module):
            def __init__(self):
                super().__init__()
                self.mean = torch.ones(3)  # cause: left-behind-attribute
                self.std = torch.full((3,), 2.0)
            def forward(self, x):
                return (x - self.mean) / self.std
        assert Normalise().cuda()(torch.full((3,), 5.0).cuda()).tolist() == [2, 2, 2]
    """,
    "attribute_set_in_a_method": """
        class Cell(nn.Module):
            def reset(self):
                self.state = torch.zeros(3)  # cause: left-behind-attribute cell.state
            def forward(self, x):
                self.state = self.state + x
                return self.state
        cell = Cell().cuda()
        cell.reset()
        assert cell(cell(torch.ones(3).cuda())).tolist() == [2, 2, 2]
    """,
    "weight_of_a_loss": """
        loss = nn.BCEWithLogitsLoss(pos_weight=torch.ones(3))  # cause: model-not-moved loss.pos_weight
        loss(torch.ones(2, 3).cuda(), torch.ones(2, 3).cuda())
    """,
    "pruning_mask_made_before_the_move": """
        model = nn.Linear(3, 3)
        masks = [p.detach().abs() > 0.1 for p in model.parameters()]  # cause: stale-copy
        model.cuda()
        for p, mask in zip(model.parameters(), masks):
            p.data.mul_(mask)
    """,
    "state_dict_kept_from_before_the_move": """
        model = nn.Linear(3, 3)
        initial = model.state_dict()  # cause: stale-copy initial["weight"]
        model.cuda()
        assert (model.weight - initial["weight"]).abs().sum() == 0
    """,
    "lazy_cache": """
        class Rotary(nn.Module):
            def __init__(self):
                super().__init__()
                self.gain, self.cached = nn.Parameter(torch.ones(3)), None
            def forward(self, x):
                if self.cached is None:
                    self.cached = torch.arange(3, device=x.device).cos()  # cause: stale-copy model.cached
                return x * self.cached
        model = Rotary()
        model(torch.ones(3))
        model.cuda()(torch.ones(3).cuda())
    """,
    "left_on_the_cpu_after_saving": """
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)).cuda()
        torch.save(model.cpu().state_dict(), io.BytesIO())  # cause: moved-to-cpu model[0].weight
        model(torch.ones(2, 3).cuda())
    """,
    "whole_model_loaded_onto_the_cpu": """
        torch.save(nn.Linear(3, 1).cuda(), "model.pt")
        model = torch.load("model.pt", map_location="cpu", weights_only=False)  # cause: checkpoint-location
        model(torch.ones(2, 3).cuda())
    """,
    "self_device": """
        # stops
        class Net(nn.Module):
            def forward(self, x):
                return x + torch.ones(3, device=self.device)  # cause: missing-device-attribute
        Net().cuda()(torch.ones(3).cuda())
    """,
}

TRAINING = {
    "optimizer_resumed_before_the_move": """
        def step(model, optimizer, x):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
        first = nn.Linear(3, 1)
        old = torch.optim.Adam(first.parameters())
        step(first, old, torch.ones(3))
        model, saved = copy.deepcopy(first), copy.deepcopy(old.state_dict())
        optimizer = torch.optim.Adam(model.parameters())
        optimizer.load_state_dict(saved)
        model.cuda()  # cause: optimizer-state optimizer.state[…]["exp_avg"]
        for _ in range(3):
            step(model, optimizer, torch.ones(3).cuda())
            step(first, old, torch.ones(3))
        assert torch.allclose(model.weight.cpu(), first.weight)
    """,
    "momentum_from_steps_on_the_cpu": """
        model = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)
        model(torch.ones(3)).backward()
        optimizer.step()
        model.cuda()  # cause: optimizer-state
        optimizer.step()
    """,
    "gradient_assigned": """
        w = torch.ones(3, device="cuda", requires_grad=True)
        w.grad = torch.ones(3)  # cause: factory-without-device
        assert w.grad.is_cuda
    """,
    "gradient_given_to_backward": """
        w = torch.ones(3, device="cuda", requires_grad=True)
        (w * 2).backward(torch.ones(3))  # cause: factory-without-device
        assert w.grad.tolist() == [2, 2, 2]
    """,
    "custom_backward_uses_a_stray": """
        class Mask(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.clone()
            @staticmethod
            def backward(ctx, grad):
                keep = torch.tensor([1.0, 0.0])  # cause: factory-without-device keep
                return grad * keep
        w = torch.ones(2, device="cuda", requires_grad=True)
        Mask.apply(w).sum().backward()
        assert w.grad.tolist() == [1, 0]
    """,
    "custom_backward_returns_a_stray": """
        class Through(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.round()
            @staticmethod
            def backward(ctx, grad):
                return torch.ones(grad.shape)  # cause: factory-without-device
        Through.apply(torch.ones(2, device="cuda", requires_grad=True)).sum().backward()
    """,
    "moved_between_forward_and_backward": """
        # stops
        model = nn.LayerNorm(3).cuda()
        loss = (model.weight * torch.ones(3, requires_grad=True).cuda()).sum()
        model.cpu()  # cause: moved-to-cpu
        loss.backward()
    """,
    "leaf_moved_and_optimized": """
        w = torch.zeros(1, requires_grad=True).cuda()  # cause: moved-parameter w
        optimizer = torch.optim.SGD([w], lr=1.0)
        w.sum().backward()
        optimizer.step()
        assert w.item() == -1
    """,
    "gradient_of_a_moved_leaf": """
        # stops
        image = torch.zeros(3, requires_grad=True)
        image = image.to("cuda")  # cause: moved-parameter image
        image.sum().backward()
        image.grad.sign()
    """,
    "only_parameter_moved_out_of_its_module": """
        # stops
        class Temperature(nn.Module):
            def __init__(self):
                super().__init__()
                self.t = nn.Parameter(torch.ones(1)).cuda()  # cause: moved-parameter model.t
        model = Temperature()
        torch.optim.SGD(model.parameters(), lr=1.0)
    """,
    "accumulator_written_in_place": """
        def total(rows):
            sums = torch.zeros(3)  # cause: factory-without-device sums
            for row in rows:
                sums += row
                sums[:1].add_(row[:1])
            return sums
        w = torch.ones(3, device="cuda", requires_grad=True)
        sums = total([w, w])
        sums.sum().backward()
        assert sums.tolist() == [4, 2, 2] and w.grad.tolist() == [4, 2, 2]
    """,
    "values_assigned_through_indices": """
        def fill(x):
            fresh = torch.full((2,), 7.0)  # cause: factory-without-device fresh
            x[torch.tensor([0, 2])] = fresh
            return x
        assert fill(torch.zeros(3).cuda()).tolist() == [7, 0, 7]
    """,
    "out_argument": """
        def add(x):
            result = torch.empty(3)  # cause: factory-without-device result
            torch.add(x, x, out=result)
            return result
        assert add(torch.ones(3).cuda()).tolist() == [2, 2, 2]
    """,
    "table_indexed_and_then_used": """
        def scale(x, t):
            table = torch.linspace(0, 1, 3)  # cause: factory-without-device table
            picked = table[t]
            return x * picked
        assert scale(torch.ones(2).cuda(), torch.tensor([1, 2]).cuda()).tolist() == [0.5, 1]
    """,
    "both_halves_of_a_hidden_state": """
        def run(lstm, x):
            h = torch.zeros(1, 2, 4)  # cause: factory-without-device h
            c = torch.zeros(1, 2, 4)
            return lstm(x, (h, c))
        run(nn.LSTM(3, 4).cuda(), torch.ones(5, 2, 3).cuda())
    """,
    "mask_of_a_transformer": """
        def encode(layer, x):
            mask = nn.Transformer.generate_square_subsequent_mask(5)  # cause: factory-without-device mask
            return layer(x, src_mask=mask)
        encode(nn.TransformerEncoderLayer(4, 2, 8).cuda(), torch.ones(5, 2, 4).cuda())
    """,
    "parameters_of_a_distribution": """
        def divergence(mean):
            prior = torch.distributions.Normal(torch.zeros(3), torch.ones(3))  # cause: factory-without-device
            return torch.distributions.kl_divergence(torch.distributions.Normal(mean, mean.exp()), prior)
        assert divergence(torch.zeros(3).cuda()).sum() == 0
    """,
    "empty_start_of_a_concatenation": """
        def collect(parts):
            everything = torch.tensor([])  # cause: factory-without-device everything
            for part in parts:
                everything = torch.cat([everything, part])
            return everything
        assert len(collect([torch.ones(2).cuda()] * 3)) == 6
    """,
    "cast_that_also_moves": """
        x = torch.ones(3).cuda()
        labels = x.type(torch.LongTensor)  # cause: moved-to-cpu labels
        assert (x == labels).all()
    """,
    "three_bugs": """
        def noisy(x):
            noise = torch.zeros(3)  # cause: factory-without-device noise
            return x + noise
        model = nn.Linear(3, 1)  # cause: model-not-moved
        for _ in range(3):
            y = model(noisy(torch.ones(3).cuda()))
            y.detach().numpy()  # cause: numpy-conversion
    """,
}

REFUSALS = {
    "numpy_function_given_a_result": """
        def report(scores):
            return np.mean(np.asarray(scores))
        scores = nn.Identity()(torch.ones(3).cuda() * 2)  # cause: numpy-conversion scores
        assert report(scores) == 2
    """,
    "numpy_on_a_list_of_losses": """
        losses = [torch.ones(()).cuda() for _ in range(3)]
        assert np.mean(losses) == 1  # cause: numpy-conversion
    """,
    "lengths_of_a_packed_sequence": """
        tokens = torch.ones(2, 3).cuda()
        lengths = (tokens > 0).sum(1)  # cause: must-be-on-cpu lengths
        nn.utils.rnn.pack_padded_sequence(tokens, lengths, batch_first=True)
    """,
    "random_state_loaded_onto_the_gpu": """
        torch.save({"rng": torch.get_rng_state()}, "state.pt")
        saved = torch.load("state.pt", map_location="cuda")  # cause: checkpoint-location saved["rng"]
        torch.set_rng_state(saved["rng"])
    """,
    "gpu_data_in_a_forked_worker": """
        # stops
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 2
            def __getitem__(self, index):
                return torch.ones(3).cuda()  # cause: cuda-in-fork
        torch.ones(1).cuda()
        list(DataLoader(Rows(), num_workers=1, pin_memory=True))
    """,
    "seeded_noise": """
        generator = torch.Generator().manual_seed(1)  # cause: generator-device generator
        noise = torch.randn(3, device="cuda", generator=generator)
        assert noise.is_cuda and torch.equal(noise.cpu(), torch.randn(3, generator=generator.manual_seed(1)))
    """,
    "global_generator": """
        generator = torch.manual_seed(1)  # cause: generator-device generator
        assert torch.randn(3, device="cuda", generator=generator).is_cuda
    """,
    "split_under_a_default_type": """
        torch.set_default_device("cuda")  # cause: generator-device
        assert len(torch.utils.data.random_split(range(4), [2, 2])[0]) == 2
    """,
    "integer_product": """
        counts = torch.ones(2, 2, dtype=torch.long).cuda()
        product = torch.mm(counts, counts)  # cause: unsupported-dtype
        assert product.is_cuda and product.tolist() == [[2, 2], [2, 2]]
    """,
    "gpu_number_in_an_option": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--gpu-id", type=int, default=3)  # cause: missing-gpu
        def train(where):
            return torch.ones(3).to(where) + torch.ones(3, device=where)
        assert train(f"cuda:{parser.parse_args([]).gpu_id}").is_cuda
    """,
    "gpu_number_computed": """
        def pick():
            return f"cuda:{torch.cuda.device_count()}"  # cause: missing-gpu
        where = pick()
        torch.ones(1).to(where)
    """,
    "gpu_dataset_in_a_forked_worker": """
        # stops
        data = torch.ones(4, 3).cuda()  # cause: cuda-in-fork
        list(DataLoader(TensorDataset(data), batch_size=2, num_workers=1))
    """,
    "attribute_recorded_by_a_trace": """
        class Shift(nn.Module):
            def __init__(self):
                super().__init__()
                self.offset = torch.ones(3)  # cause: stale-copy
            def forward(self, x):
                return x + self.offset
        traced = torch.jit.trace(Shift(), torch.ones(3)).cuda()
        assert traced(torch.ones(3).cuda()).tolist() == [2, 2, 2]
    """,
    "gpu_number_in_a_dict": """
        config = {"seed": 2, "device": "cuda:2"}  # cause: missing-gpu
        nn.Linear(1, 1).to(config["device"])
    """,
    "current_gpu_set_to_a_missing_one": """
        torch.cuda.set_device(5)  # cause: missing-gpu
        torch.ones(1).cuda()
    """,
    "checkpoint_from_a_bigger_machine": """
        buffer = io.BytesIO()
        torch.save(torch.ones(1).cuda(1), buffer, _use_new_zipfile_serialization=False)
        foreign = io.BytesIO(buffer.getvalue().replace(b"cuda:1", b"cuda:7"))
        assert torch.load(foreign).is_cuda  # cause: checkpoint-location
    """,
    "legacy_constructor_given_a_gpu_tensor": """
        x = torch.LongTensor(torch.ones(2, dtype=torch.long).cuda())  # cause: legacy-constructor
        assert x.is_cuda and x.tolist() == [1, 1]
    """,
    "default_gpu_beside_another": """
        model = nn.Linear(3, 1).to("cuda:1")
        x = torch.ones(3).cuda()  # cause: wrong-gpu x
        assert model(x).device.index == 1
    """,
    "stage_boundary_not_crossed": """
        first, second = nn.Linear(3, 3).to("cuda:0"), nn.Linear(3, 1).to("cuda:1")
        x = torch.ones(3).to("cuda:0")
        hidden = first(x)  # cause: wrong-gpu hidden
        assert second(hidden).device.index == 1
    """,
    "replica_makes_a_tensor_on_the_first_gpu": """
        device = torch.device("cuda:0")
        class Net(nn.Linear):
            def forward(self, x):
                noise = torch.zeros(3).to(device)  # cause: wrong-gpu noise
                return super().forward(x + noise)
        nn.DataParallel(Net(3, 1).to(device))(torch.ones(4, 3).to(device))
    """,
    "replicas_of_a_model_on_the_cpu": """
        model = nn.Linear(3, 1)  # cause: model-not-moved
        assert nn.DataParallel(model)(torch.ones(4, 3).cuda()).is_cuda
    """,
    "factory_in_torchscript": """
        @torch.jit.script
        def shift(x):
            return x + torch.ones(3)  # cause: factory-without-device
        assert shift(torch.ones(3).cuda()).tolist() == [2, 2, 2]
    """,
    "device_recorded_by_a_trace": """
        def shift(x):
            ones = torch.ones(3, device=x.device)  # cause: stale-copy
            return x + ones
        assert torch.jit.trace(shift, torch.ones(3))(torch.ones(3).cuda()).tolist() == [2, 2, 2]
    """,
    "factory_inside_torch_compile": """
        # stops
        @torch.compile(backend="eager")
        def shift(x):
            offset = torch.ones(3)  # cause: factory-without-device
            return x + 2 * offset
        shift(torch.ones(3).cuda())
    """,
}

BUGS = INPUTS | MODULES | TRAINING | REFUSALS
