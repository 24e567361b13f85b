"""The TensorFlow engine. Importing this module, or `logs`, does not import TensorFlow."""

import sys

from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model.codes import Code
from samedevice.model.report import Note
from samedevice.runtime import stacks
from samedevice.runtime.failures import Diagnoser
from samedevice.runtime.journal import journal

# Exits with 0 only if a virtual GPU computes real values and enforces a GPU's rules.
SELF_TEST = """\
import tensorflow as tf

tf.config.set_soft_device_placement(False)
with tf.device("/GPU:0"):
    product = tf.ones([2, 3]) @ tf.ones([3, 2])
    assert product.device.endswith("GPU:0") and product.numpy().sum() == 12
    try:
        tf.strings.length("text")
    except tf.errors.OpError:
        pass
    else:
        raise SystemExit("an operator without a GPU kernel ran on the GPU")
"""

_NOT_COVERED = {"keep_going": "--keep-going", "profile": "--profile", "coverage": "--coverage"}


def start(settings: Settings) -> Diagnoser:
    from samedevice.tensorflow import diagnose
    from samedevice.tensorflow.engine import installation, interface

    if not settings.real:
        if refusal := interface.refusal():
            if not _is_bystander():
                raise SetupError(refusal)
            journal.record_note(
                Note(Code.NOT_COVERED, f"only PyTorch was given virtual GPUs, since {refusal}")
            )
            return lambda error: None
        installation.install(settings)
    for setting, flag in _NOT_COVERED.items():
        if getattr(settings, setting) and not _is_bystander():
            journal.record_note(Note(Code.NOT_COVERED, f"`{flag}` does not cover TensorFlow, only PyTorch"))
    return diagnose.start()


def _is_bystander() -> bool:
    """Whether a library imported TensorFlow into a PyTorch program, as TensorBoard and Keras do."""
    importers = [place for place in stacks.current_stack() if not place.file.startswith("<frozen ")]
    return "torch" in sys.modules and bool(importers) and not importers[-1].user
