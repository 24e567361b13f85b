"""What a log suggests: the kinds of bug that usually give it, and the command that would tell."""

import re
import shlex

from samedevice.model.cards import MAX_GPUS
from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.places import Place
from samedevice.pytorch.messages import Reading

_DATA = [Code.INPUT_NOT_MOVED, Code.DISCARDED_MOVE, Code.FACTORY_WITHOUT_DEVICE]
_LAYER = [Code.MODEL_NOT_MOVED, Code.UNREGISTERED_MODULE, Code.CREATED_AFTER_MOVE]
_CONSTANT = [Code.FACTORY_WITHOUT_DEVICE, Code.LEFT_BEHIND_ATTRIBUTE]
_ANY = [*_CONSTANT, Code.INPUT_NOT_MOVED, Code.MOVED_TO_CPU]

# By an argument's name: the suspects if it is the one on the CPU, and if it is the one on the GPU.
_BY_ARGUMENT = {
    r"input|mat1|index|indices": (_DATA, _LAYER),
    r"weight|bias|mat2|parameter|running_mean|a parameter or buffer": (_LAYER, _DATA),
    r"target": (_DATA, [Code.MOVED_TO_CPU, Code.MODEL_NOT_MOVED]),
    r"hidden|mask|window|attn_bias|out|output|result|the indexed tensor": (
        [*_CONSTANT, Code.STALE_COPY],
        _ANY,
    ),
}


def likely_codes(reading: Reading, stack: list[Place]) -> list[str]:
    """For two devices that met, the usual causes, likeliest first. Other messages name their own kind."""
    if reading.code != Code.DEVICE_MISMATCH:
        return []
    if stack and re.search(r"torch[/\\]optim[/\\]", stack[-1].file):
        return [Code.OPTIMIZER_STATE, Code.CHECKPOINT_LOCATION]
    devices = [device for _, device in reading.arguments if device]
    if len(devices) == 2 and all(device.startswith("cuda") for device in devices):
        return [Code.WRONG_GPU, Code.LEFT_BEHIND_ATTRIBUTE, Code.CHECKPOINT_LOCATION]
    operator = reading.operator or ""
    for name, device in reading.arguments:
        if name == "self" and operator in ("addmm", "index_select"):  # a layer's bias, or its table
            name = "weight"
        if name == "weight" and device == "cpu" and re.search("loss|entropy", operator):
            return [Code.FACTORY_WITHOUT_DEVICE, Code.MODEL_NOT_MOVED]
        for pattern, (if_on_cpu, if_on_gpu) in _BY_ARGUMENT.items():
            if name and device and re.fullmatch(pattern, name):
                return if_on_cpu if device == "cpu" else if_on_gpu
    return _ANY


def command(finding: Finding) -> str:
    """What to type to meet the same error on virtual GPUs."""
    said = f"{finding.message} {finding.error.message if finding.error else ''}"
    indices = [int(index) for index in re.findall(r"(?:cuda|GPU):(\d{1,2})\b", said)]
    least = 2 if finding.code == Code.WRONG_GPU else 1
    gpus = min(MAX_GPUS, 1 + max([least - 1, *indices, *finding.ranks]))
    own = [place for place in finding.stack if place.user and place.file not in ("<string>", "<stdin>")]
    if any(re.search(r"^(Cell|Input) In|ipython-input|ipykernel_\d", place.file) for place in own):
        return "%load_ext samedevice" if gpus == 1 else f"samedevice run --gpus {gpus} NOTEBOOK.ipynb"
    option = f"--gpus {gpus} " * (gpus > 1)
    is_script = bool(own) and own[0].function == "<module>"
    if own and not is_script and re.search(r"(^|[/\\])test_\w*\.py$|_test\.py$", own[0].file):
        return f"pytest --samedevice {option.replace('--', '--samedevice-')}{_as_word(own[0].file)}"
    script = _as_word(own[0].file) if is_script else "SCRIPT.py"
    launcher = f"-- torchrun --nproc-per-node {gpus} " if finding.ranks else ""
    return f"samedevice run {option}{launcher}{script}"


def _as_word(file: str) -> str:
    return shlex.quote(f"./{file}" if file.startswith("-") else file)
