"""What a Mac's GPU takes and refuses, and what `--keep-going` makes of it."""

from importlib import metadata

import pytest
from packaging.version import Version
from support.batch import TORCH_AND_DYNAMO, TORCH_HEADER

HEADER = (
    f"{TORCH_HEADER}; import os, pytest; gpu = torch.device('mps', 0); ones = torch.ones(2, 3, device=gpu)\n"
)

CORRECT = {
    "there_is_no_cuda": """
        import shutil
        assert torch.backends.mps.is_available() and torch.backends.mps.is_built()
        assert not (torch.cuda.is_available() or torch.cuda.device_count() or torch.version.cuda)
        assert not torch.backends.cudnn.is_available() and "samedevice" not in str(shutil.which("nvidia-smi"))
        assert torch.accelerator.current_accelerator().type == "mps" and torch.mps.device_count() == 1
        assert torch.ones(1, device="mps:1").device == torch.ones(1).to(0).device == gpu
        torch.cuda.empty_cache(), torch.cuda.manual_seed_all(0), torch.accelerator.synchronize()
    """,
    "every_name_of_torch_mps": """
        arguments = {"manual_seed": [0], "set_per_process_memory_fraction": [1.0]}
        arguments |= {"set_rng_state": [torch.mps.get_rng_state()]}
        arguments |= {"is_macos_or_newer": [14, 0]}
        for module in torch.mps, torch.backends.mps:
            for name in set(module.__all__) - {"profiler", "compile_shader", "load_metallib"}:
                getattr(module, name)(*arguments.get(name, ()))
        with torch.mps.profiler.profile(), torch.profiler.profile():
            start, end = torch.mps.Event(enable_timing=True), torch.mps.Event(enable_timing=True)
            start.record(), end.record(), end.wait(), end.synchronize()
        assert end.query() and start.elapsed_time(end) >= 0
    """,
    "memory": """
        before = torch.mps.current_allocated_memory()
        block = torch.empty(2**20, dtype=torch.uint8, device=gpu)
        assert torch.mps.current_allocated_memory() - before == 2**20 <= torch.mps.driver_allocated_memory()
        assert torch.mps.recommended_max_memory() == 16 * 2**30 * 2 // 3
    """,
    "layers_give_the_cpus_gradients": """
        layers = [nn.LSTM(8, 4, 2), nn.GRU(8, 4), nn.Conv1d(2, 2, 3), nn.TransformerEncoderLayer(8, 2, 8, 0)]
        for host in layers:
            model, batch = copy.deepcopy(host).to(gpu), torch.randn(3, 2, 8)
            for layer, device in (host, "cpu"), (model, gpu):
                layer(batch.to(device))[0][..., 0].sum().backward()
            for ours, theirs in zip(model.parameters(), host.parameters()):
                torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-4, rtol=1e-4)
    """,
    "attention_with_masks": """
        heads, mask = torch.randn(2, 2, 3, 4), torch.tensor([[True, False, True]])
        expected = F.scaled_dot_product_attention(heads, heads, heads, mask, scale=0.3)
        with torch.inference_mode():
            result = F.scaled_dot_product_attention(*[heads.to(gpu)] * 3, mask.to(gpu), scale=0.3)
        torch.testing.assert_close(result.cpu(), expected)
    """,
    "mixed_precision": """
        model = nn.Linear(3, 3).to(gpu)
        optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler("mps")
        with torch.autocast("mps"):
            result = model(ones)
        assert result.dtype == torch.half
        scaler.scale(result.float().mean()).backward(), scaler.step(optimizer), scaler.update()
    """,
    "random_numbers": """
        draws = [torch.manual_seed(1) and torch.rand(4, device=gpu) for _ in range(2)]
        assert torch.equal(*draws)
        assert torch.rand(1, device=gpu, generator=torch.Generator("mps")).device == gpu
    """,
    "saving_and_compiling": """
        model, saved = nn.Linear(3, 3).to(gpu), io.BytesIO()
        torch.save(model.state_dict(), saved)
        assert torch.load(io.BytesIO(saved.getvalue()))["bias"].device == gpu
        torch.testing.assert_close(torch.compile(model, fullgraph=True)(ones), model(ones))
    """,
    "what_may_stay_on_the_cpu": """
        assert (ones * torch.tensor(2.0, dtype=torch.double) * np.float64(2)).sum() == 24
        assert ones[torch.tensor([0])].device == torch.cat([ones, torch.tensor([])]).device == gpu
        assert torch.ones(3, dtype=torch.double).to(gpu, torch.float).dtype == torch.float
        assert ones.clone().copy_(torch.zeros(3, dtype=torch.double)).sum() == 0
        assert torch.ones(3).to(torch.float8_e4m3fn).to(gpu).cpu().float().sum() == 3
    """,
    "dtypes_that_only_mps_has": """
        assert (ones.long() @ ones.long().T).tolist() == [[3, 3], [3, 3]]
        assert F.avg_pool1d(ones.int() * 4, 3).tolist() == [[4], [4]]
    """,
    "singular_values_fall_back_by_themselves": "assert torch.linalg.svd(ones).S.device == gpu",
    "pooling_that_divides": "assert F.adaptive_avg_pool2d(ones[None], (4, 6)).shape == (1, 4, 6)",
}

