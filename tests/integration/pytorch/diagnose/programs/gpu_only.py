"""Programs that fail only on a GPU, with no tensor on the wrong device. They are marked as in bugs.py."""

HALF_PRECISION = {
    "autocast_result_written_into_float32": """
        layer, table = nn.Linear(3, 3).cuda(), torch.zeros(4, 3).cuda()
        rows = torch.tensor([0, 2]).cuda()
        with torch.autocast("cuda"):
            for _ in range(2):
                table[rows] = layer(torch.ones(2, 3).cuda())  # cause: unexpected-half
        assert table.dtype == torch.float32 and table[0].any() and not table[1].any()
    """,
    "float32_written_into_autocast_result": """
        on_gpu = torch.cuda.is_available()
        device = "cuda" if on_gpu else "cpu"
        @torch.autocast(device, enabled=on_gpu)
        def pool(x, weight):
            totals = torch.zeros_like(x @ weight)
            return totals.index_add_(0, torch.tensor([1, 1]).cuda(), x)  # cause: unexpected-half totals
        assert pool(torch.ones(2, 3).cuda(), torch.eye(3).cuda()).tolist() == [[0, 0, 0], [2, 2, 2]]
    """,
    "features_that_have_left_autocast": """
        trunk, head = nn.Linear(3, 3).cuda(), nn.Linear(3, 1).cuda()
        with torch.autocast("cuda"):
            features = trunk(torch.ones(2, 3).cuda())
        head(features).sum().backward()  # cause: unexpected-half features
        assert trunk.weight.grad.any()
    """,
    "half_features_into_a_recurrent_layer": """
        # stops
        with torch.autocast("cuda"):
            features = torch.ones(2, 3).cuda() @ torch.eye(3).cuda()
        nn.GRU(3, 3).cuda()(features)  # cause: unexpected-half
    """,
    "bfloat16_for_numpy": """
        dtype = torch.bfloat16 if torch.cuda.is_available() else torch.float32
        scores = torch.ones(3).to("cuda", dtype).cpu()
        assert scores.numpy().sum() == 3  # cause: unexpected-half scores
    """,
    "transform_of_an_odd_length": """
        with torch.autocast("cuda"):
            series = torch.ones(2, 6).cuda() @ torch.eye(6).cuda()
        assert torch.fft.rfft(series)[0, 0] == 6  # cause: unexpected-half series
    """,
    "input_of_a_model_that_is_half_on_a_gpu": """
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)).cuda()
        if torch.cuda.is_available():
            model.half()  # cause: unexpected-half
        model(torch.ones(2, 3).cuda())
    """,
    "float32_made_inside_a_half_model": """
        class Placed(nn.Linear):
            def forward(self, x):
                ramp = torch.linspace(0, 1, 3, device=x.device)  # cause: unexpected-half
                return x + super().forward(ramp)
        dtype = torch.float16 if torch.cuda.is_available() else torch.float32
        Placed(3, 3).to("cuda", dtype)(torch.ones(3, device="cuda", dtype=dtype))
    """,
    "custom_backward_outside_autocast": """
        class Project(torch.autograd.Function):
            @staticmethod
            def forward(context, x, weight):
                context.save_for_backward(weight)
                return x @ weight
            @staticmethod
            def backward(context, gradient):
                return gradient @ context.saved_tensors[0].T, None  # cause: unexpected-half
        x = torch.ones(2, 3, device="cuda", requires_grad=True)
        with torch.autocast("cuda"):
            loss = Project.apply(x, torch.eye(3).cuda()).sum()
        loss.backward()
        assert x.grad.tolist() == [[1, 1, 1]] * 2
    """,
    "loss_that_autocast_forbids": """
        with torch.autocast("cuda"):
            chances = (torch.zeros(2, 3).cuda() @ torch.eye(3).cuda()).sigmoid()
            loss = F.binary_cross_entropy(chances, torch.ones(2, 3).cuda())  # cause: unsupported-operator
        assert abs(loss.item() - np.log(2)) < 1e-4
    """,
    "mask_value_under_the_autocast_of_any_device": """
        x = torch.ones(2, 3).cuda()
        with torch.autocast(x.device.type):
            scores = x @ x.T
            scores = scores.masked_fill(torch.eye(2).bool().cuda(), -1e9)  # cause: constant-overflow
        assert scores.softmax(-1).tolist() == [[0, 1], [1, 0]]
    """,
    "constant_in_a_tensor_that_follows_another": """
        with torch.autocast("cuda"):
            x = torch.ones(2, 3).cuda() @ torch.eye(3).cuda()
        floor = torch.zeros(3, dtype=x.dtype, device=x.device)
        floor.fill_(-1e30)  # cause: constant-overflow
    """,
    "sum_that_overflows_and_reaches_python": """
        # stops
        with torch.autocast("cuda"):
            errors = torch.ones(1000, 100).cuda() @ torch.ones(100).cuda()
        total = errors.sum()  # cause: half-overflow
        mean = (total / 1000).item()
        if not np.isfinite(mean):
            raise ValueError("the metric is broken")
    """,
    "running_total_that_overflows": """
        # stops
        with torch.autocast("cuda"):
            loss = torch.ones(100).cuda() @ torch.full((100,), 100.0).cuda()
        total = torch.zeros_like(loss)
        for _ in range(10):
            total += loss  # cause: half-overflow
        assert total.isfinite()
    """,
    "overflow_that_ends_in_a_device_assert": """
        # stops
        x = torch.full((3, 3), 300.0).cuda()
        with torch.autocast("cuda"):
            logits = x @ x  # cause: half-overflow
        torch.multinomial(logits.float().softmax(-1), 1)
    """,
    "scaler_on_half_weights": """
        model = nn.Linear(3, 1).cuda().half()  # cause: half-weights model.weight
        optimizer, before = torch.optim.SGD(model.parameters(), lr=0.1), model.bias.item()
        scaler = torch.amp.GradScaler(init_scale=4.0)
        for _ in range(2):
            with torch.autocast("cuda"):
                loss = model(torch.ones(2, 3).cuda()).mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        assert abs(model.bias.item() - (before - 0.2)) < 1e-3
    """,
    "scaler_steps_an_optimizer_without_gradients": """
        used, idle = nn.Linear(3, 1).cuda(), nn.Linear(3, 1).cuda()
        scaler = torch.amp.GradScaler("cuda")
        scaler.scale(used(torch.ones(3).cuda())).backward()
        for model in (used, idle):
            scaler.step(torch.optim.SGD(model.parameters(), lr=0.1))  # cause: scaler-misuse
        scaler.update()
    """,
}

