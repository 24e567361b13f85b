"""Each program marks the line that `# fails`, its `# cause`, and any line that a `# remark` names."""

import pytest
from support.project import failing_place
from support.requirements import needs

pytestmark = [needs("tensorflow"), pytest.mark.slow]

HEADER = "import keras\nimport numpy as np\nimport tensorflow as tf\nv1 = tf.compat.v1\n"

# The code, the message and the program.
BUGS = {
    "dataset_pinned": (
        "tf-no-gpu-kernel",
        "`ReduceDataset` is pinned to GPU:0, but has no GPU kernel",
        """
        with tf.Graph().as_default():
            data = tf.data.Dataset.range(3)
            with tf.device("/GPU:0"):  # cause
                total = data.reduce(np.int64(0), lambda a, b: a + b)
            v1.Session().run(total)  # fails
        """,
    ),
    "scope_in_a_caller": (
        "tf-no-gpu-kernel",
        "`MatMul` is pinned to GPU:1, but has no GPU kernel",
        """
        tf.config.set_soft_device_placement(False)
        def square(x):
            return x @ x  # fails
        with tf.device("GPU:1"):  # cause
            square(tf.constant([[1]]))
        """,
    ),
    "scope_under_autograph": (
        "tf-missing-gpu",
        "the program asks for GPU:2, and the machine has no such device, only CPU:0, GPU:0, GPU:1",
        """
        tf.config.set_soft_device_placement(False)
        @tf.function
        def double(x):
            if x > 0:
                with tf.device("/gpu:2"):  # cause
                    x = x * 2
            return x
        double(tf.constant(1.0))  # fails
        """,
    ),
    "hidden_gpu": (
        "tf-missing-gpu",
        "the program asks for GPU:1, and the machine has no such device, only CPU:0, GPU:0",
        """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        with tf.Graph().as_default():
            with tf.device("/GPU:1"):  # cause
                x = tf.random.uniform([])
            v1.Session().run(x)  # fails
        """,
    ),
    "sparse_update": (
        "tf-colocation",
        "`ResourceSparseApplyRMSProp` has no GPU kernel, but must run on GPU:0, where `table` is",
        """
        bias = tf.Variable(1.0)
        table = tf.Variable(tf.ones([4, 2]))  # cause
        optimizer = v1.train.RMSPropOptimizer(0.1)
        @tf.function
        def step():
            optimizer.minimize(lambda: bias * tf.reduce_sum(tf.gather(table, [1])), var_list=[bias, table])
        step()  # fails
        """,
    ),
    "slot_on_the_cpu": (
        "tf-colocation",
        "`ResourceApplyAdagrad` needs its variables and resources on one device, "
        "but they are on CPU:0 and GPU:0",
        """
        weight = tf.Variable([1.0])
        with tf.device("/CPU:0"):
            slot = tf.Variable([1.0])  # cause
        tf.raw_ops.ResourceApplyAdagrad(var=weight.handle, accum=slot.handle, lr=0.1, grad=[1.0])  # fails
        """,
    ),
    "counter_in_a_nested_function": (
        "tf-resource-on-other-device",
        "`self.seen` is on CPU:0, but the code that uses it runs on GPU:0",
        """
        class Meter(tf.Module):
            def __init__(self):
                self.calls = tf.Variable(0)
                self.total = tf.Variable(0.0)
                self.seen = tf.Variable(0)  # cause
            @tf.function(jit_compile=True)
            def add(self, x):
                self.total.assign_add(x)
                self.seen.assign_add(1)
        meter = Meter()
        @tf.function
        def step(x):
            meter.calls.assign_add(1)
            meter.add(x)
        step(tf.constant(1.0))  # fails
        """,
    ),
    "variable_under_autograph": (
        "tf-resource-on-other-device",
        "`self.count` is on CPU:0, but the code that uses it runs on GPU:0",
        """
        class Counter:
            count = None
            @tf.function
            def build(self):
                if self.count is None:
                    self.count = tf.Variable(0)  # cause
        counter = Counter()
        counter.build()
        tf.function(lambda x: x * float(counter.count), jit_compile=True)(tf.ones(1))  # fails
        """,
    ),
    "predict_on_the_cpu": (
        "tf-resource-on-other-device",
        "`net/out/kernel` is on GPU:0, but the code that uses it runs on CPU:0",
        """
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="out")], name="net")
        with keras.device("cpu:0"):  # cause
            model.predict(np.ones((1, 2)), verbose=0)  # fails
        """,
    ),
    "xla_around_a_strategy": (
        "tf-resource-on-other-device",
        "`scale` is on GPU:1, but the code that uses it runs on GPU:0",
        """
        strategy = tf.distribute.MirroredStrategy()
        with strategy.scope():
            scale = tf.Variable(2.0)
        step = tf.function(lambda: strategy.run(lambda: scale * 2), jit_compile=True)  # cause
        step()  # fails
        """,
    ),
    "layer_without_xla_kernel": (
        "tf-xla-unsupported",
        "XLA cannot compile `Dilation2D` for the GPU",
        """
        def thicken(x):
            return tf.nn.dilation2d(x, tf.zeros([1, 1, 1]), [1] * 4, "SAME", "NHWC", [1] * 4)  # cause
        model = keras.Sequential([keras.layers.Lambda(thicken)])
        model.compile()
        model.predict(np.ones((1, 2, 2, 1)), verbose=0)  # fails
        """,
    ),
    "text_input": (
        "tf-uncopyable-tensor",
        "a string tensor cannot be copied to or from the GPU",
        """
        model = keras.Sequential([keras.Input((), dtype="string"), keras.layers.Lambda(tf.strings.length)])
        model.compile()  # cause
        model.predict(tf.constant(["soup"]), verbose=0)  # fails
        """,
    ),
    "late_growth": (
        "tf-late-configuration",
        "the GPUs are configured after TensorFlow has started",
        """
        gpus = tf.config.list_physical_devices("GPU")
        mean = tf.constant(0.5)  # cause
        tf.config.experimental.set_memory_growth(gpus[0], True)  # fails
        """,
    ),
    "own_memory_limit": (
        "tf-out-of-memory",
        "the GPU has no room for a float32 tensor of shape [1024,1024]",
        """
        small = [tf.config.LogicalDeviceConfiguration(memory_limit=3)]
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.set_logical_device_configuration(gpu, small * 2)
        with tf.device("GPU:3"):
            tf.random.uniform([1024, 1024])  # fails
        """,
    ),
    "memory_fraction": (
        "tf-out-of-memory",
        "the GPU has no room for a float32 tensor of shape [1024,1024]",
        """
        options = v1.GPUOptions(per_process_gpu_memory_fraction=2**-13)
        with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(gpu_options=options)) as session:
            assert session.list_devices()[1].memory_limit_bytes == 2**21
            noise = tf.random.uniform([1024, 1024])  # cause
            session.run(noise)  # fails
        """,
    ),
    "fraction_beside_logical_devices": (
        "tf-unsupported-argument",
        "a memory fraction is set beside logical devices",
        """
        config = v1.ConfigProto()
        config.gpu_options.per_process_gpu_memory_fraction = 0.5  # cause
        config.gpu_options.experimental.virtual_devices.add(memory_limit_mb=[64])
        v1.Session(config=config)  # fails
        """,
    ),
    "one_list_for_two_gpus": (
        "tf-unsupported-argument",
        "the list of virtual devices does not have one entry for each GPU",
        """
        config = v1.ConfigProto()
        config.gpu_options.experimental.virtual_devices.add(memory_limit_mb=[64])
        v1.Session(config=config)  # fails
        """,
    ),
    "renumbered_gpus": (
        "tf-late-configuration",
        "this configuration makes GPU:0 another card than an earlier one did",
        """
        tf.constant(1.0)  # cause
        v1.Session(config=v1.ConfigProto(gpu_options={"visible_device_list": "1"}))  # fails
        """,
    ),
    "determinism_in_fit": (
        "tf-nondeterministic-op",
        "determinism is on, and the GPU has no deterministic kernel for `ResizeNearestNeighborGrad`",
        """
        keras.utils.set_random_seed(0)
        tf.config.experimental.enable_op_determinism()  # cause
        def shrink(x):
            return tf.image.resize(x, [1, 1], "nearest")  # remark
        model = keras.Sequential([keras.layers.Dense(1), keras.layers.Lambda(shrink)])
        model.compile("sgd", "mse")
        model.fit(np.ones((1, 2, 2, 1)), np.ones((1, 1, 1, 1)), verbose=0)  # fails
        """,
    ),
    "determinism_from_the_environment": (
        "tf-nondeterministic-op",
        "determinism is on, and the GPU has no deterministic kernel for `DenseBincount`",
        """
        import os
        print(os.environ.get("TF_DETERMINISTIC_OPS", "0"))
        os.environ["TF_DETERMINISTIC_OPS"] = "1"  # cause
        tf.math.bincount([1, 2])  # fails
        """,
    ),
    "determinism_in_a_session": (
        "tf-nondeterministic-op",
        "determinism is on, and the GPU has no deterministic kernel for Scatter ops with ref inputs",
        """
        tf.config.experimental.enable_op_determinism()  # cause
        with tf.Graph().as_default():
            table = v1.Variable([0.0], use_resource=False)
            update = v1.scatter_add(table, [0], [1.0])  # remark
            v1.Session().run(update)  # fails
        """,
    ),
    "determinism_under_xla": (
        "tf-nondeterministic-op",
        "determinism is on, and the GPU has no deterministic kernel for MaxPool gradient ops",
        """
        tf.config.experimental.enable_op_determinism()  # cause
        @tf.function(jit_compile=True)
        def slope(x):
            pooled = tf.nn.max_pool2d(x, 2, 2, "VALID")  # remark
            return tf.gradients(pooled, x)
        slope(tf.ones([1, 2, 2, 1]))  # fails
        """,
    ),
    "weights_in_a_function": (
        "tf-unsupported-argument",
        "the GPU's `bincount` takes no weights for a flat input",
        """
        @tf.function
        def totals(labels, weights):
            return tf.math.bincount(labels, weights)  # cause
        totals(tf.constant([1, 1]), tf.ones(2))  # fails
        """,
    ),
    "policy_in_a_function": (
        "tf-unsupported-argument",
        'the GPU\'s scatter does not take `bad_indices_policy="ERROR"`',
        """
        @tf.function
        def spread(x):
            return tf.scatter_nd([[0]], x, [2], bad_indices_policy="ERROR")  # cause
        spread(tf.ones(1))  # fails
        """,
    ),
    "no_segments": (
        "tf-unsupported-argument",
        "`SparseSegmentSumWithNumSegments` needs at least one segment on a GPU",
        """
        nothing = tf.zeros(0, tf.int32)
        tf.sparse.segment_sum(tf.ones(2), nothing, nothing, num_segments=0)  # fails  # cause
        """,
    ),
    "in_a_pool": (
        "tf-no-gpu-kernel",
        "`StringLength` is pinned to GPU:0, but has no GPU kernel",
        """
        import concurrent.futures, multiprocessing
        def work():
            tf.config.set_soft_device_placement(False)
            with tf.device("GPU:0"):  # cause
                tf.strings.length("soup")  # fails
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            pool.submit(work).result()
        """,
    ),
}