# Each program, with its code and words of its error.
WRONG = {
    "sum": ("ones + torch.ones(3)", "factory-without-device", "two devices, mps:0 and cpu"),
    "linear": ("nn.Linear(3, 3)(ones)", "model-not-moved", "argument weight is on cpu but expected on mps"),
    "product": ("ones @ torch.ones(3, 3)", "factory-without-device", "argument #2 'mat2' is on CPU"),
    "loss": ("F.cross_entropy(ones, torch.tensor([0, 1]))", "factory-without-device", "Placeholder storage"),
    "image": ("nn.Conv1d(2, 1, 3).to(gpu)(torch.ones(2, 3))", "input-not-moved", "slow_conv2d_forward_mps"),
    "filter": ("nn.Conv1d(2, 1, 3)(ones)", "model-not-moved", "Input type (MPSFloatType) and weight type"),
    "state": (
        "nn.LSTM(3, 4).to(gpu)(ones, (torch.zeros(1, 4), torch.zeros(1, 4)))",
        "factory-without-device",
        "Placeholder storage",
    ),
    "numpy": ("ones.numpy()", "numpy-conversion", "can't convert mps:0 device type tensor"),
    "generator": ("ones.normal_(generator=torch.Generator())", "generator-device", "Expected a 'mps' device"),
    "array": ("torch.tensor(np.ones(3), device=gpu)", "float64-on-mps", "doesn't support float64"),
    "cast": ("ones.double()", "float64-on-mps", "doesn't support float64"),
    "accumulator": ("ones.sum(dtype=torch.float64)", "float64-on-mps", "doesn't support float64"),
    "complex128": ("torch.tensor(np.ones(3) * 1j, device=gpu)", "float64-on-mps", "convert ComplexDouble"),
    "cuda_method": (
        "assert nn.Linear(3, 3).cuda()(ones).is_mps",
        "hard-coded-cuda",
        "not compiled with CUDA",
    ),
    "cuda_name": ("ones + torch.ones(3, device='cuda:0')", "hard-coded-cuda", "not compiled with CUDA"),
    "cuda_wait": ("torch.cuda.synchronize()", "hard-coded-cuda", "not compiled with CUDA"),
    "cuda_choice": ("torch.cuda.set_device(0)", "hard-coded-cuda", "no attribute '_cuda_setDevice'"),
    "operator": (
        "assert ones.heaviside(ones).is_mps",
        "unsupported-operator",
        "'aten::heaviside.out' is not",
    ),
    "backward": (
        "image = ones.requires_grad_()[None, None]; "
        "F.interpolate(image, 2, mode='bilinear', antialias=True).sum().backward()",
        "unsupported-operator",
        "_upsample_bilinear2d_aa_backward",
    ),
    "late_fallback": (
        "os.environ['PYTORCH_ENABLE_MPS_FALLBACK'] = '1'; ones.heaviside(ones)",
        "unsupported-operator",
        "'aten::heaviside.out' is not",
    ),
    "complex_inverse": (
        "torch.eye(2, dtype=torch.cfloat, device=gpu).inverse()",
        "unsupported-dtype",
        "complex",
    ),
    "integer_filter": ("F.conv1d(ones.long(), ones.long()[None])", "unsupported-dtype", "only for Floating"),
}
if Version(metadata.version("torch")) >= Version(
    "2.14"
):  # it has every backward pass whose forward pass it has
    del WRONG["backward"]