KERNELS = {
    "training_after_validation": """
        teacher, student = nn.GRU(3, 3).cuda(), nn.LSTM(3, 3).cuda()
        x = torch.ones(4, 2, 3).cuda()
        student.eval()  # cause: rnn-eval-backward
        teacher.eval()
        student(x)[0].sum().backward()
        assert student.weight_hh_l0.grad.any()
    """,
    "gradient_penalty_through_a_recurrent_layer": """
        def slope_of_penalty(model, x):
            states, _ = model(x)  # cause: rnn-double-backward
            (slope,) = torch.autograd.grad(states.sum(), x, create_graph=True)
            return torch.autograd.grad(slope.square().sum(), model.weight_ih_l0)[0]
        model, x = nn.GRU(3, 3), torch.ones(4, 2, 3, requires_grad=True)
        expected = slope_of_penalty(model, x)
        found = slope_of_penalty(model.cuda(), x.detach().cuda().requires_grad_())
        assert torch.allclose(found.cpu(), expected, atol=1e-5)
    """,
    "state_cut_for_a_short_batch": """
        kept = torch.zeros(2, 4, 3).cuda()
        state = kept[:, :2]  # cause: rnn-state-layout state
        nn.GRU(3, 3, 2).cuda()(torch.ones(5, 2, 3).cuda(), state)
    """,
    "flash_attention_on_float32": """
        from torch.nn.attention import SDPBackend, sdpa_kernel
        def attend(x):
            return F.scaled_dot_product_attention(x, x, x)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # cause: no-attention-kernel
            assert attend(torch.ones(1, 2, 4, 8).cuda()).mean() == 1
            assert not torch.backends.cuda.math_sdp_enabled()
    """,
    "attention_kernel_that_only_a_gpu_has": """
        from torch.nn.attention import SDPBackend, sdpa_kernel
        x = torch.ones(1, 2, 4, 6).cuda()
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):  # cause: no-attention-kernel
            assert F.scaled_dot_product_attention(x, x, x).mean() == 1
    """,
    "attention_mask_with_one_column": """
        x, keep = torch.ones(2, 2, 4, 8).cuda(), torch.ones(2, 1, 4, 1, dtype=torch.bool).cuda()
        assert F.scaled_dot_product_attention(x, x, x, keep).mean() == 1  # cause: unsupported-operator
    """,
    "view_of_a_part_of_attentions_result": """
        x = torch.ones(2, 4, 6, 8).cuda()
        mixed = F.relu(F.scaled_dot_product_attention(x, x, x, dropout_p=0.5))
        assert mixed[:, :2].view(2, -1).shape == (2, 96)  # cause: result-layout
    """,
    "view_of_a_channels_last_convolution": """
        weight = torch.ones(4, 2, 1, 3, 3).cuda().contiguous(memory_format=torch.channels_last_3d)
        features = F.conv_transpose3d(torch.ones(1, 4, 2, 2, 2).cuda(), weight)
        assert features.view(1, -1).shape == (1, 64)  # cause: result-layout
    """,
    "product_of_a_half_precision_spectrum": """
        # stops
        modes = torch.fft.rfft(torch.ones(4, 8).cuda().half())
        modes @ modes.T  # cause: unsupported-dtype
    """,
    "quantized_model": """
        # stops
        model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4))).cuda()
        assert model(torch.ones(2, 4).cuda()).is_cuda  # cause: unsupported-operator
    """,
    "events_that_nothing_has_waited_for": """
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(), torch.cuda._sleep(10**11), end.record()
        assert start.elapsed_time(end) >= 0  # cause: unfinished-event
    """,
    "pooling_whose_backward_is_not_deterministic": """
        torch.use_deterministic_algorithms(True)
        x = torch.ones(1, 1, 4, 4, device="cuda", requires_grad=True)
        other = F.adaptive_avg_pool2d(x, 2)
        pooled = F.adaptive_avg_pool2d(x * 2, 2)  # cause: nondeterministic-operator
        pooled.sum().backward()
        assert x.grad.unique().tolist() == [0.5]
        other = F.adaptive_avg_pool2d(x, 2)  # cause: nondeterministic-operator
        other.sum().backward()
    """,
    "median_that_is_not_deterministic": """
        torch.use_deterministic_algorithms(True)
        assert torch.arange(3.0).cuda().median(0).values == 1  # cause: nondeterministic-operator
    """,
    "refusal_in_words_that_no_list_has": """
        from samedevice.pytorch.cuda.rules import variants
        def refuse(call):
            if call.family == "flip":
                raise variants.Refused("the moon is in the wrong phase")
        variants.check = refuse
        assert torch.arange(3).cuda().flip(0).tolist() == [2, 1, 0]  # cause: unsupported-operator
    """,
}

