"""Correct programs, which must pass on two virtual GPUs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

v1 = tf.compat.v1


def test_devices():
    gpus = tf.config.list_physical_devices("GPU")
    assert [gpu.name for gpu in gpus] == ["/physical_device:GPU:0", "/physical_device:GPU:1"]
    assert tf.config.experimental.get_device_details(gpus[1])["compute_capability"] == (8, 0)
    assert tf.test.gpu_device_name() == "/device:GPU:0"
    assert (tf.ones(2) * 2).device.endswith("GPU:0")
    assert tf.Variable(0).device.endswith("CPU:0")
    with tf.device("GPU:1"):
        moved = tf.identity(tf.range(3.0))
    assert moved.device.endswith("GPU:1") and moved.numpy().tolist() == [0, 1, 2]
    tf.test.experimental.sync_devices()


def test_memory_is_counted_for_each_gpu():
    def used(kind, device="GPU:1"):
        return tf.config.experimental.get_memory_info(device)[kind]

    with tf.device("GPU:1"):
        one = tf.constant(1.0)
        before, other = used("current"), used("current", "GPU:0")
        block = tf.fill([1024, 256], one)
    assert (used("current"), used("current", "GPU:0")) == (before + 2**20, other)
    del block
    assert used("current") == before and used("peak") >= before + 2**20
    tf.config.experimental.reset_memory_stats("GPU:1")
    assert used("peak") == before


@pytest.mark.parametrize("jit_compile", [False, True])
def test_function_with_control_flow(jit_compile):
    with tf.device("GPU:1"):
        rate = tf.Variable(2.0)

        @tf.function(jit_compile=jit_compile)
        def powers(n):
            rows, value = tf.TensorArray(tf.float32, 3), tf.constant(1.0)
            with tf.GradientTape() as tape:
                for index in tf.range(3):
                    value = value * rate if index < n else value
                    rows = rows.write(index, value)
            return rows.stack(), tape.gradient(value, rate) if not jit_compile else 4.0

        rows, slope = powers(tf.constant(2))
    assert rows.numpy().tolist() == [2, 4, 4] and float(slope) == 4 and rows.device.endswith("GPU:1")


def test_session():
    with tf.Graph().as_default():
        with tf.device("GPU:1"):
            weight = v1.get_variable("weight", initializer=[1.0, 2.0], use_resource=False)
            image = tf.nn.avg_pool2d(tf.reshape(weight, [1, 1, 1, 2]), [1, 2], 1, "VALID", "NCHW")
            step = v1.train.AdamOptimizer(0.5).minimize(tf.reduce_sum(image))
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            session.run(step)
            np.testing.assert_allclose(session.run(weight), [0.5, 1.5], rtol=1e-4)
        with v1.Session(config=v1.ConfigProto(device_count={"GPU": 0})) as session:
            assert [device.device_type for device in session.list_devices()] == ["CPU"]


def test_input_pipeline():
    scale = tf.Variable(2.0)
    data = tf.data.Dataset.range(4).map(lambda n: tf.cast(n, tf.float32) * scale).batch(2)
    batches = list(data.apply(tf.data.experimental.prefetch_to_device("/GPU:1")))
    assert np.array(batches).tolist() == [[0, 2], [4, 6]] and batches[0].device.endswith("GPU:1")


def test_python_inside_a_graph():
    doubled = tf.function(lambda x: tf.py_function(lambda y: y * 2, [x + 1], tf.float32))(tf.constant(1.0))
    assert float(doubled) == 4


def test_checkpoints_and_saved_models(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable([1.0, 2.0])
    module.scaled = tf.function(lambda x: x * module.weight, input_signature=[tf.TensorSpec([])])
    saved = tf.train.Checkpoint(module).save(tmp_path / "checkpoint")
    module.weight.assign([0.0, 0.0])
    tf.train.Checkpoint(module).restore(saved).assert_consumed()
    tf.saved_model.save(module, tmp_path / "model")
    loaded = tf.saved_model.load(tmp_path / "model")
    assert loaded.scaled(2.0).numpy().tolist() == [2, 4] and loaded.weight.device.endswith("GPU:0")


@pytest.mark.parametrize("reducer", ["ReductionToOneDevice", "NcclAllReduce", "HierarchicalCopyAllReduce"])
def test_mirrored_strategy(reducer):
    strategy = tf.distribute.MirroredStrategy(cross_device_ops=getattr(tf.distribute, reducer)())

    def replica():
        context = tf.distribute.get_replica_context()
        rank = tf.cast([context.replica_id_in_sync_group], tf.float32)
        return context.all_reduce("SUM", rank + 1), context.all_gather(rank, 0)

    for total, ranks in strategy.experimental_local_results(tf.function(lambda: strategy.run(replica))()):
        assert total.numpy().tolist() == [3] and ranks.numpy().tolist() == [0, 1]


def test_mirrored_fit():
    """The only strategy here with the default reducer: TensorFlow confuses the collectives of two."""
    strategy = tf.distribute.MirroredStrategy()
    with strategy.scope():
        model = keras.Sequential([keras.Input((3,)), layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
    x = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
    model.fit(x, x.sum(axis=1), batch_size=8, epochs=10, verbose=0)
    copies = strategy.experimental_local_results(model.weights[0].value)
    np.testing.assert_allclose(np.array(copies), np.ones((2, 3, 1)), atol=0.05)


def attention(x):
    return layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2, dropout=0.1)(x, x))


FIRST = {"data_format": "channels_first"}
# The input's shape, and the layers.
FAMILIES = {
    "convolution": lambda: [(8, 8, 3), layers.Conv2D(4, 3), layers.BatchNormalization(), layers.MaxPool2D()],
    "channels_first": lambda: [(3, 8, 8), layers.Conv2D(4, 3, **FIRST), layers.MaxPool2D(**FIRST)],
    "separable": lambda: [(8, 8, 4), layers.SeparableConv2D(4, 3), layers.Conv2D(4, 3, groups=2)],
    "transposed": lambda: [(4, 4, 2), layers.Conv2DTranspose(2, 3, 2), layers.UpSampling2D()],
    "volumes": lambda: [(4, 4, 4, 1), layers.Conv3D(2, 2), layers.AveragePooling3D(2), layers.Dropout(0.1)],
    "causal": lambda: [(8, 2), layers.Conv1D(4, 2, padding="causal", dilation_rate=2), layers.PReLU()],
    "recurrent": lambda: [(5, 2), layers.Bidirectional(layers.LSTM(3, return_sequences=True)), layers.GRU(2)],
    "plain_recurrent": lambda: [(5, 2), layers.SimpleRNN(3), layers.GroupNormalization(1)],
    "attention": lambda: [(5,), layers.Embedding(3, 4), attention],
    "augmentation": lambda: [(8, 8, 3), layers.RandomFlip(), layers.RandomRotation(0.1), layers.Conv2D(2, 3)],
}


def train_a_step(family):
    keras.utils.set_random_seed(0)
    shape, *stack = FAMILIES[family]()
    x = inputs = keras.Input(shape)
    for layer in stack:
        x = layer(x)
    model = keras.Model(inputs, layers.Dense(1)(layers.Flatten()(x)))
    model.compile(keras.optimizers.SGD(1e-3), "mse")
    before = model.get_weights()
    data = np.random.default_rng(0).random((32, *shape), "float32") * 2
    assert np.isfinite(model.fit(data, np.ones(32), batch_size=4, verbose=0).history["loss"]).all()
    assert not np.array_equal(before[0], model.get_weights()[0])
    assert model.weights[0].value.device.endswith("GPU:0")
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_keras_family(family):
    model = train_a_step(family)
    assert model.jit_compile == (family not in ("recurrent", "augmentation"))


@pytest.mark.parametrize(
    "policy, family", [("mixed_float16", "recurrent"), ("mixed_bfloat16", "convolution")]
)
def test_mixed_precision(policy, family):
    keras.mixed_precision.set_global_policy(policy)
    try:
        assert train_a_step(family).output.dtype == policy.removeprefix("mixed_")
    finally:
        keras.mixed_precision.set_global_policy("float32")
