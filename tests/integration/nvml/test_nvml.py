"""`nvidia-smi` and NVML describe the run's cards, and the memory that its processes have booked."""

import pytest
from support.requirements import GPU_LIBRARIES, WITH_GPU_LIBRARIES, needs

pytestmark = needs(GPU_LIBRARIES)

HEADER = (
    "import os, subprocess, pynvml, torch; MIB = 2**20; "
    "smi = lambda words: subprocess.check_output(f'nvidia-smi {words}', shell=True, text=True).splitlines()"
)

PROGRAMS = {
    "queries": """
        held = torch.empty(300 * MIB, dtype=torch.uint8, device="cuda:1")
        assert smi("--query-gpu=index,memory.used,memory.free,compute_cap --format=csv") == [
            "index, memory.used [MiB], memory.free [MiB], compute_cap",
            "0, 0 MiB, 8192 MiB, 9.0",
            "1, 300 MiB, 7892 MiB, 9.0",
        ]
        bare = "--format=csv,noheader,nounits"
        assert smi(f"-i 1 --query-gpu=name,memory.total {bare}") == [f"{torch.cuda.get_device_name(1)}, 8192"]
        assert smi(f"--query-compute-apps=pid,used_memory {bare}") == [f"{os.getpid()}, 300"]
    """,
    "forms_that_scripts_parse": """
        from xml.etree import ElementTree

        held = torch.empty(300 * MIB, dtype=torch.uint8, device="cuda:1")
        assert str(torch.cuda.get_device_properties(1).uuid) in smi("-L")[1]
        assert [line.split()[2] for line in smi("-q -d Memory | grep -A4 GPU | grep Used")] == ["0", "300"]
        assert [line.split()[8] for line in smi("| grep 'MiB /'")] == ["0MiB", "300MiB"]
        tree = ElementTree.fromstring("".join(smi("-q -x")))
        assert [used.text for used in tree.findall("gpu/fb_memory_usage/used")] == ["0 MiB", "300 MiB"]
        assert smi("topo -m")[1].split()[:2] == ["GPU0", "X"]
    """,
    "wrong_requests": """
        for words, status in ("-i 2", 6), ("--query-gpu=colour --format=csv", 2):
            assert subprocess.run(["nvidia-smi", *words.split()]).returncode == status
        pynvml.nvmlInit()
        try:
            pynvml.nvmlDeviceGetHandleByIndex(2)
        except pynvml.NVMLError_InvalidArgument:
            pass
        else:
            raise AssertionError
    """,
    "bindings": """
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByIndex(1)
        held = torch.empty(300 * MIB, dtype=torch.uint8, device="cuda:1")
        memory = pynvml.nvmlDeviceGetMemoryInfo(gpu)
        assert (memory.free, memory.total) == torch.cuda.mem_get_info(1) == (7892 * MIB, 8192 * MIB)
        assert pynvml.nvmlDeviceGetName(gpu) == torch.cuda.get_device_name(1)
        assert pynvml.nvmlDeviceGetCudaComputeCapability(gpu) == torch.cuda.get_device_capability(1)
        (process,) = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)
        assert (process.pid, process.usedGpuMemory) == (os.getpid(), 300 * MIB)
        assert torch.cuda.temperature(1) == pynvml.nvmlDeviceGetTemperature(gpu, 0)
        assert torch.cuda.power_draw(1) == pynvml.nvmlDeviceGetPowerUsage(gpu) > 0 < torch.cuda.clock_rate(1)
        assert torch.cuda.utilization(1) == torch.cuda.memory_usage(1) == 0
        assert str(os.getpid()) in torch.cuda.list_gpu_processes(1)
        del held
        torch.cuda.empty_cache()
        assert pynvml.nvmlDeviceGetMemoryInfo(gpu).used == 0
    """,
    "hidden_gpus_are_still_there": """
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        held = torch.empty(300 * MIB, dtype=torch.uint8, device="cuda:0")
        assert torch.cuda.device_count() == 1
        assert smi("--query-gpu=memory.used --format=csv,noheader,nounits") == ["0", "300"]
    """,
    "another_process_books_until_it_is_killed": """
        import time

        def used():
            return smi("-i 0 --query-gpu=memory.used --format=csv,noheader,nounits")

        reader, writer = os.pipe()
        if not (child := os.fork()):
            held = torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
            os.write(writer, b".")
            time.sleep(60)
            os._exit(0)
        os.read(reader, 1)
        assert used() == ["300"]
        os.kill(child, 9)
        os.waitpid(child, 0)
        assert used() == ["0"]
    """,
}


@pytest.fixture(scope="module")
def batch(run_batch):
    return run_batch(PROGRAMS, "--gpus", "2", "--memory", "8GiB", header=HEADER, env=WITH_GPU_LIBRARIES)


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_describes_the_virtual_gpus(batch, name):
    batch[name].assert_clean()


def test_a_shell_script_can_ask_before_any_framework_runs(project):
    outcome = project.reporting("run", "--gpus", "3", "--", "sh", "-c", "nvidia-smi -L | wc -l")
    assert (outcome.status, outcome.stdout.strip()) == (0, "3"), outcome.stderr


def test_an_option_that_we_lack_is_a_limit(project):
    outcome = project.reporting("run", "--", "sh", "-c", "nvidia-smi --gpu-reset; true")
    assert outcome.status == 3
    assert outcome.report["limits"][0]["needed"] == "`nvidia-smi --gpu-reset` (the option --gpu-reset)"


@needs("tensorflow")
def test_tensorflow_takes_most_of_a_card_at_once(project):
    program = """
        import os, tensorflow as tf
        tf.ones(2) + 1
        os.system("nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits")
    """
    outcome = project.run(program, "--memory", "1000MiB")
    assert (outcome.status, outcome.stdout) == (0, "950\n"), outcome.stderr
