"""What still needs a real GPU is a limit, with the library's name and a way round."""

import subprocess
import sysconfig

import pytest
from support.requirements import GPU_LIBRARIES, WITH_GPU_LIBRARIES, needs

HEADER = "import torch, triton, triton.language as tl; x = torch.zeros(2, dtype=torch.int32, device='cuda')"

# Each program, with words of its limit.
PROGRAMS = {
    "assembly": (
        """
        @triton.jit
        def copy(x):
            tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.int32, True, 1))
        copy[(1,)](x)
        """,
        "the Triton kernel copy, for what it does on line 4 (inline assembly); use the plain PyTorch path",
    ),
    "programs_that_wait_for_later_ones": (
        """
        @triton.jit
        def meet(x):
            tl.atomic_add(x, 1)
            while tl.load(x, volatile=True) < tl.num_programs(0):
                pass
        meet[(2,)](x)
        """,
        "it waits for a program that has yet to run",
    ),
    "generated_code": (
        """
        @triton.jit
        def nothing(x):
            pass
        nothing[(1,)](x).asm["ptx"]
        """,
        "the generated code of a Triton kernel (ptx)",
    ),
    "a_part_of_flash_attn_that_we_lack": (
        """
        from flash_attn.modules.mha import MHA
        MHA(8, 2)
        """,
        "flash_attn.modules.mha.MHA, which is not among the parts that samedevice supplies",
    ),
    "a_package_that_needs_cuda": (
        """
        import apex
        """,
        "apex, which is not installed and needs real CUDA; for this run, use `torch.amp`",
    ),
    "a_compiled_extension": (
        """
        import fast_ops
        assert fast_ops.same(x.cpu()).is_cpu
        fast_ops.same(x)
        """,
        "fast_ops.same, a function of a compiled CUDA extension; for this run, turn it off",
    ),
}

# It has the section in which nvcc puts kernels.
EXTENSION = """
    #include <Python.h>
    __attribute__((used, section(".nv_fatbin"))) static const char kernels[] = "none";
    static PyObject* same(PyObject*, PyObject* given) { return Py_NewRef(given); }
    static PyMethodDef methods[] = {{"same", same, METH_O}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast_ops", nullptr, -1, methods};
    PyMODINIT_FUNC PyInit_fast_ops() { return PyModule_Create(&module); }
"""

# As much of an old Triton as a launch uses.
OLD_TRITON = {
    "triton/__init__.py": """
        from triton.runtime.jit import KernelInterface as jit

        __version__ = "3.1.0"
    """,
    "triton/runtime/__init__.py": "",
    "triton/runtime/jit.py": """
        class KernelInterface:
            def __init__(self, fn):
                self.fn = fn

            def __getitem__(self, grid):
                raise AssertionError("this would need a driver")
    """,
}


@pytest.fixture(scope="module")
def batch(run_batch, module_project):
    source, headers = module_project.write("fast_ops.cpp", EXTENSION), sysconfig.get_path("include")
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-I", headers, source, "-o", source.with_suffix(".so")], check=True
    )
    env = {"PYTHONPATH": f"{WITH_GPU_LIBRARIES['PYTHONPATH']}:{module_project.folder}"}
    programs = {name: program for name, (program, _) in PROGRAMS.items()}
    return run_batch(programs, header=HEADER, preload=("torch", "triton"), env=env)


@needs(GPU_LIBRARIES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_a_limit_and_no_finding(batch, name):
    case = batch[name]
    assert (len(case.limits), case.findings) == (1, []), case.stderr
    assert PROGRAMS[name][1] in case.limits[0]["needed"]


def test_a_kernel_of_an_old_triton_is_a_limit_only_when_launched(project):
    for name, text in OLD_TRITON.items():
        project.write(name, text)
    outcome = project.run(
        """
        import torch, triton
        kernel = triton.jit(print)
        print("defined")
        kernel[(1,)](torch.ones(1, device="cuda"))
        """
    )
    assert (outcome.status, outcome.stdout) == (3, "defined\n"), outcome.stderr
    assert outcome.report["limits"][0]["needed"] == "the kernels of Triton 3.1.0; install Triton 3.4 or newer"
