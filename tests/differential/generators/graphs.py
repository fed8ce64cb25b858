"""Random graphs of many operators, which test fusion, tiling and threading."""

import math
from typing import NamedTuple

import numpy as np

from tests.differential.case import Dim, derived, generator, smallest
from tests.tflite_builder import Quantization, Tensor, options

SAME, VALID = 0, 1
NONE, RELU, RELU6 = 0, 1, 3


class Value(NamedTuple):
    tensor: Tensor
    shape: list


def is_fixed(*dims):
    return not any(isinstance(dim, Dim) for dim in dims)


def replaced(shape, axis, size):
    return [*shape[:axis], size, *shape[axis:][1:]]


def window_count(size, taps, stride, padding):
    return derived(lambda n: len(range(taps - 1 if padding == VALID else 0, n, stride)), size)


class Graph:
    """Grows a graph of f32 or int8 operators. Every layer keeps its values near ±1."""

    def __init__(self, c, dtype):
        self.c, self.dtype = c, dtype
        self.values, self.used = [], set()
        self.roundings = 0
        c.tolerance = 1e-4

    def start(self, shape):
        self.values.append(Value(self.c.input(shape, self.dtype), shape))

    def grow(self, layers, count):
        """Gives the outputs: what nothing reads, and a few tensors that something does."""
        c = self.c
        while len(self.values) <= count:
            c.choice(*layers)(self, self.values[-1] if c.chance(0.8) else c.choice(*self.values))
        if not c.exact:
            c.steps_off = self.roundings  # Each may be off by one, and no layer amplifies that.
        tensors = [value.tensor for value in self.values[1:]]
        return [tensor for tensor in tensors if tensor not in self.used or c.chance(0.05)]

    def op(self, name, inputs, shape, fields=None, quantization=...):
        """By default the result has a quantization of its own."""
        tensors = [x.tensor if isinstance(x, Value) else x for x in inputs]
        self.used.update(tensors)
        self.roundings += quantization is ...
        result = self.c.op(name, tensors, self.c.result(self.dtype, quantization), fields)
        self.values.append(Value(result, list(shape)))
        return self.values[-1]

    def move(self, name, x, operands, shape, fields=None):
        """An operator that keeps the quantization, and whose other operands are integers."""
        constants = [self.c.operand(operand, constant=1) for operand in operands]
        return self.op(name, [x, *constants], shape, fields, x.tensor.quantization)

    def weights(self, x, shape, axis):
        """A filter whose outputs lie along `axis`, and its bias."""
        c, count = self.c, shape[axis]
        bound = math.sqrt(2 * count / math.prod(shape))
        if self.dtype == "float32":
            filter_ = c.constant(shape, "float32", low=-bound, high=bound)
            return [filter_, c.constant([count], "float32", low=-0.5, high=0.5)]
        scales = c.values([count], "float32", 0.5, 1) * bound / 127
        bias = Quantization(scales * np.float32(x.tensor.quantization.scale))
        filter_ = c.constant(shape, "int8", Quantization(scales, 0, axis), low=-127)
        return [filter_, c.constant([count], "int32", bias)]

    def activation(self):
        return self.c.choice(NONE, NONE, RELU, RELU6)

    # Layers for any rank. One that does not suit its input adds nothing.

    def unary(self, x):
        if self.dtype == "int8":
            return self.op(self.c.choice("RELU", "RELU6", "HARD_SWISH"), [x], x.shape)
        names = ("RELU", "RELU6", "HARD_SWISH", "LOGISTIC", "TANH", "ABS", "NEG", "GELU")
        return self.op(self.c.choice(*names), [x], x.shape)

    def binary(self, x, other=None):
        c = self.c
        twins = [y for y in self.values if y is not x and same_shape(y.shape, x.shape)]
        if not other and twins and c.chance(0.8):
            other = c.choice(*twins)
        if not other:
            shape = [size if is_fixed(size) else 1 for size in c.broadcastable(x.shape)]
            other = c.tensor(shape, self.dtype)
        name = c.choice("ADD", "ADD", "SUB", *(["MUL"] if self.dtype == "float32" else []))
        fields = options(name.title(), fusedActivationFunction=self.activation())
        return self.op(name, c.shuffled([x, other]), x.shape, fields)

    def pad(self, x):
        margins = [[self.c.choice(0, 0, 0, 1, 2) for _ in range(2)] for _ in x.shape]
        return self.padded(x, margins)

    def padded(self, x, margins):
        shape = [derived(int.__add__, n, sum(m)) for n, m in zip(x.shape, margins, strict=True)]
        return self.move("PAD", x, [margins], shape)

    def slice(self, x):
        c, rank = self.c, len(x.shape)
        axis = c.integer(0, rank - 1)
        start, step = c.integer(0, smallest(x.shape[axis]) // 3), c.choice(1, 1, 2)
        size = derived(lambda n: len(range(start, n, step)), x.shape[axis])
        bounds = [replaced([0] * rank, axis, start), [0] * rank, replaced([1] * rank, axis, step)]
        fields = options("StridedSlice", endMask=2**rank - 1)
        return self.move("STRIDED_SLICE", x, bounds, replaced(x.shape, axis, size), fields)

    def reverse(self, x):
        return self.move("REVERSE_V2", x, [[self.c.axis(len(x.shape))]], x.shape)

    def concatenate(self, x):
        c = self.c
        axis = c.choice(len(x.shape) - 1, c.integer(0, len(x.shape) - 1))
        parts = [x, self.op("RELU", [x], x.shape, None, x.tensor.quantization)]
        parts += [
            y
            for y in self.values[:-1]
            if y.tensor.quantization == x.tensor.quantization
            and len(y.shape) == len(x.shape)
            and same_shape(replaced(y.shape, axis, 1), replaced(x.shape, axis, 1))
        ][: c.integer(0, 1)]
        size = derived(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
        shape, fields = replaced(x.shape, axis, size), options("Concatenation", axis=axis)
        return self.op("CONCATENATION", c.shuffled(parts), shape, fields, x.tensor.quantization)

    def transpose(self, x, order=None):
        order = order or self.c.shuffled(range(len(x.shape)))
        return self.move("TRANSPOSE", x, [order], [x.shape[axis] for axis in order])

    def reshaped(self, x, shape):
        return self.move("RESHAPE", x, [[n if is_fixed(n) else -1 for n in shape]], shape)

    def reshape(self, x):
        """Merges a run of axes, and splits a factor off it again."""
        c = self.c
        first = c.integer(0, len(x.shape) - 1)
        end = c.integer(first + 1, len(x.shape))
        run = x.shape[first:end]
        fixed = math.prod(size for size in run if is_fixed(size))
        factor = c.choice(*(k for k in range(1, 17) if fixed % k == 0))
        rest = derived(lambda *sizes: math.prod(sizes) // factor, *run)
        middle = c.shuffled([factor, rest]) if factor > 1 else [rest]
        shape = [*x.shape[:first], *middle, *x.shape[end:]]
        if len(shape) <= 4 and sum(not is_fixed(size) for size in shape) <= 1:
            self.reshaped(x, shape)

    def gather(self, x):
        c = self.c
        axis, count = c.integer(0, len(x.shape) - 1), c.integer(1, 9)
        indices = c.tensor([count], "int32", low=0, high=smallest(x.shape[axis]) - 1)
        shape, fields = replaced(x.shape, axis, count), options("Gather", axis=axis)
        return self.op("GATHER", [x, indices], shape, fields, x.tensor.quantization)

    def reduced(self, name, x, axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        fields = options("Reducer", keepDims=True)
        if name == "MEAN":
            return self.op(name, [x, self.c.operand(axes, constant=1)], shape, fields)
        return self.move(name, x, [axes], shape, fields)

    def reduce(self, x):
        c = self.c
        axes = c.shuffled(range(len(x.shape)))[: c.integer(1, 2)]
        total = self.reduced(c.choice("MEAN", "REDUCE_MAX", "REDUCE_MIN"), x, axes)
        return self.binary(x, total) if c.chance(0.7) else total

    def dense(self, x):
        if is_fixed(x.shape[-1]):
            units = self.c.choice(x.shape[-1], self.c.integer(1, 70))
            fields = options(
                "FullyConnected", keepNumDims=True, fusedActivationFunction=self.activation()
            )
            operands = [x, *self.weights(x, [units, x.shape[-1]], 0)]
            self.op("FULLY_CONNECTED", operands, replaced(x.shape, -1, units), fields)

    # Layers for floats.

    def softmax(self, x):
        return self.op("SOFTMAX", [x], x.shape, options("Softmax", beta=1))

    def layer_norm(self, x):
        last = [len(x.shape) - 1]
        mean = self.reduced("MEAN", x, last)
        variance = self.reduced("MEAN", self.op("SQUARED_DIFFERENCE", [x, mean], x.shape), last)
        epsilon = self.c.operand(0.1, "float32", constant=1)
        scale = self.op("RSQRT", [self.op("ADD", [variance, epsilon], mean.shape)], mean.shape)
        return self.op("MUL", [self.op("SUB", [x, mean], x.shape), scale], x.shape)

    def attention(self, x):
        if len(x.shape) >= 2 and x.shape[-2] <= 200:
            keys = self.op("TANH", [x], x.shape)
            shape = replaced(x.shape, -1, x.shape[-2])
            scores = self.op("BATCH_MATMUL", [keys, keys], shape, options("BatchMatMul", adjY=True))
            scale = self.c.operand(x.shape[-1] ** -0.5, "float32", constant=1)
            weights = self.softmax(self.op("MUL", [scores, scale], shape))
            self.op("BATCH_MATMUL", [weights, x], x.shape, options("BatchMatMul"))

    # Layers for images.

    def window(self, x, reach, stride):
        """Pads `x` for a window, by an operator or by an option. Gives it, that option, a shape."""
        padding = SAME
        if self.c.chance(0.3) or (min(map(smallest, x.shape[1:3])) >= reach and self.c.chance(0.2)):
            padding = VALID
            if min(map(smallest, x.shape[1:3])) < reach or self.c.chance(0.7):
                low = self.c.choice(reach // 2, (reach - 1) // 2, 0)
                x = self.padded(x, [[0, 0], *[[low, reach - 1 - low]] * 2, [0, 0]])
        sizes = [window_count(size, reach, stride, padding) for size in x.shape[1:3]]
        return x, {"padding": padding, "strideH": stride, "strideW": stride}, [x.shape[0], *sizes]

    def convolve(self, x, depthwise, taps, stride, filters):
        dilation = self.c.choice(1, 1, 1, 2) if stride == 1 else 1
        x, fields, shape = self.window(x, (taps - 1) * dilation + 1, stride)
        fields |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
        fields["fusedActivationFunction"] = self.activation()
        if depthwise:
            name, weights = "DEPTHWISE_CONV_2D", self.weights(x, [1, taps, taps, filters], 3)
            table = options("DepthwiseConv2D", depthMultiplier=filters // x.shape[3], **fields)
        else:
            name, weights = "CONV_2D", self.weights(x, [filters, taps, taps, x.shape[3]], 0)
            table = options("Conv2D", **fields)
        return self.op(name, [x, *weights], [*shape, filters], table)

    def channels(self):
        return self.c.choice(8, 16, 24, 32, self.c.integer(1, 50))

    def convolution(self, x):
        c = self.c
        filters = c.choice(x.shape[3], self.channels())
        return self.convolve(x, False, c.choice(1, 1, 1, 2, 3, 3), c.choice(1, 1, 1, 2), filters)

    def depthwise(self, x):
        c = self.c
        filters = x.shape[3] * c.choice(1, 1, 1, 1, 2)
        return self.convolve(x, True, c.choice(3, 3, 3, 5), c.choice(1, 1, 2), filters)

    def bottleneck(self, x):
        wide = self.convolve(x, False, 1, 1, min(x.shape[3] * self.c.integer(2, 6), 144))
        y = self.convolve(self.depthwise(wide), False, 1, 1, x.shape[3])
        return self.binary(y, x) if same_shape(x.shape, y.shape) else y

    def pool(self, x):
        c, taps = self.c, self.c.integer(2, 3)
        x, fields, shape = self.window(x, taps, c.integer(1, 2))
        table = options("Pool2D", filterHeight=taps, filterWidth=taps, **fields)
        self.roundings += 1
        name = c.choice("MAX_POOL_2D", "AVERAGE_POOL_2D")
        return self.move(name, x, [], [*shape, x.shape[3]], table)

    def excite(self, x):
        gate = self.convolve(self.reduced("MEAN", x, [1, 2]), False, 1, 1, x.shape[3])
        return self.binary(x, gate)

    def upsample(self, x):
        if x.shape[1] * x.shape[2] <= 1500:
            size = [2 * x.shape[1], 2 * x.shape[2]]
            table = self.c.choice("ResizeBilinear", "ResizeNearestNeighbor")
            name = "RESIZE_BILINEAR" if table == "ResizeBilinear" else "RESIZE_NEAREST_NEIGHBOR"
            fields = options(table, halfPixelCenters=self.c.chance())
            self.move(name, x, [size], [x.shape[0], *size, x.shape[3]], fields)

    def channels_first(self, x):
        return self.transpose(self.unary(self.transpose(x, [0, 3, 1, 2])), [0, 2, 3, 1])

    def shuffle_channels(self, x):
        if x.shape[3] % 2 == 0 and sum(not is_fixed(size) for size in x.shape) <= 1:
            halves = self.reshaped(x, [*x.shape[:3], 2, x.shape[3] // 2])
            self.reshaped(self.transpose(halves, [0, 1, 2, 4, 3]), x.shape)


def same_shape(a, b):
    return [getattr(n, "sizes", n) for n in a] == [getattr(n, "sizes", n) for n in b]


SHARED = [Graph.unary, Graph.binary, Graph.binary, Graph.concatenate, Graph.slice, Graph.pad]
TENSOR = [*SHARED, Graph.transpose, Graph.transpose, Graph.reshape, Graph.reshape, Graph.reduce]
TENSOR += [Graph.reverse, Graph.gather, Graph.dense]
FLOAT = [Graph.softmax, Graph.layer_norm, Graph.attention]
IMAGE = [*SHARED, *[Graph.convolution, Graph.depthwise] * 4, *[Graph.bottleneck, Graph.pool] * 2]
IMAGE += [Graph.excite, Graph.upsample, Graph.channels_first, Graph.shuffle_channels]


def only_images(layer):
    """Some layers leave tensors of other ranks and layouts behind."""
    return lambda graph, x: len(x.shape) == 4 and is_fixed(x.shape[3]) and layer(graph, x)


@generator("graph/tensors", "graph/large_tensors")
def tensors(c):
    graph = Graph(c, c.choice("float32", "float32", "int8"))
    large = [c.dim(1, 4), c.dim(40, 200), c.integer(30, 200)]
    graph.start(large if "large" in c.key else c.shape(1, 4))
    return graph.grow(TENSOR + FLOAT * (graph.dtype == "float32"), c.integer(2, 10))


@generator("graph/images", "graph/large_images")
def images(c):
    graph = Graph(c, c.choice("float32", "int8"))
    sizes = (30, 100) if "large" in c.key else (1, 14)
    graph.start(
        [c.choice(1, 1, c.dim(1, 3)), c.dim(*sizes), c.dim(*sizes), c.choice(3, graph.channels())]
    )
    return graph.grow([only_images(layer) for layer in IMAGE], c.integer(2, 10))


def wide_convolution(graph, x):
    """Winograd's transforms suit it."""
    return graph.convolve(x, False, 3, 1, graph.c.choice(32, 40, 64))


def narrow_convolution(graph, x):
    """Its pixels merge, if their number divides."""
    return graph.convolve(x, False, graph.c.choice(2, 3, 5), 1, graph.c.integer(2, 4))


@generator("graph/rewritten_convolutions")
def rewritten_convolutions(c):
    graph = Graph(c, "float32")
    graph.start([c.dim(1, 2), c.dim(14, 30), c.choice(16, 24, c.dim(14, 30)), c.choice(32, 64)])
    layers = [wide_convolution] * 3 + [narrow_convolution, Graph.unary, Graph.binary, Graph.pool]
    return graph.grow(layers, c.integer(1, 3))


class WholeGraph(Graph):
    """Small whole numbers throughout, so that every sum is exact in any order."""

    def start(self, shape):
        def patches(rng, sizes):
            coarse = rng.integers(0, 2, [sizes[0], *(n // 5 + 1 for n in sizes[1:3]), 1])
            mask = coarse.repeat(5, 1).repeat(5, 2)[:, : sizes[1], : sizes[2]]
            return mask * rng.integers(1, 3, sizes)

        self.values.append(Value(self.c.input(shape, self.dtype, values=patches), shape))

    def weights(self, x, shape, axis):
        low = self.c.choice(-2, 1)
        return [
            self.c.constant(sizes, self.dtype, values=lambda rng, n: rng.integers(low, 3, n))
            for sizes in (shape, [shape[axis]])
        ]


@generator("graph/whole_numbers")
def whole_numbers(c):
    graph = WholeGraph(c, "float32")
    graph.start([1, c.dim(14, 30), c.choice(16, 24, c.dim(14, 30)), c.choice(32, 64)])
    c.tolerance = 0
    layers = [wide_convolution] * 3 + [narrow_convolution, Graph.depthwise, Graph.dense]
    return graph.grow(layers, 2)


@generator("graph/long_sums")
def long_sums(c):
    graph = Graph(c, "float32")
    graph.start(c.shuffled([c.dim(1, 3), c.dim(3000, 9000), c.integer(1, 9)]))
    return graph.grow([Graph.reduce] * 3 + [Graph.layer_norm, Graph.softmax, Graph.unary], 3)