# The status, and a program that must give no finding.
OTHERS = {
    "caught": (
        0,
        """
        tf.config.set_soft_device_placement(False)
        try:
            with tf.device("GPU:0"):
                tf.strings.length("soup")
        except tf.errors.InvalidArgumentError:
            pass
        """,
    ),
    "bad_shape": (1, "tf.ones([2, 3]) @ tf.ones([2, 3])"),
    "xla_fails_anywhere": (
        1,
        "tf.function(lambda: tf.range(tf.random.uniform([], 1, 9, tf.int32)), jit_compile=True)()",
    ),
    "second_gpu_alone": (
        0,
        """
        tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[1], "GPU")
        assert len(tf.config.list_logical_devices("GPU")) == 1
        doubled = tf.function(lambda x: x * 2, jit_compile=True)(tf.ones(1))
        assert doubled.device.endswith("GPU:0") and doubled[0] == 2
        """,
    ),
    "no_gpu_visible": (
        0,
        """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        assert not tf.config.list_physical_devices("GPU") and tf.ones(1).device.endswith("CPU:0")
        """,
    ),
    "chosen_cpu": (
        0,
        """
        with tf.device("CPU:0"):
            tf.linalg.eig(tf.eye(2))
        list(tf.data.Dataset.from_tensors(tf.eye(2)).map(tf.linalg.eigvals))
        """,
    ),
    "fallback_in_a_graph": (
        0,
        """
        @tf.function
        def spectrum(x):
            return tf.linalg.eigvals(x)  # note
        spectrum(tf.eye(2, dtype=tf.float64))
        """,
    ),
    "shares_of_memory": (
        0,
        """
        config = v1.ConfigProto(gpu_options={"per_process_gpu_memory_fraction": 0.1})
        config.gpu_options.experimental.gpu_system_memory_size_in_mb = 4096
        config.gpu_options.experimental.num_virtual_devices_per_gpu = 3
        assert [gpu.memory_limit_bytes for gpu in v1.Session(config=config).list_devices()[1:]] == [2**32] * 6
        later = v1.Session(config=v1.ConfigProto(device_count={"GPU": 1}))
        assert later.list_devices()[1].memory_limit_bytes == 2**32
        """,
    ),
    "session_on_the_second_gpu": (
        0,
        """
        config = v1.ConfigProto(gpu_options={"visible_device_list": "1"})
        with tf.Graph().as_default(), v1.Session(config=config) as session:
            x = tf.nn.lrn(tf.random.uniform([1, 2, 2, 2]))
            session.run(x)
            tf.config.set_visible_devices(tf.config.list_physical_devices("GPU"), "GPU")
            assert session.run(tf.nn.avg_pool2d(x, 2, 2, "VALID", "NCHW")).shape == (1, 2, 1, 1)
        """,
    ),
    "reading_out_of_range": (1, "tf.sparse.segment_sum([1.0], [4], [0])  # limit"),
}


