import importlib.metadata
import shutil
from pathlib import Path

from samedevice.tensorflow import SELF_TEST

INSIDE = Path(__file__).with_name("inside")


def pass_inside(project, name):
    shutil.copy(INSIDE / name, project.folder)
    outcome = project.python("-m", "pytest", "--samedevice", "--samedevice-gpus=2", "-q", "--tb=short", name)
    summary = outcome.stdout.splitlines()[-1]
    assert outcome.status == 0 and "skipped" not in summary, outcome.stdout + outcome.stderr


def test_features(project):
    pass_inside(project, "features.py")


def test_bridges(project):
    pass_inside(project, "bridges.py")


def test_self_test_and_what_is_not_covered(project):
    outcome = project.run(SELF_TEST + "tf.config.experimental.enable_op_determinism()", "--keep-going")
    outcome.assert_clean()
    assert outcome.report["device_ops"] > 0
    assert "`--keep-going` does not cover TensorFlow" in outcome.stderr
    assert "once determinism is on" in outcome.stderr


def test_enable_after_the_import(project):
    """Each attempt is made in a fork, as TensorFlow starts once in a process."""
    version = importlib.metadata.version("tensorflow")
    project.write(
        "main.py",
        """
        import os
        import samedevice
        import tensorflow as tf

        def attempt(prepare):
            if os.fork() == 0:
                prepare()
                samedevice.enable(gpus=3)
                os._exit(10 + len(tf.config.list_logical_devices("GPU")))
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)

        attempt(tf.config.list_physical_devices)
        attempt(lambda: tf.constant(1))
        attempt(lambda: setattr(tf, "__version__", "2.19.1"))
        attempt(lambda: setattr(tf.test, "is_built_with_cuda", lambda: False))
        """,
    )
    outcome = project.python("main.py", env={"TMPDIR": str(project.folder)})
    assert outcome.stdout.split() == ["13", "2", "2", "2"]
    assert "TensorFlow has already fixed its devices" in outcome.stderr
    assert "TensorFlow 2.19.1 is not supported, only 2.20 and 2.21" in outcome.stderr
    assert f"this build of TensorFlow {version} has no GPU kernels" in outcome.stderr
