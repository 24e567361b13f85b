"""Lifting, quick runs, repairs and the libraries that choose a device, all on a Mac's GPU."""

import pytest
from support.batch import TORCH_AND_DYNAMO, TORCH_HEADER
from support.requirements import needs

CHOOSERS = {
    "lightning": """
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(2, 1)
            def training_step(self, batch):
                assert batch[0].is_mps and self.device.type == "mps"
                return self.layer(batch[0]).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)
        trainer = lightning.Trainer(max_steps=2, logger=False, enable_checkpointing=False)
        trainer.fit(Model(), DataLoader(TensorDataset(torch.ones(4, 2))))
        assert trainer.global_step == 2
    """,
    "accelerate": """
        from accelerate import Accelerator
        accelerator = Accelerator()
        model, loader = accelerator.prepare(nn.Linear(2, 1), DataLoader(TensorDataset(torch.ones(4, 2))))
        for (batch,) in loader:
            accelerator.backward(model(batch).sum())
        assert model.weight.grad.is_mps
    """,
    "transformers": """
        from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
        sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
        model = LlamaForCausalLM(LlamaConfig(vocab_size=20, **sizes))
        rows = [{"input_ids": [3, 4, 5], "labels": [3, 4, 5]}] * 4
        Trainer(model, TrainingArguments(max_steps=2, save_strategy="no"), train_dataset=rows).train()
        assert model.generate(torch.tensor([[3, 4]], device=model.device), max_new_tokens=3).is_mps
    """,
}


@pytest.fixture(scope="module")
def batch(run_batch):
    return run_batch(CHOOSERS, "--card", "mps", header=TORCH_HEADER, preload=TORCH_AND_DYNAMO)


@needs("lightning", "accelerate", "transformers")
@pytest.mark.parametrize("name", CHOOSERS)
def test_a_library_chooses_mps_by_itself(batch, name):
    batch[name].assert_clean()


def test_lifting(project):
    project.write(
        "signals/__init__.py",
        """
        import torch

        def ramp(x):
            return x * torch.linspace(0, 1, len(x))

        def exact_mean(x):
            return x.double().mean().float()

        def total(x, dtype=None):
            return x.sum(dtype=dtype)
        """,
    )
    project.write(
        "test_signals.py",
        """
        import torch
        import signals

        def test_ramp():
            signals.ramp(torch.ones(3))

        def test_exact_mean():
            assert signals.exact_mean(torch.ones(3)) == 1

        def test_total():
            assert signals.total(torch.ones(3)) == 3

        def test_the_tests_own_doubles():
            assert signals.total(torch.ones(3, dtype=torch.float64)) == 3

        def test_the_tests_own_dtype():
            assert signals.total(torch.ones(3), torch.float64) == 3
        """,
    )
    outcome = project.reporting("run", "-m", "pytest", "--samedevice-lift", "--samedevice-card", "mps")
    assert "1 virtual GPU (mps)" in outcome.stdout and "2 failed, 3 passed" in outcome.stdout
    assert [(finding["code"], finding["cause"]["function"]) for finding in outcome.findings] == [
        ("factory-without-device", "ramp"),
        ("float64-on-mps", "exact_mean"),
    ]
    assert 'device = "mps:0"' in outcome.findings[0]["reproducer"]


def test_a_quick_run_reaches_a_late_bug(project):
    program = """
        import torch
        from torch import nn

        model = nn.Sequential(nn.Embedding(5000, 512), nn.TransformerEncoderLayer(512, 8)).to("mps")
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(1_000_000):
            loss = model(torch.randint(5000, (256, 32), device="mps")).square().mean()
            loss.backward()
            optimizer.step()
            if step == 900_000:
                loss.double()
    """
    outcome = project.run(program, "--card", "mps", "--quick")
    assert [finding["code"] for finding in outcome.findings] == ["float64-on-mps"]
    assert outcome.report["quick"]["placeholders"] and "on mps:0" in outcome.stderr


def test_fix_proves_its_repair_on_every_card(project):
    script = project.write(
        "main.py",
        """
        import torch

        print(torch.arange(3).cuda().sum().item())
        """,
    )
    outcome = project.samedevice("fix", "--card", "T4,mps", "--write", "main.py")
    assert outcome.status == 0, outcome.stderr
    choice = '"cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"'
    assert script.read_text().splitlines()[2:] == [
        f"device = torch.device({choice})",
        "",
        "print(torch.arange(3, device=device).sum().item())",
    ]
