"""What the rest of samedevice asks of TensorFlow's support. Only `start` imports TensorFlow."""

import sys

from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.frameworks import Framework
from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.report import Limit, Note
from samedevice.runtime import debug, stacks
from samedevice.runtime.failures import Diagnoser
from samedevice.runtime.journal import journal

_SELF_TEST = """\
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


class TensorFlowSupport:
    title = "TensorFlow"
    self_test = _SELF_TEST
    build_optional_cores = ""  # it has one core, which the self-test builds
    has_repairs = False

    def start(self, settings: Settings) -> Diagnoser:
        from samedevice.tensorflow import releases

        if not (settings.real or settings.has_cuda):
            return _leave_without_gpu()
        if not settings.real and (reason := releases.why_unsupported()):
            return _stand_aside(reason)

        from samedevice.tensorflow.diagnose.finding import diagnose
        from samedevice.tensorflow.engine import installation
        from samedevice.tensorflow.observe import cpu_fallbacks
        from samedevice.tensorflow.tracking import origins, snapshots

        if not settings.real:
            installation.install(settings)
            cpu_fallbacks.install()
        origins.install()
        snapshots.install()
        _note_uncovered_options(settings)
        return diagnose

    def read_log(self, text: str) -> list[Finding]:
        from samedevice.tensorflow import logs

        finding = logs.last_finding(text)
        return [finding] if finding else []


FRAMEWORK: Framework = TensorFlowSupport()


def _stand_aside(reason: str) -> Diagnoser:
    """Leave an unsupported TensorFlow as it is, if the program is PyTorch's. Otherwise raise `SetupError`."""
    if not _is_bystander():
        raise SetupError(reason)
    debug.say("engine", f"tensorflow gets no GPUs after all, since {reason}")
    journal.record_note(Note(Code.NOT_COVERED, f"only PyTorch was given virtual GPUs, since {reason}"))
    return lambda error: None


def _leave_without_gpu() -> Diagnoser:
    """For `--card mps`. A Mac's TensorFlow has a GPU only through a plug-in whose source is closed."""
    if not _is_bystander():
        journal.record_limit(Limit("a Mac's GPU for TensorFlow (tensorflow-metal), so it ran on the CPU"))
    return lambda error: None


def _note_uncovered_options(settings: Settings) -> None:
    """Tell the user of each option that was given, and that does nothing for TensorFlow."""
    options = {
        "--keep-going": settings.keep_going,
        "--profile": settings.profile,
        "--coverage": settings.coverage,
    }
    for flag, is_given in options.items():
        if is_given and not _is_bystander():
            journal.record_note(Note(Code.NOT_COVERED, f"`{flag}` does not cover TensorFlow, only PyTorch"))


def _is_bystander() -> bool:
    """Whether a library imported TensorFlow into a PyTorch program, as TensorBoard and Keras do."""
    if "torch" not in sys.modules:
        return False
    for frame in stacks.outwards(sys._getframe()):
        is_import_machinery = frame.f_code.co_filename.startswith("<frozen ")
        if not is_import_machinery and not stacks.is_ours(frame):
            return not stacks.is_users(frame)
    return False
