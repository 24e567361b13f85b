"""Saved errors, in the wordings of old and new releases. Needs no TensorFlow."""

import random

import pytest

from samedevice.tensorflow import logs

DEVICE = "/job:localhost/replica:0/task:0/device:"
ERRORS = "tensorflow.python.framework.errors_impl."
TRACEBACK = """\
Traceback (most recent call last):
  File "train.py", line 23, in <module>
    main()
  File "/env/lib/python3.6/site-packages/tensorflow/python/client/session.py", line 1348, in _do_call
    raise type(e)(node_def, op, message)
"""

FEDERATED = f"""{TRACEBACK}{ERRORS}InvalidArgumentError: Could not colocate node with its resource and \
reference inputs; devices {DEVICE}CPU:0 and {DEVICE}GPU:0 are not compatible.
\t [[{{{{node ReduceDataset}}}}]]
\t [[node subcomputation/StatefulPartitionedCall_1 (defined at site-packages/tff/deserialization.py:122) ]]
"""

PINNED = """Cannot assign a device for operation 'step': Could not satisfy explicit device specification \
'/device:GPU:0' because no supported kernel for GPU devices is available.
\t [[Node: step = VariableV2[container="", dtype=DT_INT32, shape=[], _device="/device:GPU:0"]()]]
"""

VERSION_ONE = f"""{TRACEBACK}{ERRORS}InvalidArgumentError: {PINNED}
Caused by op 'step', defined at:
  File "train.py", line 7, in build
    step = tf.Variable(0)
  File "/env/lib/python3.6/site-packages/tensorflow/python/ops/variables.py", line 235, in __init__
    constraint=constraint)

InvalidArgumentError (see above for traceback): {PINNED}"""

KERAS = f"""{TRACEBACK}{ERRORS}InvalidArgumentError: Graph execution error:

Detected at node StatefulPartitionedCall defined at (most recent call last):
  File "train.py", line 23, in <module>

Trying to access resource Variable/27 (defined @ model.py:4) located in device {DEVICE}CPU:0 from device \
{DEVICE}GPU:0
 Cf. https://www.tensorflow.org/xla/known_issues#tfvariable_on_a_different_device
"""


@pytest.mark.parametrize(
    "text, code, message, cause",
    [
        (
            FEDERATED,
            "tf-colocation",
            "`ReduceDataset` needs its variables and resources on one device, "
            "but they are on CPU:0 and GPU:0",
            None,
        ),
        (
            VERSION_ONE,
            "tf-no-gpu-kernel",
            "`VariableV2` is pinned to GPU:0, but has no GPU kernel for int32",
            ("train.py", 7),
        ),
        (
            KERAS,
            "tf-resource-on-other-device",
            "`Variable` is on CPU:0, but the code that uses it runs on GPU:0",
            ("model.py", 4),
        ),
    ],
    ids=["federated", "version-one", "keras"],
)
def test_traceback(text, code, message, cause):
    finding = logs.last_finding(f"epoch 1\nValueError: an earlier, caught error\n{text}done\n")
    assert (finding.code, finding.message, finding.error.type) == (code, message, "InvalidArgumentError")
    assert (finding.location.file, finding.location.line) == ("train.py", 23)
    assert ((finding.cause.file, finding.cause.line) if finding.cause else None) == cause


@pytest.mark.parametrize(
    "text, code",
    [
        (
            "Cannot assign a device to node 'b': Could not satisfy explicit device specification "
            "'/device:GPU:2' because no devices matching that specification are registered in this process; "
            "available devices: /job:localhost/replica:0/task:0/cpu:0, /job:localhost/replica:0/task:0/gpu:0",
            "tf-missing-gpu",
        ),
        (f"RuntimeError: {DEVICE}GPU:2 unknown device.", "tf-missing-gpu"),
        (
            "Cannot colocate nodes 'a' and 'b': Cannot merge devices with incompatible types: "
            "'/device:GPU:0' and '/device:CPU:0'",
            "tf-colocation",
        ),
        (
            "No registered 'ResourceScatterUpdate' OpKernel for GPU devices compatible with node",
            "tf-no-gpu-kernel",
        ),
        (
            "During Variant Host->Device Copy: non-DMA-copy attempted of tensor type: string",
            "tf-uncopyable-tensor",
        ),
        (
            "ValueError: Cannot set memory growth on device when virtual devices configured",
            "tf-memory-growth",
        ),
        (
            "Rank 6 is not yet implemented\n\ttf2xla conversion failed while converting f",
            "tf-xla-unsupported",
        ),
        ("Incompatible shapes: [2] vs. [3]\n\ttf2xla conversion failed while converting f", None),
        ("OOM when allocating tensor with shape[10000,32,28,28]", "tf-out-of-memory"),
        (f"OOM when allocating tensor with shape[9] and type float on {DEVICE}CPU:0 by allocator cpu", None),
        ("InvalidArgumentError: Incompatible shapes: [2] vs. [3] [Op:AddV2]", None),
        (
            "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 8.00 GiB total capacity)",
            None,
        ),
        ("RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu!", None),
        ("InvalidArgumentError: segment ids must be >= 0 [Op:SparseSegmentSumWithNumSegments]", None),
        ("When determinism is enabled, random ops must have a seed specified.", None),
        ("", None),
    ],
)
def test_message_alone(text, code):
    finding = logs.last_finding(text)
    assert (finding.code if finding else None) == code


