def test_on_virtual_gpus(project):
    outcome = project.run(
        """
        import copy, torch
        from torch import nn
        from samedevice import assert_same_device, device_of, to_device

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.lstm, self.ramp = nn.LSTM(2, 2), torch.linspace(1, 2, 2)
                self.heads = {"a": nn.Linear(2, 1)}
                self.scale = torch.ones(1, requires_grad=True)

            def forward(self, x):
                return self.heads["a"](self.lstm(x)[0] * self.ramp) * self.scale

        def train(devices, **options):
            model = copy.deepcopy(initial)
            trained = [*model.parameters(), *model.heads["a"].parameters(), model.scale]
            optimizer = torch.optim.Adam(trained, lr=0.1, **options)
            for device in devices:
                _, _, batch = to_device((model, optimizer, {"x": x}), device, non_blocking=device != "cpu")
                assert_same_device(model, optimizer, batch, trained)
                assert device_of(model) == torch.device(device)
                model(batch["x"]).sum().backward()
                optimizer.step()
            return model(batch["x"])

        initial, x = Model(), torch.randn(3, 2)
        for options in ({}, {"fused": True}):
            moved = train(["cpu", "cuda:0", "cuda:1", "cpu"], **options)
            torch.testing.assert_close(moved, train(["cpu"] * 4, **options))

        x.requires_grad_()
        to_device([x * 2], "cuda")[0].sum().backward()
        assert x.grad.is_cpu and x.grad.eq(2).all()
        assert device_of(to_device(nn.LazyLinear(2), "cuda")).type == "cuda"
        """,
        "--gpus",
        "2",
    )
    outcome.assert_clean()
    assert outcome.report["device_ops"]
