"""Mistakes with Triton, flash-attn, xformers and bitsandbytes: each has its cause, and can be got past."""

from pathlib import Path

import pytest
from support.marked_functions import MarkedFunctions, found
from support.requirements import GPU_LIBRARIES, WITH_GPU_LIBRARIES, needs

pytestmark = [pytest.mark.slow, needs(GPU_LIBRARIES)]

FUNCTIONS = MarkedFunctions(Path(__file__).with_name("programs") / "faults.py")
PRELOAD = ("torch", "torch._dynamo", "triton")


@pytest.fixture(scope="module")
def stopping(run_batch):
    return run_batch(FUNCTIONS.programs, "--gpus", "2", preload=PRELOAD, env=WITH_GPU_LIBRARIES)


@pytest.fixture(scope="module")
def going_on(run_batch):
    flags = ("--gpus", "2", "--keep-going")
    return run_batch(FUNCTIONS.programs, *flags, preload=PRELOAD, env=WITH_GPU_LIBRARIES)


@pytest.mark.parametrize("name", FUNCTIONS.programs)
def test_the_finding_and_its_cause(stopping, name):
    assert found(stopping[name]) == FUNCTIONS.expected(name), stopping[name].stderr


@pytest.mark.parametrize("name", FUNCTIONS.programs)
def test_keep_going_reaches_the_end(going_on, name):
    case = going_on[name]
    assert (case.status, found(case)) == (0, FUNCTIONS.expected(name)), case.stderr


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("a_kernel_reads_a_cpu_tensor", "ValueError", "cannot be accessed from Triton (cpu tensor?)"),
        ("flash_attention_in_float32", "RuntimeError", "FlashAttention only support fp16 and bf16 data type"),
        ("flash_attention_with_lengths_on_the_cpu", "RuntimeError", "cu_seqlens_q must be on CUDA"),
        ("xformers_in_float64", "NotImplementedError", "No operator found for `memory_efficient_attention"),
    ],
)
def test_the_error_is_the_librarys_own(stopping, name, kind, words):
    assert stopping[name].error.type == kind
    assert words in stopping[name].error.message


def test_a_kernels_traceback_ends_in_triton(stopping):
    assert "ecosystem/triton" not in stopping["a_kernel_reads_a_cpu_tensor"].stderr


def test_a_stray_access_says_how_far_it_went(stopping):
    case = stopping["a_store_has_no_mask"]
    assert case.status == 0, case.stderr
    assert case.findings[0]["message"] == "the kernel `clear` writes element 100 of `values`, which has 100"


def test_lifting_reaches_a_kernel_that_cpu_tests_never_launch(project):
    project.write(
        "blanks/__init__.py",
        """
        import triton, triton.language as tl

        @triton.jit
        def _clear(values):
            tl.store(values + tl.arange(0, 8), 0.0)

        def blank(x):
            result = x.clone()
            _clear[(1,)](result) if x.is_cuda else result.zero_()
            return result
        """,
    )
    project.write("test_blanks.py", "import blanks, torch\nassert not blanks.blank(torch.ones(3)).any()")
    outcome = project.reporting(
        "run", "--lift", "--lift-packages=blanks", "test_blanks.py", env=WITH_GPU_LIBRARIES
    )
    assert [(each["code"], each["cause"]["line"]) for each in outcome.findings] == [
        ("kernel-out-of-bounds", 5)
    ]
