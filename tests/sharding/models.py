"""Generated .tflite models for tests and benchmarks of meshes."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.tflite_builder import Model, options

WEIGHTS_START = 1 << 20
HEAD = 64


def write_transformer(path, layers, width, tokens, batch=1, vocabulary=0):
    """Weights follow the FlatBuffer, one matrix at a time, so that there can be over 2 GB of them.

    With a vocabulary, the input `ids` is looked up in `table`, which gives `embedded`.
    """
    model, random = Model(), np.random.default_rng(0)
    graph, matrices = model.main, []
    heads = width // HEAD

    def op(name, *inputs, settings=None, tensor=None):
        return graph.op(name, inputs, graph.tensor("float32", name=tensor), settings)

    def matrix(rows, columns, name=None):
        start = WEIGHTS_START + sum(4 * r * c for r, c in matrices)
        matrices.append((rows, columns))
        tensor = graph.tensor("float32", [rows, columns], name=name)
        tensor.table.buffer = len(model.table.buffers)
        model.table.buffers.append(schema.BufferT(offset=start, size=4 * rows * columns))
        return tensor

    def dense(x, inputs, outputs):
        settings = options("FullyConnected", keepNumDims=True)
        return op("FULLY_CONNECTED", x, matrix(outputs, inputs), None, settings=settings)

    def integers(*values):
        return graph.constant(np.int32(values))

    def split_heads(x):
        x = op("RESHAPE", x, integers(batch, tokens, heads, HEAD))
        return op("TRANSPOSE", x, integers(0, 2, 1, 3))

    def normalize(x):
        squares = op(
            "MEAN", op("SQUARE", x), integers(2), settings=options("Reducer", keepDims=True)
        )
        return op("MUL", x, op("RSQRT", squares))

    if vocabulary:
        ids = graph.input([batch, tokens], "int32", name="ids")
        x = op("GATHER", matrix(vocabulary, width, "table"), ids, tensor="embedded")
    else:
        x = graph.input([batch, tokens, width], name="tokens")
    for _ in range(layers):
        query, key, value = (split_heads(dense(x, width, width)) for _ in range(3))
        scores = op("BATCH_MATMUL", query, key, settings=options("BatchMatMul", adjY=True))
        scores = op("SOFTMAX", scores, settings=options("Softmax", beta=HEAD**-0.5))
        mixed = op("TRANSPOSE", op("BATCH_MATMUL", scores, value), integers(0, 2, 1, 3))
        mixed = op("RESHAPE", mixed, integers(batch, tokens, width))
        x = normalize(op("ADD", x, dense(mixed, width, width)))
        hidden = op("RELU", dense(x, width, 4 * width))
        x = normalize(op("ADD", x, dense(hidden, 4 * width, width)))
    x.table.name = "features"
    graph.output(x)

    header = model.serialize()
    assert len(header) <= WEIGHTS_START
    with path.open("wb") as file:
        file.write(header.ljust(WEIGHTS_START, b"\0"))
        for rows, columns in matrices:
            uniform = random.random((rows, columns), "float32") - np.float32(0.5)
            file.write(uniform * np.float32((12 / columns) ** 0.5))
    return path


def write_convnet(path, size, channels, layers):
    """3x3 convolutions with a ReLU, which keep the image's size."""
    model, random = Model(), np.random.default_rng(0)
    graph = model.main
    x = graph.input([1, size, size, channels], name="image")
    settings = options(
        "Conv2D",
        strideW=1,
        strideH=1,
        fusedActivationFunction=schema.ActivationFunctionType.RELU,
    )
    for _ in range(layers):
        weights = random.normal(0, (4.5 * channels) ** -0.5, (channels, 3, 3, channels))
        operands = [x, *map(graph.constant, map(np.float32, (weights, random.random(channels))))]
        x = graph.op("CONV_2D", operands, graph.tensor("float32"), settings)
    x.table.name = "features"
    graph.output(x)
    path.write_bytes(model.serialize())
    return path
