"""The command that would meet a logged error again, on virtual GPUs."""

import re
import shlex

from samedevice.model.cards import MAX_GPUS
from samedevice.model.codes import Code
from samedevice.model.findings import Finding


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
