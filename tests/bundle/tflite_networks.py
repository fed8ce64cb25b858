"""Writes the networks of workloads.py as .tflite models."""

import numpy as np

from tests.tflite_builder import Model, options

SAME, VALID = 0, 1


class TfliteOps:
    def __init__(self, graph):
        self.graph = graph

    def apply(self, name, inputs, shape, table=None, **fields):
        graph = self.graph
        inputs = [graph.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        settings = options(table, **fields) if table else None
        return graph.op(name, inputs, graph.tensor("float32", shape), settings)

    def pad(self, x, margin):
        n, h, w, c = x.shape
        margins = np.int32([[0, 0], [margin] * 2, [margin] * 2, [0, 0]])
        return self.apply("PAD", [x, margins], (n, h + 2 * margin, w + 2 * margin, c))

    def conv(self, x, filters, bias, stride, relu):
        outputs, taps = filters.shape[:2]
        shape = (x.shape[0], *(-(-size // stride) for size in x.shape[1:3]), outputs)
        # SAME puts a strided window's padding at the end, and PyTorch puts it on both sides.
        explicit = stride > 1 and taps > 1
        return self.apply(
            "CONV_2D",
            [self.pad(x, taps // 2) if explicit else x, filters, bias],
            shape,
            "Conv2D",
            padding=VALID if explicit else SAME,
            strideW=stride,
            strideH=stride,
            fusedActivationFunction=int(relu),
        )

    def max_pool(self, x):
        """Of values that are not negative."""
        n, h, w, c = x.shape
        window = {"filterWidth": 3, "filterHeight": 3, "strideW": 2, "strideH": 2}
        shape = (n, -(-h // 2), -(-w // 2), c)
        return self.apply("MAX_POOL_2D", [self.pad(x, 1)], shape, "Pool2D", padding=VALID, **window)

    def add(self, x, y, relu=False):
        return self.apply("ADD", [x, y], x.shape, "Add", fusedActivationFunction=int(relu))

    def average(self, x):
        return self.apply("MEAN", [x, np.int32([1, 2])], (x.shape[0], x.shape[3]), "Reducer")

    def dense(self, x, matrix, bias):
        shape = (*x.shape[:-1], len(bias))
        inputs = [x, matrix, bias]
        return self.apply("FULLY_CONNECTED", inputs, shape, "FullyConnected", keepNumDims=True)

    def gelu(self, x):
        return self.apply("GELU", [x], x.shape, "Gelu")

    def layer_norm(self, x, scale, shift):
        row = (*x.shape[:-1], 1)

        def mean(y):
            return self.apply("MEAN", [y, np.int32([-1])], row, "Reducer", keepDims=True)

        def times(a, b):
            return self.apply("MUL", [a, b], a.shape, "Mul")

        centred = self.apply("SUB", [x, mean(x)], x.shape, "Sub")
        variance = self.add(mean(times(centred, centred)), np.float32([1e-5]))
        return self.add(times(times(centred, self.apply("RSQRT", [variance], row)), scale), shift)

    def attention(self, q, k, v, heads):
        batch, tokens, width = q.shape
        depth = width // heads

        def reshape(x, shape):
            return self.apply("RESHAPE", [x, np.int32(shape)], shape)

        def swap(x):
            a, b, c, d = x.shape
            return self.apply("TRANSPOSE", [x, np.int32([0, 2, 1, 3])], (a, c, b, d))

        q, k, v = (swap(reshape(x, (batch, tokens, heads, depth))) for x in (q, k, v))
        shape = (batch, heads, tokens, tokens)
        scores = self.apply("BATCH_MATMUL", [q, k], shape, "BatchMatMul", adjY=True)
        shares = self.apply("SOFTMAX", [scores], shape, "Softmax", beta=depth**-0.5)
        mixed = self.apply("BATCH_MATMUL", [shares, v], q.shape, "BatchMatMul")
        return reshape(swap(mixed), (batch, tokens, width))


def serialize(network):
    model = Model()
    graph = model.main
    graph.output(network.build(TfliteOps(graph), graph.input(network.input_shape)))
    return model.serialize()
