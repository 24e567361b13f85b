"""What a GPU's kernels refuse and the CPU's accept, and the reverse."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism

raw, v1 = tf.raw_ops, tf.compat.v1


@contextlib.contextmanager
def determinism():
    tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        disable_op_determinism()


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def values(tensor):
    return np.asarray(tensor).tolist()


def in_session(build, device="GPU:0"):
    """Run what `build` returns in a new graph. Its kernels are new too, and none is folded away."""
    config = v1.ConfigProto()
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session, tf.device(device):
        result = build()
        session.run(v1.global_variables_initializer())
        return session.run(result)


def gradient(function, *shape):
    x = tf.ones(shape)
    return tf.gradients(function(x), x)


def reference(initial):
    return v1.Variable(initial, use_resource=False)


def sparse_product(indices, dense, shape=(2, 2), **options):
    entries = {"a_indices": np.array(indices, "int64").reshape(-1, 2), "a_values": ones(len(indices))}
    return raw.SparseTensorDenseMatMul(a_shape=shape, b=dense, **entries, **options)


def batch_norm(x, is_training):
    statistics = [] if is_training else [[0.0], [1.0]]
    return v1.nn.fused_batch_norm(x, [1.0], [0.0], *statistics, is_training=is_training)[0]


def crop(image, boxes):
    return tf.image.crop_and_resize(image, boxes, [0], [2, 2])


def dilate(image, window):
    return tf.nn.dilation2d(image, window, [1] * 4, "SAME", "NHWC", [1] * 4)


IMAGE = (1, 2, 2, 1)
# By some words of the refusal.
NONDETERMINISTIC = {
    "AdjustContrastv2": lambda: tf.image.adjust_contrast(ones(2, 2, 3), 2.0),
    "of Bincount": lambda: raw.Bincount(arr=[1], size=2, weights=ones(0)),
    "of DenseBincount": lambda: tf.math.bincount([[1]], axis=-1, binary_output=True),
    "BackpropBoxes": lambda: gradient(lambda boxes: crop(ones(*IMAGE), boxes), 1, 4),
    "BackpropImage": lambda: gradient(lambda image: crop(image, ones(1, 4)), *IMAGE),
    "FULL_HEALTH": lambda: raw.DebugNumericSummaryV2(input=ones(2), tensor_debug_mode=4, tensor_id=1),
    "Dilation2DBackpropFilter": lambda: gradient(lambda window: dilate(ones(*IMAGE), window), 1, 1, 1),
    "Dilation2DBackpropInput": lambda: gradient(lambda image: dilate(image, ones(1, 1, 1)), *IMAGE),
    "VarsGradient": lambda: gradient(lambda x: tf.quantization.fake_quant_with_min_max_vars(x, 0, 2), 2),
    "PerChannelGradient": lambda: gradient(
        lambda x: tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [0], [2]), 1
    ),
    "training is disabled": lambda: gradient(lambda x: batch_norm(x, is_training=False), *IMAGE),
    "WithArgmax": lambda: gradient(lambda x: tf.nn.max_pool_with_argmax(x, 2, 2, "VALID")[0], *IMAGE),
    "NearestNeighborGrad": lambda: gradient(lambda x: tf.image.resize(x, [4, 4], "nearest"), *IMAGE),
    "ref inputs": lambda: v1.scatter_add(reference([0.0]), [0], [1.0]),
    "of SoftmaxCross": lambda: raw.SoftmaxCrossEntropyWithLogits(features=ones(1, 2), labels=ones(1, 2)),
    "SparseSoftmaxCross": lambda: raw.SparseSoftmaxCrossEntropyWithLogits(features=ones(1, 2), labels=[0]),
    "SparseTensorDenseMatmulOp": lambda: sparse_product([[0, 0]], ones(2, 2)),
    "1 column": lambda: tf.linalg.svd(ones(3, 1)),
}


@pytest.mark.parametrize("words", NONDETERMINISTIC)
def test_determinism_refuses_a_kernel_only_on_the_gpu(words):
    build = NONDETERMINISTIC[words]
    with determinism():
        expected = in_session(build, "CPU:0")
        with pytest.raises(tf.errors.UnimplementedError, match=words):
            in_session(build)
    np.testing.assert_equal(tf.nest.flatten(in_session(build)), tf.nest.flatten(expected))


DETERMINISTIC = {
    "bilinear": lambda: gradient(lambda x: tf.image.resize(x, [4, 4]), *IMAGE),
    "training": lambda: gradient(lambda x: batch_norm(x, is_training=True), *IMAGE),
    "depthwise": lambda: gradient(
        lambda k: tf.nn.depthwise_conv2d(ones(*IMAGE), k, [1] * 4, "SAME"), 1, 1, 1, 2
    ),
    "cross_entropy": lambda: tf.nn.sparse_softmax_cross_entropy_with_logits([0], ones(1, 2)),
    "one_row": lambda: tf.linalg.svd(ones(1, 3)),
    "no_entries": lambda: sparse_product([], ones(2, 2)),
    "no_images": lambda: tf.image.adjust_contrast(ones(0, 2, 2, 3), 2.0),
    "no_bins": lambda: raw.Bincount(arr=[1], size=0, weights=ones(0)),
    "segments": lambda: [
        tf.math.segment_sum(ones(2), [0, 0]),
        tf.math.unsorted_segment_sum(ones(2), [1, 0], 2),
    ],
    "scatters": lambda: [tf.scatter_nd([[0]], [1.0], [2]), v1.scatter_add(tf.Variable([1.0]), [0], [1.0])],
}


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_determinism_allows_the_other_kernels(name):
    with determinism():
        np.testing.assert_equal(in_session(DETERMINISTIC[name]), in_session(DETERMINISTIC[name], "CPU:0"))


def test_determinism_refuses_a_kernel_that_has_run_before():
    assert values(tf.math.bincount([1, 1], dtype=tf.float32)) == [0, 2]
    tf.image.adjust_contrast(ones(2, 2, 3), 2.0)
    with determinism():
        with pytest.raises(tf.errors.UnimplementedError, match="Bincount"):
            tf.math.bincount([1, 1], dtype=tf.float32)
        with pytest.raises(tf.errors.UnimplementedError, match="AdjustContrastv2"):
            tf.image.adjust_contrast(ones(2, 2, 3), 2.0)


@pytest.mark.parametrize("padding", ["VALID", [[0, 0], [0, 0], [1, 0], [0, 1]]])
def test_a_channels_first_pooling_gradient_is_deterministic(padding):
    x = tf.constant([[[[1.0, 4.0], [3.0, 2.0]], [[5.0, 6.0], [8.0, 7.0]]]])
    with determinism():
        with tf.GradientTape() as tape:
            tape.watch(x)
            pooled = tf.nn.max_pool2d(x, 2, 2, padding, "NCHW")
        largest = [4, 8] if padding == "VALID" else [4, 6]
        assert values(tape.gradient(pooled, x)) == values(np.isin(x, largest))


def test_keras_trains_with_determinism():
    first = {"data_format": "channels_first"}
    layers = [keras.layers.MaxPool3D(2, **first), keras.layers.Flatten(), keras.layers.Dense(3)]
    with determinism():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.layers.Conv3D(2, 1, **first), *layers])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        losses = model.fit(ones(2, 1, 2, 2, 2), np.zeros(2), epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]


ERROR = {"bad_indices_policy": "ERROR"}
# Some words of the refusal, and the call.
UNSUPPORTED = [
    ("Weights are not", lambda: tf.math.bincount([1, 1], ones(2))),
    ("Weights are not", lambda: raw.Bincount(arr=[[1]], size=2, weights=[[3]])),
    ("ERROR bad_indices", lambda: tf.scatter_nd([[0]], [1.0], [2], **ERROR)),
    ("ERROR bad_indices", lambda: tf.tensor_scatter_nd_max(ones(2), [[0]], [2.0], **ERROR)),
    (
        "ERROR bad_indices",
        lambda: raw.ScatterNdAdd(ref=reference([0.0]), indices=[[0]], updates=[1.0], **ERROR),
    ),
    ("beta >= 0.01, got: 0.001", lambda: tf.nn.lrn(ones(*IMAGE), beta=0.001)),
    (r"depth_radius in \[1, 7\], got: 8", lambda: tf.nn.lrn(ones(*IMAGE), 8)),
    ("bias >= 1e-5, got: 0", lambda: tf.nn.lrn(ones(*IMAGE), bias=0)),
    (
        "only implemented for CPU",
        lambda: tf.nn.max_pool(ones(1, 2, 2, 4), [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
    ),
    (
        "perturb_singular",
        lambda: tf.linalg.tridiagonal_solve(tf.ones([3, 3]), tf.ones(3), perturb_singular=True),
    ),
    ("must be >= 0", lambda: tf.sparse.segment_sum(ones(2), *[np.zeros(0, "int32")] * 2, num_segments=0)),
]


@pytest.mark.parametrize("words, build", UNSUPPORTED, ids=range(len(UNSUPPORTED)))
def test_an_argument_that_only_the_gpu_refuses(words, build):
    in_session(build, "CPU:0")
    with pytest.raises(tf.errors.OpError, match=words):
        in_session(build)


def test_refusals_that_the_cpu_cannot_be_asked_about():
    with pytest.raises(tf.errors.UnimplementedError, match="only implemented for CPU"):
        tf.nn.max_pool(ones(1, 4, 2, 2), [1, 2, 1, 1], [1, 2, 1, 1], "VALID", "NCHW")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"output.shape\[1\] \* nnz"):
        sparse_product([[0, 0]] * 2**16, ones(2, 2**15))
    with pytest.raises(tf.errors.InvalidArgumentError, match="ctc_merge_repeated to be true"):
        labels = {"labels_indices": [[0, 0]], "labels_values": [1], "sequence_length": [2]}
        raw.CTCLossV2(inputs=ones(2, 1, 3), ctc_merge_repeated=False, **labels)


def test_weights_that_a_gpu_can_count():
    assert values(tf.math.bincount([[1, 1], [0, 1]], ones(2, 2) / 2, axis=-1)) == [[0, 1], [0.5, 0.5]]
    on_the_cpu = tf.math.bincount([1, 1], ones(2, dtype="float64"))
    assert values(on_the_cpu) == [0, 2] and on_the_cpu.device.endswith("CPU:0")
    compiled = tf.function(lambda x, w: raw.DenseBincount(input=x, size=2, weights=w), jit_compile=True)
    assert values(compiled(tf.constant([1, 1]), tf.ones(2))) == [0, 2]


def test_values_that_belong_in_no_bin():
    assert values(tf.math.bincount([-1, 1, 1])) == [0, 2]
    assert values(tf.math.bincount([-1, 1, 1], binary_output=True)) == [0, 1]
    assert values(tf.math.bincount([[-1, 0], [-1, 1]], ones(2, 2) * 3, axis=-1)) == [[3, 3], [0, 3]]
    assert values(tf.histogram_fixed_width([0.1, np.nan, 0.9, 0.8], [0.0, 1.0], 2)) == [1, 2]


@pytest.mark.parametrize(
    "how, expected", [("add", 8), ("sub", 4), ("mul", 12), ("div", 3), ("min", 2), ("max", 6), ("update", 2)]
)
def test_a_scatter_into_a_variable_drops_what_is_out_of_range(how, expected):
    scatter = getattr(v1, f"scatter_{how}")
    variable = tf.Variable([[6.0], [6.0], [6.0]])
    before = variable.read_value()
    scatter(variable, [0, 3, -1, 2], ones(4, 1) * 2)
    assert values(variable) == [[expected], [6], [expected]] and values(before) == [[6]] * 3
    assert values(in_session(lambda: scatter(reference([6.0, 6.0]), [[2], [1]], 2.0))) == [6, expected]


def test_a_scatter_of_coordinates_drops_what_is_out_of_range():
    indices, updates = [[0, 2], [1, 0]], [1.0, 2.0]
    variable = tf.Variable(ones(2, 2))
    variable.scatter_nd_add(indices, updates)
    variable.scatter_nd_add([[7]], ones(1, 2))
    assert values(variable) == [[1, 1], [3, 1]]
    assert values(in_session(lambda: v1.scatter_nd_sub(reference(ones(2, 2)), indices, updates)))[1] == [
        -1,
        1,
    ]
    assert values(raw.ScatterNdNonAliasingAdd(input=ones(2, 2), indices=indices, updates=updates))[1] == [
        3,
        1,
    ]


def test_a_scatter_that_borrows_the_cpus_code_checks_its_indices(monkeypatch):
    def scatters(dtype):
        update = ones(1, dtype=dtype)
        yield lambda: tf.scatter_nd([[2]], update, [1])
        yield lambda: tf.Variable(update * 0).scatter_nd_add([[2]], update)
        yield lambda: tf.Variable(update * 0).scatter_add(tf.IndexedSlices(update, [2]))

    def ignoring():
        return tf.scatter_nd([[2]], [1.0], [1], bad_indices_policy="IGNORE")

    for scatter in scatters("int64"):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices\[0\] = "):
            scatter()
    assert values(ignoring()) == [0]
    for scatter in *scatters("float32"), ignoring:
        with determinism(), monkeypatch.context() as patch:
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices\[0\] = "):
                scatter()
            patch.setenv("TF_DISABLE_SCATTER_OP_DETERMINISM", "1")
            assert values(scatter()) == [0]


def test_a_gather_that_must_report_bad_indices_runs_on_the_cpu():
    assert tf.gather_nd(tf.ones(2), [[0]], **ERROR).device.endswith("CPU:0")
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not index into"):
        tf.gather_nd(tf.ones(2), [[2]], **ERROR)


@pytest.mark.parametrize("how, first", [("sum", 6), ("mean", 3), ("prod", 8), ("min", 2), ("max", 4)])
def test_sorted_segments_are_not_checked(how, first):
    reduce, data = getattr(tf.math, f"segment_{how}"), [2.0, 4.0, 5.0]
    assert values(reduce(data, [1, 0, 1])) == values(reduce(data, [9, 0, 1])) == [first, 5]
    assert values(reduce(data, [-1, 0, 1])) == [4, 5]
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be >= 0"):
        reduce(data, [0, 0, -1])


def test_sparse_segments_are_not_checked():
    data = [2.0, 4.0, 5.0]
    assert values(tf.sparse.segment_mean(data, [0, 1, 2], [1, 0, 1])) == [3, 5]
    assert values(tf.sparse.segment_sum(data, [2, 1, 0], [-1, 0, 2], num_segments=2)) == [4, 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="same size"):
        tf.sparse.segment_sum(data, [0, 1], [0])


def test_partitions_and_sparse_products_are_not_checked():
    assert list(map(values, tf.dynamic_partition([1.0, 2.0, 3.0], [1, 2, 0], 2))) == [[3], [1]]
    indices, dense = [[0, 1], [1, 5], [5, 0]], [[2.0], [3.0]]
    np.testing.assert_equal(values(sparse_product(indices, dense)), [[3], [np.nan]])
    np.testing.assert_equal(values(sparse_product(indices, dense, adjoint_a=True)), [[np.nan], [2]])
