"""What differs between NVIDIA's cards. The oracle has confirmed each verdict that it can see."""

import pytest
from support.batch import TORCH_AND_DYNAMO, TORCH_HEADER
from support.requirements import GPU_LIBRARIES, WITH_GPU_LIBRARIES, needs

pytestmark = needs(GPU_LIBRARIES, "transformers")

HEADER = f"""{TORCH_HEADER}; import pytest; from torch.nn.attention import SDPBackend, sdpa_kernel
def attend(backend, dtype=torch.half, width=16, **options):
    heads = torch.ones(1, 2, 4, width, dtype=dtype, device="cuda", requires_grad=True)
    with sdpa_kernel(getattr(SDPBackend, backend)):
        return F.scaled_dot_product_attention(heads, heads, heads, **options)
def multiply_float8():
    matrix, one = torch.ones(16, 32, device="cuda").to(torch.float8_e4m3fn), torch.ones((), device="cuda")
    return torch._scaled_mm(matrix, matrix.t(), one, one, out_dtype=torch.bfloat16)
"""
FROM_ADA = ["L4", "RTX-4090", "H100", "H200", "B200", "RTX-5090"]
FROM_AMPERE = ["A100-40GB", "A100-80GB", "A10G", "RTX-3090", *FROM_ADA]

PASS_ON_T4 = {
    "identity": """
        import pynvml
        card = torch.cuda.get_device_properties(0)
        assert (card.name, card.major, card.minor, card.multi_processor_count) == ("Tesla T4", 7, 5, 40)
        assert card.total_memory == torch.cuda.mem_get_info()[1] == 15095 * 2**20
        assert card.shared_memory_per_block_optin == 64 * 2**10
        assert torch.cuda.is_bf16_supported() and not torch.cuda.is_bf16_supported(including_emulation=False)
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByIndex(0)
        assert pynvml.nvmlDeviceGetName(handle) == "Tesla T4"
        assert pynvml.nvmlDeviceGetCudaComputeCapability(handle) == (7, 5)
        assert pynvml.nvmlDeviceGetMemoryInfo(handle).total == card.total_memory
    """,
    "efficient_attention": """
        attend("EFFICIENT_ATTENTION").sum().backward()
        attend("EFFICIENT_ATTENTION", torch.float, width=3)  # which a newer card refuses
    """,
    "emulated_bfloat16": """
        layer = nn.GRU(4, 4).to("cuda", torch.bfloat16).eval()  # cuDNN would forbid this backward pass
        layer(torch.ones(2, 1, 4, dtype=torch.bfloat16, device="cuda"))[0].sum().backward()
    """,
    "bfloat16_is_not_compiled": """
        with pytest.warns(UserWarning, match="Tesla T4 does not support bfloat16 compilation natively"):
            assert torch.compile(lambda x: x + 1)(torch.ones(1, dtype=torch.bfloat16, device="cuda")) == 2
    """,
}
# Each program, with its code and the cards on which it passes.
FAIL_ON_T4 = {
    "cudnn_attention": ('attend("CUDNN_ATTENTION")', "no-attention-kernel", FROM_AMPERE),
    "bfloat16_attention": (
        'attend("EFFICIENT_ATTENTION", torch.bfloat16)',
        "no-attention-kernel",
        FROM_AMPERE,
    ),
    "flash_in_float32": ('attend("FLASH_ATTENTION", torch.float)', "no-attention-kernel", []),
    "wide_heads_with_dropout": (
        'attend("FLASH_ATTENTION", width=256, dropout_p=0.1)',
        "no-attention-kernel",
        ["A100-40GB", "A100-80GB", "H100", "H200", "B200"],
    ),
    "whole_graph_in_bfloat16": (
        "torch.compile(lambda x: x + 1, fullgraph=True)(torch.ones(1, dtype=torch.bfloat16, device='cuda'))",
        "unsupported-card",
        FROM_AMPERE,
    ),
    "float8": ("multiply_float8()", "unsupported-card", FROM_ADA),
    "tf32": (
        "import transformers; transformers.TrainingArguments(tf32=True)",
        "unsupported-card",
        FROM_AMPERE,
    ),
    "xformers": (
        "import xformers.ops; xformers.ops.memory_efficient_attention("
        "*[torch.ones(1, 4, 2, 16, dtype=torch.bfloat16, device='cuda')] * 3)",
        "no-attention-kernel",
        FROM_AMPERE,
    ),
    "triton_float8": (
        """
        import triton, triton.language as tl
        @triton.jit
        def narrow(pointer):
            tl.store(pointer, tl.load(pointer).to(tl.float8e4nv).to(tl.float32))
        narrow[(1,)](torch.ones(1, device="cuda"))
        """,
        "unsupported-card",
        FROM_ADA,
    ),
    "memory": (
        "torch.empty(60 * 2**30, dtype=torch.uint8, device='cuda')",
        "out-of-memory",
        ["H100", "A100-80GB", "H200", "B200"],
    ),
}


@pytest.fixture(scope="module")
def on_t4(run_batch):
    programs = PASS_ON_T4 | {name: row[0] for name, row in FAIL_ON_T4.items()}
    return run_batch(
        programs, "--card", "T4", header=HEADER, preload=TORCH_AND_DYNAMO, env=WITH_GPU_LIBRARIES
    )


@pytest.mark.parametrize("name", PASS_ON_T4)
def test_what_passes_on_a_t4(on_t4, name):
    on_t4[name].assert_clean()


@pytest.mark.parametrize("name", FAIL_ON_T4)
def test_a_finding_names_the_cards_that_pass(on_t4, name):
    (finding,) = on_t4[name].findings
    assert (finding["code"], finding["passes_on"]) == FAIL_ON_T4[name][1:]


def test_keep_going_passes_over_the_build_and_the_card(run_batch):
    settings = """
        [tool.samedevice]
        card = "old"
        cards.old = {capability = "7.0", memory = "1GiB", architectures = ["sm_75", "compute_90"]}
    """
    program = """
        weights = torch.ones(3).cuda()
        assert weights.cpu().sum() == 3 and torch.cuda.get_arch_list() == ["sm_75", "compute_90"]
        assert (weights * 2 + 1).sum() == 9
        assert multiply_float8()[0, 0] == 32
    """
    case = run_batch({"old": program}, "--keep-going", header=HEADER, files={"pyproject.toml": settings})[
        "old"
    ]
    assert case.status == 0, case.stderr
    assert [finding["code"] for finding in case.findings] == ["missing-architecture", "unsupported-card"]
    assert "weights * 2" in case.line_at(case.findings[0]["cause"])


@pytest.mark.parametrize(
    ("architectures", "capability", "suits"),
    [
        ("sm_80 sm_86", (8, 9), True),
        ("sm_86", (8, 0), False),
        ("sm_75 sm_90", (7, 0), False),
        ("sm_90", (12, 0), False),
        ("compute_90", (12, 0), True),
        ("sm_100 sm_120", (12, 0), True),
        ("sm_100a", (10, 3), False),
        ("sm_100f", (10, 3), True),
    ],
)
def test_which_code_runs_on_which_card(architectures, capability, suits):
    from samedevice.pytorch.architectures import suit

    assert suit(architectures, capability) is suits


@pytest.mark.cuda_wheel
def test_the_installed_wheel_decides(project):
    project.write("pyproject.toml", '[tool.samedevice.cards.ancient]\ncapability = "3.0"\nmemory = "1GiB"')
    (finding,) = project.run("import torch; torch.ones(1).cuda() + 1", "--card", "ancient").findings
    assert finding["code"] == "missing-architecture"