ENVIRONMENT = {"PYTORCH_ENABLE_MPS_FALLBACK": "0"}


@pytest.fixture(scope="module")
def batch(run_batch):
    programs = CORRECT | {name: row[0] for name, row in WRONG.items()}
    programs["full"] = "torch.empty(20 * 2**30, dtype=torch.uint8, device=gpu)"
    programs["metal"] = "torch.mps.compile_shader('kernel void nothing() {}')"
    programs["fails_anywhere"] = "ones @ ones"
    return run_batch(programs, "--card", "mps", header=HEADER, preload=TORCH_AND_DYNAMO, env=ENVIRONMENT)


@pytest.fixture(scope="module")
def kept_going(run_batch):
    programs = {name: row[0] for name, row in WRONG.items()}
    return run_batch(programs, "--card", "mps", "--keep-going", header=HEADER, env=ENVIRONMENT)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_passes(batch, name):
    batch[name].assert_clean()


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_program_gets_the_error_of_a_mac(batch, name):
    _, code, words = WRONG[name]
    assert words in batch[name].error.message
    assert [finding["code"] for finding in batch[name].findings] == [code]


@pytest.mark.parametrize("name", WRONG)
def test_keep_going_carries_on(kept_going, name):
    assert kept_going[name].status == 0, kept_going[name].stderr
    assert [finding["code"] for finding in kept_going[name].findings] == [WRONG[name][1]]


def test_a_fallback_that_is_set_too_late_is_pointed_out(batch):
    def says_so(name):
        return any("set too late" in remark["text"] for remark in batch[name].findings[0]["remarks"])

    assert says_so("late_fallback") and not says_so("operator")


def test_a_full_gpu(batch):
    assert (
        batch["full"].error.type == "RuntimeError" and "max allowed: 18.13 GiB" in batch["full"].error.message
    )
    assert batch["full"].findings[0]["message"].startswith("mps:0 has no room")


def test_what_is_no_finding(batch):
    assert (batch["metal"].findings, len(batch["metal"].limits)) == ([], 1)
    assert (batch["fails_anywhere"].status, batch["fails_anywhere"].findings) == (1, [])


def test_the_fallback_computes_on_the_cpu_and_warns_once(run_batch):
    programs = {
        "missing": """
            with pytest.warns(UserWarning, match="'aten::linalg_eig' is not currently supported") as warned:
                assert torch.linalg.eig(torch.eye(2, device=gpu)).eigenvalues.device == gpu
                assert ones.heaviside(ones).sum() == 6
            assert [warning.filename for warning in warned] == [__file__]
        """,
        "doubles": "ones.double()",
    }
    batch = run_batch(programs, "--card", "mps", header=HEADER, env={"PYTORCH_ENABLE_MPS_FALLBACK": "1"})
    batch["missing"].assert_clean()
    assert [finding["code"] for finding in batch["doubles"].findings] == ["float64-on-mps"]
