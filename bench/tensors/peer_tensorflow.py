"""TensorFlow's DTensor on two logical CPUs."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from examples.transformer.setup import BETAS, EPSILON, Array, Config, Spec

NAME = f"TensorFlow {tf.__version__} DTensor"
dtensor = tf.experimental.dtensor
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
MESH = dtensor.create_mesh([("x", 2)], devices=["CPU:0", "CPU:1"])


def place(array: Array, spec: Spec, axis: str) -> Any:
    whole = dtensor.copy_to_mesh(tf.constant(array), dtensor.Layout.replicated(MESH, array.ndim))
    entries = ["x" if entry == axis else dtensor.UNSHARDED for entry in spec]
    return dtensor.relayout(whole, dtensor.Layout(entries, MESH))


def wait(tensor: Any) -> None:
    dtensor.unpack(tensor)[0].numpy()


def loss_of(config: Config, p: dict[str, Any], tokens: Any, targets: Any) -> Any:
    def norm(x: Any, name: str) -> Any:
        centered = x - tf.reduce_mean(x, -1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(centered * centered, -1, keepdims=True) + 1e-5)
        return centered * scale * p[f"{name}.scale"] + p[f"{name}.bias"]

    batch, length, depth = config.batch, config.length, config.width // config.heads
    steps = tf.range(length)
    hidden = tf.cast(steps[None, :] > steps[:, None], tf.float32) * -1e30
    x = tf.gather(p["embedding"], tokens) + p["positions"]
    x = tf.reshape(x, [batch * length, config.width])
    for i in range(config.layers):
        h = norm(x, f"{i}.norm1")
        q, k, v = (
            tf.transpose(
                tf.reshape(h @ p[f"{i}.{name}"], [batch, length, config.heads, depth]), [0, 2, 1, 3]
            )
            for name in ("query", "key", "value")
        )
        mixed = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * depth**-0.5 + hidden) @ v
        x = x + tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), x.shape) @ p[f"{i}.out"]
        h = tf.nn.gelu(norm(x, f"{i}.norm2") @ p[f"{i}.up"] + p[f"{i}.up.bias"], approximate=True)
        x = x + h @ p[f"{i}.down"] + p[f"{i}.down.bias"]
    logits = norm(x, "norm") @ p["head"]
    labels = tf.reshape(targets, [batch * length])
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def trainers(config: Config, initial: dict[str, Any]) -> dict[str, Callable[..., float]]:
    p = {name: dtensor.DVariable(value) for name, value in initial.items()}
    m, v = ({n: dtensor.DVariable(x * 0) for n, x in initial.items()} for _ in range(2))

    def update(tokens: Any, targets: Any, rate: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = loss_of(config, p, tokens, targets)
        for name, gradient in tape.gradient(loss, p).items():
            g = tf.convert_to_tensor(gradient)
            mean = BETAS[0] * m[name] + (1 - BETAS[0]) * g
            square = BETAS[1] * v[name] + (1 - BETAS[1]) * g * g
            m[name].assign(mean)
            v[name].assign(square)
            p[name].assign(p[name] - rate * mean / (tf.sqrt(square) + EPSILON))
        return loss

    compiled = tf.function(update)
    scalar = dtensor.Layout.replicated(MESH, 0)

    def step(tokens: Any, targets: Any, rate: float) -> float:
        return float(compiled(tokens, targets, dtensor.copy_to_mesh(tf.constant(rate), scalar)))

    return {"tf.function": step}
