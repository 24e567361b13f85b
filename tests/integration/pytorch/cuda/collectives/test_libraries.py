"""Libraries that start and drive the ranks themselves."""

import pytest
from support.requirements import needs

pytestmark = pytest.mark.slow


@needs("lightning")
def test_lightning(project):
    outcome = project.run(
        """
        import lightning, torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch):
                assert batch.device == torch.device("cuda", self.global_rank)
                self.log("seen", batch.mean(), sync_dist=True)
                return (self.weight * batch).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=1)

        model = Model()
        trainer = lightning.Trainer(strategy="ddp", max_epochs=1, logger=False, enable_progress_bar=False)
        trainer.fit(model, torch.utils.data.DataLoader(torch.arange(4.0)))
        assert torch.distributed.get_backend() == "nccl"
        print(f"{trainer.world_size} {model.weight.item()}\\n", end="")
        """,
        *("--gpus", 2),
    )
    outcome.assert_clean()
    assert outcome.stdout.splitlines()[-2:] == ["2 -3.0"] * 2


@needs("accelerate")
def test_accelerate(project, loopback):
    project.write(
        "main.py",
        """
        import accelerate, torch

        accelerator = accelerate.Accelerator(mixed_precision="bf16")
        model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(model.weight)
        loader = torch.utils.data.DataLoader(torch.arange(4.0).view(4, 1), batch_size=2)
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
        for batch in loader:
            accelerator.backward(model(batch).sum())
            optimizer.step()
            seen = accelerator.gather_for_metrics(batch).flatten().tolist()
        accelerator.print(accelerator.state.backend, accelerator.device, seen, model.module.weight.item())
        accelerator.end_training()
        """,
    )
    options = ["--multi_gpu", "--main_process_ip", "127.0.0.1", "--main_process_port", loopback]
    outcome = project.reporting("run", "--gpus", 2, "-m", "accelerate.commands.launch", *options, "main.py")
    outcome.assert_clean()
    assert outcome.stdout == "nccl cuda:0 [0.0, 1.0, 2.0, 3.0] -3.0\n"
