"""What a GPU's kernels do and the CPU's cannot, against values computed another way on the CPU."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import nccl_ops

pytestmark = pytest.mark.usefixtures("strict_placement")


@pytest.fixture
def strict_placement():
    tf.config.set_soft_device_placement(False)
    yield
    tf.config.set_soft_device_placement(True)


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def with_gradients(device, function, *arrays):
    with tf.device(device), tf.GradientTape() as tape:
        tensors = [tf.identity(array) for array in arrays]
        tape.watch(tensors)
        output = function(*tensors)
        loss = tf.reduce_sum(tf.sin(output))
    with tf.device(device):
        gradients = tape.gradient(loss, tensors)
    assert output.device.endswith(device)
    return [output, *gradients]


def assert_close(actual, expected, tolerance=1e-4):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)


def channels_first(function):
    def transposed(x, *rest):
        rank = len(x.shape)
        layout = {4: "NCHW", 5: "NCDHW"}[rank]
        output = function(tf.transpose(x, [0, rank - 1, *range(1, rank - 1)]), *rest, layout=layout)
        return tf.transpose(output, [0, *range(2, rank), 1])

    return transposed


LAYOUTS = {
    "conv2d": (lambda x, k, layout="NHWC": tf.nn.conv2d(x, k, 2, "SAME", layout), (2, 6, 5, 3), (3, 2, 3, 4)),
    "conv3d": (
        lambda x, k, layout="NDHWC": tf.nn.conv3d(x, k, [1] * 5, "VALID", layout),
        (1, 4, 5, 3, 2),
        (2, 2, 2, 2, 3),
    ),
    "depthwise": (
        lambda x, k, layout="NHWC": tf.nn.depthwise_conv2d(x, k, [1] * 4, "SAME", layout),
        (2, 5, 4, 3),
        (2, 2, 3, 2),
    ),
    "max_pool": (lambda x, layout="NHWC": tf.nn.max_pool2d(x, 2, 2, "SAME", layout), (2, 5, 6, 3)),
    "avg_pool": (lambda x, layout="NHWC": tf.nn.avg_pool2d(x, 3, 2, "SAME", layout), (2, 5, 6, 3)),
    "max_pool3d": (lambda x, layout="NDHWC": tf.nn.max_pool3d(x, 2, 2, "VALID", layout), (1, 4, 6, 2, 3)),
    "avg_pool3d": (lambda x, layout="NDHWC": tf.nn.avg_pool3d(x, 2, 2, "VALID", layout), (1, 4, 6, 2, 3)),
    "depth_to_space": (lambda x, layout="NHWC": tf.nn.depth_to_space(x, 2, layout), (1, 2, 3, 8)),
    "batch_norm": (
        lambda x, s, layout="NHWC": tf.compat.v1.nn.fused_batch_norm(x, s, s, data_format=layout)[0],
        (2, 3, 4, 5),
        (5,),
    ),
    "bias": (lambda x, b, layout="NHWC": tf.nn.bias_add(x, b, layout), (2, 3, 4, 5), (5,)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_channels_first(name):
    function, *shapes = LAYOUTS[name]
    arrays = [normal(*shape) for shape in shapes]
    expected = with_gradients("CPU:0", function, *arrays)
    assert_close(with_gradients("GPU:0", channels_first(function), *arrays), expected)


@pytest.mark.parametrize("rank", [2, 3])
def test_grouped_convolution(rank):
    def whole(x, k):
        return (tf.nn.conv2d if rank == 2 else tf.nn.conv3d)(
            x, k, [1] * (rank + 2), "VALID", "N" + "DHW"[-rank:] + "C"
        )

    def by_group(x, k):
        return tf.concat(list(map(whole, tf.split(x, 2, -1), tf.split(k, 2, -1))), -1)

    arrays = normal(2, *[4] * rank, 4), normal(*[2] * rank, 2, 6)
    assert_close(with_gradients("GPU:0", whole, *arrays), with_gradients("CPU:0", by_group, *arrays))


def test_dilated_convolution():
    arrays = normal(1, 7, 7, 2), normal(2, 2, 2, 3)
    actual = with_gradients("GPU:0", lambda x, k: tf.nn.conv2d(x, k, 1, "VALID", dilations=2), *arrays)
    assert_close(actual, with_gradients("CPU:0", lambda x, k: tf.nn.atrous_conv2d(x, k, 2, "VALID"), *arrays))


def test_a_shape_error_stays_one():
    with pytest.raises(tf.errors.InvalidArgumentError), tf.device("GPU:0"):
        tf.nn.conv2d(normal(1, 3, 4, 4), normal(2, 2, 2, 2), 1, "SAME", "NCHW")
    with pytest.raises(tf.errors.InvalidArgumentError, match="4-dimensional"), tf.device("GPU:0"):
        tf.nn.conv2d(normal(1, 4, 4, 3), normal(2, 3, 2), 1, "SAME")


def test_a_dtype_that_only_the_gpu_has():
    def pool(x):
        return tf.nn.max_pool3d(x, 2, 2, "VALID")

    x = normal(1, 4, 4, 4, 2, dtype="float16")
    actual = with_gradients("GPU:0", pool, x)
    assert [tensor.dtype for tensor in actual] == [tf.float16] * 2
    assert_close(actual, with_gradients("CPU:0", pool, x.astype("float32")), 1e-2)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_what_grappler_fuses(layout):
    kernel, bias, scale = normal(3, 3, 4, 4), normal(4), normal(4) ** 2

    def block(x, layout="NHWC"):
        y = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME", layout), bias, layout))
        y, _, _ = tf.compat.v1.nn.fused_batch_norm(y, scale, bias, bias, scale, 0.01, layout, False)
        return tf.nn.relu(y + x)

    x = normal(2, 5, 6, 4)
    with tf.device("CPU:0"):
        expected = block(x)
    with tf.device("GPU:0"):
        assert_close([tf.function(channels_first(block) if layout == "NCHW" else block)(x)], [expected])


def test_indices_out_of_range():
    with tf.device("GPU:0"):
        table = tf.constant([[1.0, 2.0], [3.0, 4.0]])
        for params in table, tf.Variable(table):
            assert tf.gather(params, [1, 2, -1]).numpy().tolist() == [[3, 4], [0, 0], [0, 0]]
            assert tf.gather_nd(params, [[1, 0], [0, 2]]).numpy().tolist() == [3, 0]
        assert tf.gather(table, [[1], [5]], batch_dims=1).numpy().tolist() == [[2], [0]]
        assert tf.gather(table, 7, axis=-1).numpy().tolist() == [0, 0]
        assert tf.scatter_nd([[0], [4]], [1.0, 2.0], [2]).numpy().tolist() == [1, 0]
        added = tf.function(lambda x: tf.tensor_scatter_nd_add(x + 1, [[0], [4]], [1.0, 2.0]))(tf.zeros(2))
        assert added.numpy().tolist() == [2, 1]
        assert tf.math.unsorted_segment_sum([1.0, 2.0], [0, 9], 2).numpy().tolist() == [1, 0]
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits([0, 2], tf.zeros([2, 2]))
        np.testing.assert_allclose(losses, [np.log(2), np.nan], rtol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"), tf.device("CPU:0"):
        tf.gather(table, [2])


@pytest.mark.filterwarnings("ignore:.*does not support masking")  # Keras says so of every RNN, on a CPU too
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
def test_keras_rnn_matches_its_generic_loop(kind, backwards):
    tf.config.set_soft_device_placement(True)
    x, mask = tf.constant(normal(3, 5, 2)), tf.sequence_mask([5, 2, 4], 5)
    options = {"return_sequences": True, "return_state": True, "zero_output_for_mask": True}
    results = []
    for use_cudnn in True, False:
        layer = kind(4, go_backwards=backwards, use_cudnn=use_cudnn, **options)
        layer.build(x.shape)
        layer.set_weights([normal(*weight.shape) for weight in layer.weights])
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = layer(x, mask=mask)
            loss = sum(tf.reduce_sum(tf.sin(tensor)) for tensor in outputs)
        results.append([*outputs, *tape.gradient(loss, [x, *layer.weights])])
    assert_close(*results)


@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
def test_deep_bidirectional_cudnn_gradients(mode):
    options = {"rnn_mode": mode, "direction": "bidirectional"}
    sizes = {"num_layers": 2, "num_units": 2, "input_size": 3}

    def network(x, h, c, params):
        y, h, c, *_ = tf.raw_ops.CudnnRNNV3(
            input=x, input_h=h, input_c=c, params=params, sequence_lengths=[3, 2], **options
        )
        return tf.concat([tf.reshape(tensor, [-1]) for tensor in (y, h, c)], 0)

    with tf.device("GPU:0"):
        size = int(tf.raw_ops.CudnnRNNParamsSize(T=tf.float64, S=tf.int32, **sizes, **options))
    arrays = [normal(*shape, dtype="float64") for shape in [(3, 2, 3), (4, 2, 2), (4, 2, 2), (size,)]]
    _, *gradients = with_gradients("GPU:0", network, *arrays)
    for index, gradient in enumerate(gradients):
        step = 1e-6 * np.cos(np.arange(arrays[index].size)).reshape(arrays[index].shape)
        ends = [[*arrays[:index], arrays[index] + sign * step, *arrays[index + 1 :]] for sign in (1, -1)]
        high, low = (np.sin(network(*end)).sum() for end in ends)
        assert (high - low) / 2 == pytest.approx(np.sum(gradient * step), rel=1e-5, abs=1e-13)


def test_cudnn_dropout_is_the_same_when_a_pass_is_run_again():
    x, h, params = (tf.constant(normal(*shape)) for shape in [(3, 2, 2), (2, 2, 2), (24,)])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(params)
        options = {"input": x, "input_h": h, "input_c": h, "params": params, "rnn_mode": "rnn_tanh"}
        output = tf.raw_ops.CudnnRNN(dropout=0.5, **options)[0]
    assert not np.allclose(output, tf.raw_ops.CudnnRNN(dropout=0.5, is_training=False, **options)[0])
    assert_close([tape.gradient(output, params)], [tape.gradient(output, params)])


def test_cudnn_parameters_round_trip():
    options = {"num_layers": 1, "num_units": 2, "input_size": 3, "rnn_mode": "gru"}
    params = normal(42)
    weights, biases = tf.raw_ops.CudnnRNNParamsToCanonical(params=params, num_params=6, **options)
    assert [tuple(tensor.shape) for tensor in weights] == [(2, 3)] * 3 + [(2, 2)] * 3
    assert_close([tf.raw_ops.CudnnRNNCanonicalToParams(weights=weights, biases=biases, **options)], [params])


def test_nccl():
    @tf.function
    def exchange(x):
        parts = []
        for index in range(2):
            with tf.device(f"GPU:{index}"):
                parts.append(x + index + 1)
        sums, greatest = nccl_ops.all_sum(parts), nccl_ops.all_max(parts)
        sent = nccl_ops.broadcast(parts[0])
        with tf.device("GPU:1"):
            received = tf.identity(sent)
        return [*sums, *greatest, received]

    assert [int(tensor) for tensor in exchange(tf.constant(1.0, tf.float64))] == [5, 5, 3, 3, 2]


def test_ctc_loss():
    tf.config.set_soft_device_placement(True)
    labels = tf.sparse.from_dense([[1, 2, 0], [3, 3, 1]])

    def cudnn(logits):
        arguments = {"labels_indices": labels.indices, "labels_values": labels.values}
        return tf.raw_ops.CTCLossV2(inputs=logits, sequence_length=[6, 6], **arguments)[0]

    def dense(logits):
        return tf.nn.ctc_loss(tf.sparse.to_dense(labels), logits, [2, 3], [6, 6], blank_index=0)

    logits = normal(6, 2, 4)
    assert_close(with_gradients("GPU:0", cudnn, logits), with_gradients("CPU:0", dense, logits))


def test_fourier_transform_of_any_rank():
    x = normal(2, 3, 4).astype("complex64")
    with tf.device("GPU:0"):
        actual = tf.raw_ops.FFTND(input=x, fft_length=[3, 4], axes=[1, 2])
    assert_close([actual], [tf.signal.fft2d(x)])
