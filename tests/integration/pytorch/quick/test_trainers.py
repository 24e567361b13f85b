"""Loops inside libraries reach evaluation, saving and their end."""

import pytest
from support.batch import QUICK, TORCH_AND_DYNAMO, TORCH_HEADER
from support.requirements import needs

pytestmark = [pytest.mark.slow, needs("lightning", "accelerate", "transformers", "diffusers")]

# Each prints the stages that it reaches.
JOBS = {
    "lightning": """
        import glob, lightning

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(1024, 1024)

            def training_step(self, batch):
                return self.layer(batch).mean()

            def validation_step(self, batch):
                print("evaluated" * (self.global_step > 0))
                self.log("loss", self.layer(batch).mean())

            def configure_optimizers(self):
                optimizer = torch.optim.AdamW(self.parameters())
                steps = self.trainer.estimated_stepping_batches
                scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
                return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

        loader = DataLoader(torch.zeros(1, 1024).expand(1_280_000, 1024), 128)
        trainer = lightning.Trainer(max_epochs=100, accumulate_grad_batches=4, enable_progress_bar=False)
        trainer.fit(Model(), loader, loader)
        print("saved" * bool(glob.glob("lightning_logs/*/checkpoints/*.ckpt")))
        print("ended" * (trainer.current_epoch == 100 and trainer.global_step == 250_000))
    """,
    "trainer": """
        import glob, transformers

        class Texts(torch.utils.data.Dataset):
            def __len__(self):
                return 800_000

            def __getitem__(self, index):
                return dict.fromkeys(["input_ids", "labels"], torch.arange(256))

        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1))
        arguments = transformers.TrainingArguments(
            "out", eval_strategy="steps", eval_steps=7_000, save_steps=7_000, gradient_accumulation_steps=2,
            load_best_model_at_end=True, fp16=True, disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=Texts(), eval_dataset=Texts())
        trainer.train()
        print("evaluated" * any("eval_loss" in entry for entry in trainer.state.log_history))
        print("saved" * bool(glob.glob("out/checkpoint-7000/*.safetensors")))
        print("ended" * (trainer.state.global_step == 150_000))
    """,
    "accelerate": """
        import accelerate, os
        accelerator = accelerate.Accelerator(mixed_precision="fp16", gradient_accumulation_steps=4)
        model = nn.Linear(1024, 1024)
        loader = DataLoader(torch.zeros(1, 1024).expand(1_280_000, 1024), 128)
        model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
        steps = 0
        for epoch in range(100):
            for x in loader:
                with accelerator.accumulate(model):
                    accelerator.backward(model(x).mean())
                    optimizer.step()
                if accelerator.sync_gradients:
                    steps += 1
                    if steps % 7_000 == 0:
                        accelerator.save_state("state")
            for x in loader:
                accelerator.gather_for_metrics(model(x))
            print("evaluated")
        print("saved" * os.path.isdir("state"), "ended" * (steps == 250_000))
    """,
}

SAMPLERS = {
    "generate": """
        import transformers
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_positions=32_768)).cuda()
        prompt = torch.tensor([[1, 2, 3]]).cuda()
        assert model.generate(prompt, max_new_tokens=20).shape == (1, 23)
        for options in ({"do_sample": True, "top_p": 0.9}, {"num_beams": 4}):
            assert model.generate(prompt, max_new_tokens=30_000, **options).size(1) > 3
    """,
    "pipeline": """
        import diffusers
        blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
        unet = diffusers.UNet2DModel(256, block_out_channels=[128], **blocks)
        pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).to("cuda")
        assert [image.size for image in pipeline(batch_size=2).images] == [(256, 256)] * 2
    """,
}


@pytest.fixture(scope="module")
def batch(run_batch):
    preload = (*TORCH_AND_DYNAMO, "lightning", "transformers.trainer")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("USE_HUB_KERNELS", "0")
        return run_batch(JOBS | SAMPLERS, *QUICK, header=TORCH_HEADER, preload=preload)


@pytest.mark.parametrize("name", JOBS)
def test_a_trainer_reaches_every_stage(batch, name):
    batch[name].assert_clean()
    assert {"evaluated", "saved", "ended"} <= set(batch[name].stdout.split())


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_sampler_gives_its_result(batch, name):
    batch[name].assert_clean()


def test_their_loops_are_the_ones_that_were_shortened(batch):
    files = " ".join(loop["place"]["file"] for loop in batch.outcome.report["quick"]["loops"])
    for name in ("fit_loop.py", "transformers/trainer.py", "generation/utils.py", "pipeline_ddpm.py"):
        assert name in files
    assert batch.outcome.report["limits"] == []
