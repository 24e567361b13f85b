"""Keras `fit` on a virtual GPU beside plain CPU, with the same XLA setting.

Usage: python benchmarks/keras_fit.py [MODEL...]

Each figure is the median processor time of an epoch, over all threads, after one epoch that traces and
compiles. The two processes take turns, epoch by epoch, so that both meet the same load on the machine.
"""

import os
import statistics
import subprocess
import sys
import time

EPOCHS, STEPS, BATCH = 7, 10, 64
# A GPU's LSTM is cuDNN's, which Keras never compiles with XLA.
XLA_SETTINGS = {"mlp": (0, 1), "convolution": (0, 1), "transformer": (0, 1), "lstm": (0,)}


def build(name):
    import keras
    from keras import layers

    shape = {"mlp": (256,), "convolution": (28, 28, 1)}.get(name, (32, 64))
    x = inputs = keras.Input(shape)
    if name == "mlp":
        for _ in range(3):
            x = layers.Dense(512, activation="relu")(x)
    elif name == "convolution":
        for width in (16, 32):
            x = layers.MaxPool2D()(layers.Conv2D(width, 3, activation="relu")(x))
    elif name == "transformer":
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(256, activation="relu")(x)))
    else:
        x = layers.LSTM(128)(x)
    return keras.Model(inputs, layers.Dense(10, activation="softmax")(layers.Flatten()(x)))


def serve():
    """For each line `MODEL XLA`, train an epoch and print its processor time."""
    import numpy as np

    random, current = np.random.default_rng(0), None
    for line in sys.stdin:
        if line != current:
            current, (name, xla) = line, line.split()
            model = build(name)
            model.compile("adam", "sparse_categorical_crossentropy", jit_compile=xla == "1")
            x = random.random((STEPS * BATCH, *model.input_shape[1:]), "float32")
            y = random.integers(10, size=len(x))
        start = time.process_time()
        model.fit(x, y, batch_size=BATCH, verbose=0)
        print(time.process_time() - start, flush=True)


def epoch(process, name, xla):
    print(name, xla, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare(names):
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "-1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    on_gpu = [sys.executable, "-m", "samedevice", "run", __file__, "--serve"]
    with (
        subprocess.Popen([sys.executable, __file__, "--serve"], env=environment, **pipes) as plain,
        subprocess.Popen(on_gpu, env={**environment, "CUDA_VISIBLE_DEVICES": "0"}, **pipes) as virtual,
    ):
        print("| Model | XLA | CPU, ms a step | Virtual GPU | Ratio |\n|---|---|---|---|---|")
        for name in names:
            for xla in XLA_SETTINGS[name]:
                pairs = [(epoch(plain, name, xla), epoch(virtual, name, xla)) for _ in range(1 + EPOCHS)]
                cpu, gpu = (statistics.median(times) * 1000 / STEPS for times in zip(*pairs[1:], strict=True))
                print(
                    f"| {name} | {'on' if xla else 'off'} | {cpu:.1f} | {gpu:.1f} | {gpu / cpu:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        serve()
    elif set(sys.argv[1:]) <= set(XLA_SETTINGS):
        compare(sys.argv[1:] or list(XLA_SETTINGS))
    else:
        sys.exit(f"the models are {', '.join(XLA_SETTINGS)}")