@pytest.fixture(scope="module")
def batch(run_batch):
    programs = {name: program for name, (*_, program) in (BUGS | OTHERS).items()}
    return run_batch(programs, "--gpus", "2", header=HEADER, preload=("tensorflow", "keras"))


def comments_at(case, place):
    """The comments on a line, such as `fails` and `cause`."""
    return case.line_at(place).split("  # ")[1:] if place else []


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_gets_its_code_message_and_cause(batch, name):
    code, message, program = BUGS[name]
    case = batch[name]
    assert case.status == 1, case.stderr
    (finding,) = case.findings
    assert (finding["code"], finding["message"]) == (code, message)
    assert "fails" in comments_at(case, failing_place(finding))
    if "# cause" in program:
        assert "cause" in comments_at(case, finding["cause"])
    else:
        assert finding["cause"] is None
    if "# remark" in program:
        assert ["remark"] in [comments_at(case, remark["place"]) for remark in finding["remarks"]]


@pytest.mark.parametrize("name", OTHERS)
def test_other_programs_have_no_finding(batch, name):
    status, _ = OTHERS[name]
    case = batch[name]
    assert (case.status, case.findings) == (status, []), case.stderr


def test_a_fallback_to_the_cpu_is_the_only_note(batch):
    (note,) = batch.outcome.report["notes"]
    assert note["message"] == "`Eig` has no GPU kernel for float64, so TensorFlow ran it on the CPU"
    assert comments_at(batch["fallback_in_a_graph"], note["place"]) == ["note"]


def test_reading_out_of_range_is_the_only_limit(batch):
    (limit,) = batch.outcome.report["limits"]
    assert comments_at(batch["reading_out_of_range"], limit["place"]) == ["limit"]


def test_the_report_says_who_turned_xla_on(batch):
    assert "Keras turned XLA on here, because it saw a GPU" in batch.outcome.stderr


def test_grappler_does_not_complain_about_the_device(batch):
    assert "was not registered" not in batch.outcome.stderr
    assert [name for name, case in batch.cases.items() if "was not registered" in case.stderr] == []
