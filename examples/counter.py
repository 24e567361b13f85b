"""A TensorFlow program that passes on a CPU and fails on a GPU. Try `samedevice run examples/counter.py`."""

import tensorflow as tf

seen = tf.Variable(0)


@tf.function(jit_compile=True)
def count(batch: tf.Tensor) -> tf.Tensor:
    seen.assign_add(tf.shape(batch)[0])
    return tf.reduce_mean(batch)


print(count(tf.ones([4, 3])))
