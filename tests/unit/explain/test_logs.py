"""Saved tracebacks, as the tools print them and as people save them."""

import io
import os
from pathlib import Path

import pytest
from rich.console import Console

from samedevice import cli

LOGS = Path(__file__).with_name("logs")
MESSAGE = (
    "Expected all tensors to be on the same device, but got mat1 is on cpu, different from other tensors on "
    "cuda:0 (when checking argument in method wrapper_CUDA_addmm)"
)
PROGRAM = f"""
def linear(x):
    raise RuntimeError(MESSAGE)

def test_step():
    return 1 + linear(2)

MESSAGE = {MESSAGE!r}
"""
HEADLINE = "error[device-mismatch]: `mat1` is on the CPU, but another argument is on cuda:0\n"


@pytest.fixture
def explain(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def explain(content):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        assert cli.main(["explain", str(tmp_path / "log")]) == 0
        return capsys.readouterr().out

    return explain


@pytest.mark.parametrize("log", sorted(LOGS.glob("torch*.txt")), ids=lambda path: path.stem)
def test_whole_explanations(log, explain):
    expected, text = log.with_suffix(".expected"), explain(log.read_bytes())
    if os.environ.get("UPDATE_EXPECTED"):
        expected.write_text(text)
    assert text == expected.read_text()


def prefixed(prefix):
    return lambda text: "".join(prefix.format(n % 10) + line for n, line in enumerate(text.splitlines(True)))


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-be"),
    "latin-1 before it": lambda text: f"époque 1\n{text}".encode("latin-1"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "from a web page": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
    "no last newline": str.rstrip,
    "colour": lambda text: text.replace("Error", "Error\x1b[0m").replace('"', '\x1b[35m"'),
    "after a progress bar": lambda text: f" 10%|#\r 20%|##{text}",
    "timestamps": prefixed("2025-03-01T10:00:0{}.1234567Z "),
    "logger": prefixed("[03/01 10:00:0{} ERROR train.py:7] "),
    "quoted": prefixed("> "),
    "twice": lambda text: text * 2,
}


@pytest.mark.parametrize("variant", SAVED_AS)
@pytest.mark.parametrize("name", ["torch_2_library.txt", "tff_0.4_colocation.txt"])
def test_however_it_was_saved(name, variant, explain):
    text = (LOGS / name).read_text()
    assert explain(SAVED_AS[variant](text)) == explain(text)


def test_ranks_that_wrote_at_once(explain):
    lines = (LOGS / "torch_2_library.txt").read_text().splitlines(True)
    text = explain("".join(f"[rank{rank}]: {line}" for line in lines for rank in (1, 0)))
    assert text.count("error[") == 1
    assert "   | return self.head(features) * 2\n" in text
    assert "seen on ranks 0, 1" in text
    assert text.endswith("samedevice run --gpus 2 -- torchrun --nproc-per-node 2 'my train.py'\n")


@pytest.mark.parametrize(
    ("message", "gpus"),
    [
        ("Expected all tensors to be on the same device, but found at least two devices, cuda:2 and cpu!", 3),
        (
            "Expected tensor for argument #1 'input' to have the same device as tensor for argument #2 "
            "'weight'; but device 3 does not equal 0 (while checking arguments for cudnn_convolution)",
            4,
        ),
        ("'visible_device_list' listed an invalid Device id '2' but visible device count is 1", 3),
    ],
)
def test_the_next_command_has_every_gpu_that_the_error_names(message, gpus, explain):
    stack = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n'
    assert explain(f"{stack}RuntimeError: {message}\n").endswith(f"samedevice run --gpus {gpus} train.py\n")


@pytest.mark.parametrize("style", ["long", "short", "native"])
def test_pytests_output(style, project, explain):
    project.write("test_model.py", PROGRAM)
    log = project.python("-m", "pytest", f"--tb={style}", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).stdout
    text = explain(log)
    assert text.startswith(HEADLINE) and "test_model.py:2" in text
    assert text.count("error[") == 1
    assert "   | raise RuntimeError(MESSAGE)\n" in text
    assert "pytest --samedevice " in text


def test_ipythons_output(project, explain):
    cells = f"from IPython import InteractiveShell as S; [*map(S().run_cell, {[PROGRAM, 'test_step()']!r})]"
    text = explain(project.python("-c", cells, env={"IPYTHONDIR": str(project.folder)}).stdout)
    assert text.startswith(HEADLINE)
    assert ", in linear\n   | raise RuntimeError(MESSAGE)\n" in text
    assert text.endswith("%load_ext samedevice\n")


def test_richs_output(project, explain):
    path, console, names = project.write("a.py", PROGRAM), Console(file=io.StringIO(), width=250), {}
    exec(compile(path.read_text(), path, "exec"), names)
    try:
        names["test_step"]()
    except RuntimeError:
        console.print_exception(width=250)
    assert "a.py:2, in linear\n   | raise RuntimeError(MESSAGE)\n" in explain(console.file.getvalue())


@pytest.mark.parametrize(("package", "code"), [("torch", "missing-gpu"), ("tensorflow", "tf-out-of-memory")])
def test_an_error_that_both_frameworks_could_read_is_that_of_the_one_named_last(package, code, explain):
    log = (
        "loaded tensorflow and torch\n"
        f'  File "site-packages/{package}/run.py", line 1, in run\n'
        "RuntimeError: invalid device ordinal; Dst tensor is not initialized."
    )
    assert explain(log).startswith(f"error[{code}]")


def test_a_message_alone(explain):
    text = explain(MESSAGE)
    assert text.startswith(HEADLINE)
    assert text.endswith("samedevice run SCRIPT.py\n")


@pytest.mark.parametrize(
    ("frame", "message", "likeliest"),
    [
        ("a.py", MESSAGE, "input-not-moved"),
        ("a.py", MESSAGE.replace("mat1", "mat2"), "model-not-moved"),
        ("a.py", MESSAGE.replace("cpu", "cuda:1"), "wrong-gpu"),
        ("a.py", MESSAGE.replace("mat1", "weight").replace("addmm", "nll_loss"), "factory-without-device"),
        (
            "a.py",
            "Input type (torch.cuda.FloatTensor) and weight type (torch.FloatTensor) should be the same",
            "model-not-moved",
        ),
        ("site-packages/torch/optim/adam.py", MESSAGE, "optimizer-state"),
    ],
)
def test_the_likeliest_kind(frame, message, likeliest, explain):
    text = explain(f'  File "{frame}", line 1, in f\nRuntimeError: {message}')
    assert f"`samedevice explain CODE`)\n   {likeliest}: " in text


def test_standard_input_and_no_framework(project):
    for name in ("torch_1.4_set.txt", "tff_0.4_colocation.txt"):
        words = ["-X", "importtime", "-m", "samedevice", "explain", "-"]
        outcome = project.python(*words, stdin=(LOGS / name).read_text())
        imported = {line.split("|")[-1].strip() for line in outcome.stderr.splitlines()}
        assert outcome.status == 0
        assert "  --> train.py:" in outcome.stdout and "samedevice run" in outcome.stdout
        assert not imported & {"torch", "tensorflow", "numpy"}


@pytest.mark.parametrize("content", [b"", b"ValueError: no\n", b"\xff\xfe\x00", bytes(range(256)) * 50])
def test_a_file_with_no_device_error(content, tmp_path, capsys):
    (tmp_path / "log").write_bytes(content)
    assert cli.main(["explain", str(tmp_path / "log")]) == 2
    assert "found no device error" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (
            "CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 10.76 GiB total capacity; 1.20 GiB"
            " already allocated; 9.56 MiB free; 1.31 GiB reserved in total by PyTorch)",
            ["20.00 MiB more did not fit on a GPU of 10.76 GiB", "another process", "--memory 10.76GiB"],
        ),
        (
            "CUDA out of memory. Tried to allocate 74.51 GiB. GPU 0 has a total capacty of 14.75 GiB of which"
            " 14.00 GiB is free.",
            ["larger than the GPU"],
        ),
        ("CUDA error: out of memory", ["error[out-of-memory]", "samedevice run SCRIPT.py"]),
        ("CUDA error: device-side assert triggered", ["error[device-assert]", "Assertion ... failed"]),
        (
            "Indexing.cu:1289: indexSelectLargeIndex: block: [8,0,0], thread: [0,0,0] Assertion `srcIndex <"
            " srcSelectDimSize` failed.",
            ["error[index-out-of-range]", "an embedding"],
        ),
        ("Attempting to unscale FP16 gradients.", ["error[half-weights]"]),
        ("cudnn RNN backward can only be called in training mode", ["error[rnn-eval-backward]"]),
    ],
)
def test_a_message_that_is_pasted_alone(message, words, explain):
    text = explain(message)
    assert [word for word in words if word not in text] == []