REPLICAS = {
    "first_parameter_of_a_replica": """
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x.to(next(self.parameters()).dtype))  # cause: replica-parameters
        model = nn.DataParallel(Net(3, 1).cuda())
        model(torch.ones(4, 3).cuda()).sum().backward()
        assert model.module.bias.grad.item() == 4
    """,
    "penalty_over_the_parameters_of_a_replica": """
        class Net(nn.Linear):
            def forward(self, x):
                weights = list(self.parameters())  # cause: replica-parameters
                return super().forward(x) + torch.cat([weight.flatten() for weight in weights]).norm()
        nn.DataParallel(Net(3, 1).cuda())(torch.ones(4, 3).cuda())
    """,
    "state_whose_first_dimension_is_not_the_batch": """
        class Net(nn.GRU):
            def forward(self, x, state):
                return super().forward(x, state)[0]
        model = nn.DataParallel(Net(3, 3, 2, batch_first=True).cuda())
        out = model(torch.ones(4, 5, 3).cuda(), state=torch.zeros(2, 4, 3).cuda())  # cause: replica-split
        assert out.shape == (4, 5, 3)
    """,
    "number_among_the_results": """
        class Net(nn.Module):
            def forward(self, x):
                return x, len(x)
        assert nn.DataParallel(Net())(torch.ones(4, 3).cuda())[1] == 4  # cause: replica-split
    """,
    "results_padded_to_their_own_lengths": """
        class Net(nn.Module):
            def forward(self, x, lengths):
                packed = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True)
                return nn.utils.rnn.pad_packed_sequence(packed, batch_first=True)[0]  # cause: replica-split
        assert nn.DataParallel(Net())(torch.ones(2, 3, 1).cuda(), torch.tensor([3, 2])).shape == (2, 3, 1)
    """,
    "loss_from_each_replica": """
        class Net(nn.Linear):
            def forward(self, x):
                return {"loss": super().forward(x).mean()}
        model = nn.DataParallel(Net(3, 1).cuda())
        out = model(torch.ones(4, 3).cuda())  # cause: gathered-scalar
        loss = out["loss"] * 2
        loss.backward()
        assert model.module.bias.grad.item() == 2 and type(loss.item()) is float
    """,
    "attribute_behind_the_wrapper": """
        model = nn.Linear(3, 2).cuda()
        if torch.cuda.device_count() > 1:
            model = nn.DataParallel(model)
        assert not hasattr(model, "in_features") and getattr(model, "bias", None) is None
        assert model.out_features == 2  # cause: wrapped-module
    """,
    "checkpoint_of_the_wrapper": """
        model, fresh = nn.Linear(3, 2).cuda(), nn.Linear(3, 2).cuda()
        if torch.cuda.device_count() > 1:
            model = nn.DataParallel(model)  # cause: wrapped-module
        fresh.load_state_dict(model.state_dict())
        assert torch.equal(fresh.weight, model.module.weight)
    """,
}

CONVERSIONS = {
    "losses_collected_for_numpy": """
        losses = []
        for step in range(3):
            loss = torch.full((), 2.0).cuda() * step
            losses.append(loss.detach())  # cause: numpy-conversion
        assert np.mean(losses) == 2
    """,
    "conversion_whose_error_numpy_swallows": """
        # stops
        x = torch.ones(3).cuda()
        assert np.array_equal(x, [1, 1, 1])  # cause: numpy-conversion x
    """,
}

GPU_ONLY = HALF_PRECISION | KERNELS | REPLICAS | CONVERSIONS
