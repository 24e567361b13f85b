"""transformers, peft and diffusers on top of flash-attn, xformers, bitsandbytes and Liger."""

import pytest
from support.batch import QUICK
from support.requirements import GPU_LIBRARIES, WITH_GPU_LIBRARIES, needs

pytestmark = [pytest.mark.slow, needs(GPU_LIBRARIES, "transformers", "diffusers", "accelerate")]

ENVIRONMENT = WITH_GPU_LIBRARIES | {"HF_HUB_OFFLINE": "1"}
PRELOAD = (
    "torch",
    "torch._dynamo",
    "transformers.models.llama.modeling_llama",
    "transformers.trainer",
    "peft",
)
HEADER = "import torch, jobs; torch.manual_seed(0); ids = torch.randint(3, 32, (2, 6), device='cuda')"

JOBS = """
    import peft, tempfile, torch, transformers

    def llama(width=64, **options):
        config = transformers.LlamaConfig(
            vocab_size=32, hidden_size=width, intermediate_size=width, num_hidden_layers=2,
            num_attention_heads=width // 32,
        )
        return transformers.AutoModelForCausalLM.from_config(config, **options)

    def qlora(width, tokens, steps):
        folder = tempfile.mkdtemp(dir=".")
        llama(width).save_pretrained(folder)
        quantization = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=torch.bfloat16,
        )
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, quantization_config=quantization, device_map={"": 0}, dtype=torch.bfloat16,
            attn_implementation="flash_attention_2",
        )
        adapters = peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM")
        model = peft.get_peft_model(peft.prepare_model_for_kbit_training(model), adapters)
        arguments = transformers.TrainingArguments(
            folder, max_steps=steps, per_device_train_batch_size=2, bf16=True, optim="paged_adamw_8bit",
            learning_rate=0.02, logging_steps=steps // 2, save_steps=steps, report_to=[], disable_tqdm=True,
        )
        samples = [dict.fromkeys(["input_ids", "labels"], torch.arange(tokens) % 32)] * 2 * steps
        trainer = transformers.Trainer(model, arguments, train_dataset=samples)
        trainer.train()
        return trainer
"""

CLEAN = {
    "flash_attention_2": """
        model = jobs.llama(attn_implementation="flash_attention_2", dtype=torch.bfloat16).cuda()
        mask = torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6], device="cuda")
        result = model(ids, attention_mask=mask, labels=ids)
        result.loss.backward()
        assert model.generate(ids, attention_mask=mask, min_new_tokens=2, max_new_tokens=2).shape == (2, 8)
        model.set_attn_implementation("sdpa")
        assert (model(ids, attention_mask=mask).logits - result.logits)[mask.bool()].abs().max() < 0.02
    """,
    "ready_to_do_without": """
        assert not jobs.transformers.utils.is_flash_attn_2_available()
        try:
            model = jobs.llama(attn_implementation="flash_attention_2", dtype=torch.bfloat16)
        except ImportError:
            model = jobs.llama()
        assert model.config._attn_implementation == "sdpa"
    """,
    "kernels_from_a_hub": """
        model = jobs.llama(attn_implementation="kernels-community/flash-attn3", dtype=torch.bfloat16).cuda()
        model.set_use_kernels(True)
        assert model(ids).logits.isfinite().all()
    """,
    "liger": """
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        plain = jobs.llama().cuda()
        wanted = plain(ids, labels=ids).loss
        apply_liger_kernel_to_llama()
        model = jobs.llama().cuda()
        model.load_state_dict(plain.state_dict())
        got = model(ids, labels=ids).loss
        assert "Liger" in type(got.grad_fn).__name__
        gradients = torch.autograd.grad(got, list(model.parameters()))
        torch.testing.assert_close(gradients, torch.autograd.grad(wanted, list(plain.parameters())))
    """,
    "xformers_in_diffusers": """
        from diffusers import Transformer2DModel

        model, x = Transformer2DModel(2, 16, in_channels=32).cuda(), torch.randn(1, 32, 4, 4, device="cuda")
        wanted = model(x).sample
        model.enable_xformers_memory_efficient_attention()
        assert "XFormers" in type(model.transformer_blocks[0].attn1.processor).__name__
        torch.testing.assert_close(model(x).sample, wanted, atol=1e-4, rtol=1e-4)
    """,
    "qlora": """
        trainer = jobs.qlora(width=64, tokens=8, steps=6)
        first, last = (entry["loss"] for entry in trainer.state.log_history if "loss" in entry)
        assert last < first - 0.1
        merged = trainer.model.merge_and_unload()
        assert merged.generate(ids, min_new_tokens=2, max_new_tokens=2).shape == (2, 8)
    """,
}
IN_FLOAT32 = """
    jobs.llama(attn_implementation="flash_attention_2", dtype=torch.float32).cuda()(ids)
"""

SHORTENED = {
    "qlora": """
        assert jobs.qlora(width=2048, tokens=2048, steps=10_000).state.global_step == 10_000
    """,
    "kernels": """
        from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss, LigerRMSNorm

        norm, head = LigerRMSNorm(4096).cuda(), torch.nn.Linear(4096, 8192).cuda()
        for _ in range(1000):
            x, labels = torch.randn(8192, 4096, device="cuda"), torch.randint(8192, (8192,), device="cuda")
            LigerFusedLinearCrossEntropyLoss()(head.weight, norm(x), labels).backward()
    """,
    "graph": """
        layer, x = torch.nn.Linear(8192, 8192).cuda(), torch.randn(8192, 8192, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            layer(x).sum().backward()
        for _ in range(10**9):
            x.normal_()
            graph.replay()
    """,
    "stray_access": """
        import triton, triton.language as tl

        @triton.jit
        def clear(values):
            tl.store(values + tl.program_id(0) * 64 + tl.arange(0, 64), 0.0)

        clear[(10**7,)](torch.empty(64 * 10**7 - 1, device="cuda"))
    """,
}


@pytest.fixture(scope="module")
def run(run_batch):
    def run(programs, *flags):
        return run_batch(
            programs, *flags, header=HEADER, preload=PRELOAD, files={"jobs.py": JOBS}, env=ENVIRONMENT
        )

    return run


@pytest.fixture(scope="module")
def full(run):
    return run(CLEAN | {"in_float32": IN_FLOAT32})


@pytest.fixture(scope="module")
def quick(run):
    return run(SHORTENED, *QUICK)


@pytest.mark.parametrize("name", CLEAN)
def test_it_runs(full, name):
    full[name].assert_clean()


def test_a_note_says_that_a_hubs_kernels_were_left_out(full):
    messages = [note["message"] for note in full.outcome.report["notes"] if note["code"] == "plain-path"]
    assert any("`kernels-community/flash-attn3`" in message for message in messages)
    assert any("the model's layers" in message for message in messages)


def test_a_model_in_float32_is_the_users_mistake(full):
    (finding,) = full["in_float32"].findings
    assert (finding["code"], finding["library_cause"]) == ("unsupported-dtype", None)


@pytest.mark.parametrize("name", ["qlora", "kernels", "graph"])
def test_a_large_job_ends_in_a_quick_run(quick, name):
    quick[name].assert_clean()


def test_a_quick_run_still_checks_the_last_program_of_a_launch(quick):
    assert [finding["code"] for finding in quick["stray_access"].findings] == ["kernel-out-of-bounds"]