NO_KERNEL = "determinism is on, and the GPU has no deterministic kernel for "


@pytest.mark.parametrize(
    "text, what",
    [
        (
            "A deterministic GPU implementation of fused batch-norm backprop, when training is disabled, is "
            "not currently available.",
            "fused batch-norm backprop, when training is disabled",
        ),
        (
            "Deterministic GPU implementation of unsorted segment reduction op not available.",
            "unsorted segment reduction op",
        ),
        ("Determinism is not yet supported in GPU implementation of Bincount. [Op:Bincount]", "`Bincount`"),
        ("Determinism is not yet supported for MaxPoolGradWithArgmax.", "`MaxPoolGradWithArgmax`"),
        (
            "The GPU implementation of SoftmaxCrossEntropyWithLogits that would have been executed is not "
            "deterministic. Note that the Python API uses an alternative",
            "`SoftmaxCrossEntropyWithLogits`",
        ),
        (
            "GPU MaxPool gradient ops do not yet have a deterministic XLA implementation.\n"
            "\ttf2xla conversion failed while converting f",
            "MaxPool gradient ops",
        ),
    ],
)
def test_a_kernel_that_is_not_deterministic(text, what):
    finding = logs.last_finding(f"{TRACEBACK}{ERRORS}UnimplementedError: {text}")
    assert (finding.code, finding.message) == ("tf-nondeterministic-op", NO_KERNEL + what)


@pytest.mark.parametrize(
    "text, words",
    [
        ("Weights are not yet supported by the GPU implementation of Bincount. Please", "takes no weights"),
        ("ERROR bad_indices_policy is not supported on GPU devices.", 'bad_indices_policy="ERROR"'),
        ("cuDNN requires bias >= 1e-5, got: 1e-09 [Op:LRN]", "needs bias >= 1e-5, and was given 1e-09"),
        ("cuDNN requires depth_radius in [1, 7], got: 9", "needs depth_radius in [1, 7], and was given 9"),
        ("Depthwise max pooling is currently only implemented for CPU devices.", "pool across channels"),
        ("GPU CTCLossOp requires ignore_longer_outputs_than_inputs tobe false", "inputs` to be false"),
        ("The solver to support perturb_singular is not implemented on GPU.", "perturb_singular=True"),
        ("Cannot use GPU when output.shape[1] * nnz(a) > 2^31", "too large"),
        ("Cannot use GPU for > 2^31 entry inputs", "too large"),
        ("Not enough GPUs to create virtual devices. num_gpus_to_use: 1", "one entry for each GPU"),
    ],
)
def test_an_argument_that_a_gpu_refuses(text, words):
    finding = logs.last_finding(f"{TRACEBACK}{ERRORS}InvalidArgumentError: {text}")
    assert finding.code == "tf-unsupported-argument" and words in finding.message


def test_an_error_that_a_message_quotes_is_part_of_that_message():
    quoted = (
        '    File "model.py", line 4, in step\n'
        "    ValueError: Memory growth cannot differ between GPU devices"
    )
    finding = logs.last_finding(f"{TRACEBACK}ValueError: in user code:\n\n{quoted}\n")
    assert (finding.code, finding.location.file, finding.cause.file) == (
        "tf-memory-growth",
        "train.py",
        "model.py",
    )


def test_a_notebooks_traceback():
    log = (
        "RuntimeError                    Traceback (most recent call last)\n"
        "Cell In[3], line 2\n"
        "----> 2 tf.config.set_visible_devices([], 'GPU')\n\n"
        "RuntimeError: Visible devices cannot be modified after being initialized"
    )
    location = logs.last_finding(log).location
    assert (location.file, location.source) == ("Cell In[3]", "tf.config.set_visible_devices([], 'GPU')")


def test_any_excerpt_is_read_without_an_error():
    generator = random.Random(0)
    for text in [FEDERATED, VERSION_ONE, KERAS] * 200:
        start, end = sorted(generator.sample(range(len(text)), 2))
        for damaged in text[start:end], text[:start] + text[end:]:
            finding = logs.last_finding(damaged)
            assert finding is None or (finding.code.startswith("tf-") and "None" not in finding.message)


def test_command_imports_no_framework(project):
    project.write("log.txt", FEDERATED)
    outcome = project.python("-X", "importtime", "-m", "samedevice", "explain", "log.txt")
    assert "tf-colocation" in outcome.stdout + outcome.stderr
    assert "tensorflow.python" not in outcome.stderr
