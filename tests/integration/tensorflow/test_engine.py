import importlib.metadata
import re

import pytest
from support.requirements import needs

from samedevice.tensorflow.framework import FRAMEWORK

pytestmark = [needs("tensorflow"), pytest.mark.slow]


def test_self_test_and_what_is_not_covered(project):
    outcome = project.run(FRAMEWORK.self_test, "--keep-going")
    outcome.assert_clean()
    assert outcome.report["device_ops"] > 0
    assert "`--keep-going` does not cover TensorFlow" in outcome.stderr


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


@needs("torch")
def test_an_unsupported_release_is_let_be_if_a_library_brings_it_into_a_pytorch_program(project):
    project.write("tensorflow.py", "__version__ = '2.10.0'")  # only one release can really be installed
    project.write("site-packages/dashboard.py", "import tensorflow")
    program = "import sys, torch; sys.path.append('site-packages'); import dashboard; torch.ones(1).cuda()"
    outcome = project.run(program)
    outcome.assert_clean()
    (note,) = outcome.report["notes"]
    assert note["message"].startswith("only PyTorch was given virtual GPUs, since TensorFlow 2.10.0 is not")


def test_real_gpus_get_the_same_diagnosis(project):
    program = """
        import tensorflow as tf
        tf.config.set_soft_device_placement(False)
        with tf.device("/GPU:0"):
            tf.random.uniform([2])
    """
    outcome = project.run(program, "--gpus", "real", env={"CUDA_VISIBLE_DEVICES": "-1"})
    (finding,) = outcome.findings
    assert (finding["code"], finding["cause"]["line"]) == ("tf-missing-gpu", 3)
    assert outcome.report["device_ops"] == 0


def test_notebook(project):
    """A cell's code is freed once it has run, unlike a script's."""
    project.write(
        "main.py",
        """
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        for cell in [
            "%load_ext samedevice",
            "import tensorflow as tf; calls = tf.Variable(0)",
            "step = tf.function(lambda x: x * float(calls), jit_compile=True)",
            "step(tf.ones(2))",
        ]:
            shell.run_cell(cell, store_history=True)
        """,
    )
    outcome = project.python("main.py", env={"IPYTHONDIR": str(project.folder), "NO_COLOR": "1"})
    assert outcome.status == 0, outcome.stderr
    assert "`calls` was made here, on CPU:0\n  --> Cell [2]" in outcome.stderr
    assert "XLA was turned on here\n  --> Cell [3]" in outcome.stderr


@needs("torch")
def test_both_frameworks_and_keras_on_torch(project):
    outcome = project.run(
        """
        import threading
        import keras
        import numpy as np
        import tensorflow as tf
        import torch

        layers = [keras.Input((5,)), keras.layers.Embedding(3, 4), keras.layers.LSTM(1)]
        model = keras.Sequential(layers)
        model.compile("adam", "mse")
        model.fit(np.ones((2, 5)), np.ones(2), verbose=0)
        print(model.weights[0].value.device, tf.test.gpu_device_name())

        threading.Thread(target=lambda: torch.ones(2, device="cuda") + torch.ones(2)).start()
        tf.config.experimental.get_memory_info("GPU:1")
        """,
        env={"KERAS_BACKEND": "torch", "SAMEDEVICE_DEBUG": str(project.folder / "debug.log")},
    )
    debug_output = (project.folder / "debug.log").read_text()
    engines = re.findall(r"engine: (\w+) \S+ was imported, and gets 1 virtual GPU", debug_output)
    assert sorted(engines) == ["tensorflow", "torch"]
    assert "OpError.__init__ (wrapped): " in debug_output
    assert outcome.stdout.split() == ["cuda:0", "/device:GPU:0"], outcome.stderr
    assert sorted(finding["code"] for finding in outcome.findings) == [
        "factory-without-device",
        "tf-missing-gpu",
    ]
