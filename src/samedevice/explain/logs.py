"""From a log to findings, as far as a log can tell."""

from samedevice import frameworks
from samedevice.model.findings import Finding


def findings(text: str) -> list[Finding]:
    """The device errors in a log, each once, as the framework that wrote the log reads them.

    A few of CUDA's own phrases are in every framework's errors, so several may answer. A traceback names its
    framework in its paths, so the one that the log names last is believed.
    """
    answers = {name: frameworks.load(name).read_log(text) for name in frameworks.import_names()}
    # A framework that the log does not name at all is at -1. Between such, the last to be listed wins.
    answered = sorted((name for name in answers if answers[name]), key=text.rfind)
    return answers[answered[-1]] if answered else []
