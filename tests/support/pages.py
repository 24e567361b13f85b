"""The wrong and the right example on each code's page."""

import re

from samedevice.model.codes import Code

TENSORFLOW_CODES = [code.value for code in Code if code.framework == "tensorflow"]
PYTORCH_CODES = [code.value for code in Code if code.framework == "torch" and not code.is_note]
PYTORCH_NOTES = [code.value for code in Code if code.framework == "torch" and code.is_note]


def example(code, heading):
    return re.search(r"```python\n(.*?)```", Code(code).section(heading), re.DOTALL)[1]


def examples(chosen_codes):
    """Programs named `wrong-CODE` and `right-CODE`."""
    return {
        f"{heading.lower()}-{code}": example(code, heading)
        for code in chosen_codes
        for heading in ("Wrong", "Right")
    }


def run_examples(run_batch, chosen_codes, **options):
    """For each example's name, the batch that ran it. A first line `# samedevice run FLAGS` gives flags."""
    by_flags = {}
    for name, program in examples(chosen_codes).items():
        flags = re.match(r"(?:# samedevice run (.*))?", program)[1] or ""
        by_flags.setdefault(flags, {})[name] = program
    batches = {}
    for flags, programs in by_flags.items():
        batches |= dict.fromkeys(programs, run_batch(programs, *flags.split(), **options))
    return batches
