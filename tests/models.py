"""Small models for testing the interfaces, where the arithmetic is beside the point."""

import numpy as np

from tests.tflite_builder import Model, options


def save(model, path):
    path.write_bytes(model.serialize())
    return path


def identity(shape, dtype="float32", quantization=None, *, signature=None, name="x"):
    """Its output is its input, so a test sees exactly what an input became."""
    model = Model()
    model.main.output(model.main.input(shape, dtype, quantization, name=name, signature=signature))
    return model


WEIGHTS = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)


def dense():
    """y = tanh(x @ WEIGHTS.T), for any batch, with the signature "serve"."""
    model = Model()
    graph = model.main
    x = graph.input([1, 4], name="x", signature=[-1, 4])
    hidden, y = (graph.tensor("float32", [1, 3], name=n, signature=[-1, 3]) for n in ("h", "y"))
    graph.op(
        "FULLY_CONNECTED", [x, graph.constant(WEIGHTS), None], hidden, options("FullyConnected")
    )
    graph.output(graph.op("TANH", [hidden], y))
    graph.signature("serve", {"features": x}, {"scores": y})
    return model


def two_signatures():
    """ "subtract" gives a - b, and "negate" gives -v."""
    model = Model()
    graph = model.main
    a, b = (graph.input([2], name=f"tensor_{name}") for name in "ab")
    difference = graph.op("SUB", [a, b], graph.tensor("float32", [2]), options("Sub"))
    graph.output(difference)
    graph.signature("subtract", {"b": b, "a": a}, {"difference": difference})
    graph = model.subgraph("second")
    v = graph.input([1], "int32", signature=[-1])
    negative = graph.op("NEG", [v], graph.tensor("int32", [1]))
    graph.output(negative)
    graph.signature("negate", {"v": v}, {"negative": negative})
    return model
