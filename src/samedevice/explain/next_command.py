"""The command that would meet a logged error again, on virtual GPUs."""

import re
import shlex

from samedevice.model.cards import MAX_GPUS
from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.pytorch import logged_memory

_GPU_NUMBER = re.compile(r"(?:cuda|GPU):(\d{1,2})\b")
_NOTEBOOK_CELL = re.compile(r"^(Cell|Input) In|ipython-input|ipykernel_\d")
_TEST_FILE = re.compile(r"(^|[/\\])test_\w*\.py$|_test\.py$")


def command(finding: Finding) -> str:
    """What to type to meet the same error on virtual GPUs."""
    gpus = _gpus_needed(finding)
    # `<string>` and `<stdin>` are the user's, and still no file that could be run.
    places = [place for place in finding.stack if place.user and place.file not in ("<string>", "<stdin>")]
    if any(_NOTEBOOK_CELL.search(place.file) for place in places):
        return "%load_ext samedevice" if gpus == 1 else f"samedevice run --gpus {gpus} NOTEBOOK.ipynb"
    if places and places[0].function == "<module>":
        return _run_command(places[0].file, gpus, finding)
    if places and _TEST_FILE.search(places[0].file):
        option = f"--samedevice-gpus {gpus} " if gpus > 1 else ""
        return f"pytest --samedevice {option}{_as_word(places[0].file)}"
    return _run_command("SCRIPT.py", gpus, finding)


def _gpus_needed(finding: Finding) -> int:
    """Enough GPUs for every one that the error names, and for every rank that met it."""
    # Some wordings give a bare number, which only the framework's reading of them knows to be a GPU's.
    devices = [finding.wanted_device, *(argument.device for argument in finding.arguments)]
    named = " ".join(filter(None, [finding.error.message if finding.error else None, *devices]))
    numbers = [*map(int, _GPU_NUMBER.findall(named)), *finding.ranks]
    if finding.code is Code.WRONG_GPU:  # it takes two, even if the message names neither
        numbers.append(1)
    return min(MAX_GPUS, 1 + max(numbers, default=0))


def _run_command(script: str, gpus: int, finding: Finding) -> str:
    option = f"--gpus {gpus} " if gpus > 1 else ""
    if finding.error and (capacity := logged_memory.capacity_in(finding.error.message)):
        option += f"--quick --memory {capacity.replace(' ', '')} "  # a job that fills a GPU is a long one
    launcher = f"-- torchrun --nproc-per-node {gpus} " if finding.ranks else ""
    return f"samedevice run {option}{launcher}{_as_word(script)}"


def _as_word(file: str) -> str:
    """A file's name as one word of a shell command, which no program takes for an option."""
    return shlex.quote(f"./{file}" if file.startswith("-") else file)
