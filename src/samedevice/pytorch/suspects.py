"""The kinds of bug that usually give a logged error."""

import re

from samedevice.model.codes import Code
from samedevice.model.devices import CPU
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


def likely_codes(reading: Reading, stack: list[Place]) -> list[Code]:
    """For two devices that met, the usual causes, likeliest first. Other messages name their own kind."""
    if reading.code != Code.DEVICE_MISMATCH:
        return []
    if stack and re.search(r"torch[/\\]optim[/\\]", stack[-1].file):
        return [Code.OPTIMIZER_STATE, Code.CHECKPOINT_LOCATION]
    if len(reading.devices) == 2 and all(device.is_gpu for device in reading.devices):
        return [Code.WRONG_GPU, Code.LEFT_BEHIND_ATTRIBUTE, Code.CHECKPOINT_LOCATION]
    operator = reading.operator or ""
    for name, device in reading.arguments:
        if name == "self" and operator in ("addmm", "index_select"):  # a layer's bias, or its table
            name = "weight"
        if name == "weight" and device == CPU and re.search("loss|entropy", operator):
            return [Code.FACTORY_WITHOUT_DEVICE, Code.MODEL_NOT_MOVED]
        for pattern, (if_on_cpu, if_on_gpu) in _BY_ARGUMENT.items():
            if name and device and re.fullmatch(pattern, name):
                return if_on_cpu if device.is_cpu else if_on_gpu
    return _ANY
