"""Convolutions and matrix products, in every numeric scheme."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.differential.case import generator
from tests.differential.generators.elementwise import activation, per_channel
from tests.tflite_builder import Quantization, options, tensor_type

SAME, VALID = 0, 1

# The types of the input and of the weights.
FLOAT = ("float32", "float32")
DYNAMIC_RANGE = ("float32", "int8")
SCHEMES = [FLOAT, FLOAT, DYNAMIC_RANGE, ("int8", "int8"), ("int8", "int8")]
SCHEMES += [("uint8", "uint8"), ("int16", "int8")]


class Operands:
    """An input, weights, a bias and a result whose scales suit sums of `terms` products."""

    def __init__(self, c, types, shape, weight_shape, axis, terms, *, channelwise=None):
        dtype, weight_type = types
        self.input = c.input(shape, dtype)
        scale = None
        if weight_type == "uint8":
            scale = c.quantization("uint8", 2)
        elif "int" in weight_type:
            scale = per_channel(c, weight_type, weight_shape, axis, 2)
            if not (c.chance(0.7) if channelwise is None else channelwise):
                scale = Quantization(scale.scale[0])
        bounds = {"low": -127} if weight_type == "int8" else {}
        if types == FLOAT:
            # Sums stay near 1, since the tolerance follows the outputs after their activation.
            bounds = {"low": -(terms**-0.5), "high": terms**-0.5}
        make = c.tensor if types == FLOAT else c.constant
        self.weights = make(weight_shape, weight_type, scale, **bounds)

        channels = [weight_shape[axis]]
        self.bias_type = {"float32": "float32", "int16": c.choice("int32", "int64")}.get(
            dtype, "int32"
        )
        if dtype == "float32":
            self.bias = c.constant(channels, dtype)
        else:
            product = Quantization(np.float32(self.input.quantization.scale) * scale.scale)
            self.bias = c.constant(channels, self.bias_type, product)
        self.result = c.result(dtype, c.quantization(dtype, 6 * terms**0.5))
        if dtype == "float32" and types != FLOAT:
            c.tolerance = 2e-3  # An activation on a rounding boundary may go either way.

    def bias_option(self):
        return tensor_type(self.bias_type) if self.input.dtype == "int16" else 0


def window(c, rank, dilate=True):
    """Taps, strides, dilations and padding."""
    taps = [c.choice(1, 2, 3, 3, 5 if rank == 2 else 1) for _ in range(rank)]
    strides = [c.choice(1, 1, 2, 3) for _ in range(rank)]
    dilations = [c.choice(1, 1, 2) if dilate else 1 for _ in range(rank)]
    return taps, strides, dilations, c.choice(SAME, VALID)


def image(c, taps, dilations, padding):
    """Spatial sizes that hold the window."""
    reach = [(size - 1) * gap + 1 for size, gap in zip(taps, dilations, strict=True)]
    return [c.dim(1 if padding == SAME else size, size + 7) for size in reach]


def window_options(c, table, strides, dilations, padding, **others):
    names = "DHW"[-len(strides) :]
    others |= {f"stride{name}": size for name, size in zip(names, strides, strict=True)}
    if dilations:
        others |= {f"dilation{name}Factor": gap for name, gap in zip(names, dilations, strict=True)}
    return options(table, padding=padding, fusedActivationFunction=activation(c), **others)


def channel_count(c):
    return c.choice(1, 3, 8, c.size(1, 40))


@generator("CONV_2D", weight=3)
def conv_2d(c):
    taps, strides, dilations, padding = window(c, 2)
    groups = c.choice(1, 1, 1, 2, 3)
    depth, features = channel_count(c), groups * channel_count(c)
    shape = [c.dim(1, 2), *image(c, taps, dilations, padding), groups * depth]
    types = c.choice(*SCHEMES, ("int8", "int4"))
    # LiteRT reads one scale for each channel of a grouped dynamic-range filter.
    channelwise = True if groups > 1 else None
    terms = depth * np.prod(taps)
    x = Operands(c, types, shape, [features, *taps, depth], 0, terms, channelwise=channelwise)
    settings = window_options(
        c, "Conv2D", strides, dilations, padding, quantizedBiasType=x.bias_option()
    )
    return c.op(c.name, [x.input, x.weights, x.bias], x.result, settings)


@generator("DEPTHWISE_CONV_2D", weight=2)
def depthwise_conv_2d(c):
    taps, strides, dilations, padding = window(c, 2)
    channels, multiplier = channel_count(c), c.choice(1, 1, 2, 3)
    shape = [c.dim(1, 2), *image(c, taps, dilations, padding), channels]
    types = c.choice(*SCHEMES)
    filter_shape = [1, *taps, channels * multiplier]
    channelwise = True if types == DYNAMIC_RANGE else None
    x = Operands(c, types, shape, filter_shape, 3, np.prod(taps), channelwise=channelwise)
    if x.bias_type == "int32" and types[0] == "int16":
        x.bias = c.constant(filter_shape[3:], "int64", x.bias.quantization)
    settings = window_options(
        c, "DepthwiseConv2D", strides, dilations, padding, depthMultiplier=multiplier
    )
    return c.op(c.name, [x.input, x.weights, x.bias], x.result, settings)


@generator("CONV_3D")
def conv_3d(c):
    taps, strides, dilations, padding = window(c, 3)
    depth = c.integer(1, 5)
    shape = [c.dim(1, 2), *image(c, taps, dilations, padding), depth]
    x = Operands(c, FLOAT, shape, [*taps, depth, channel_count(c)], 4, 1)
    inputs = [x.input, x.weights, x.bias][: c.integer(2, 3)]
    return c.op(c.name, inputs, x.result, window_options(c, "Conv3D", strides, dilations, padding))


@generator("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", weight=2)
def transpose_conv(c):
    planar = c.name == "TRANSPOSE_CONV"
    taps, strides, dilations, padding = window(c, 2 if planar else 3, dilate=not planar)
    batch, depth, features = c.integer(1, 2), c.integer(1, 9), c.integer(1, 12)
    sizes = [int(size) for size in image(c, taps, dilations, padding)]
    lost = [
        (size - 1) * gap * (padding == VALID) for size, gap in zip(taps, dilations, strict=True)
    ]
    shape = [batch, *-(-np.subtract(sizes, lost) // strides), depth]
    if planar:
        types = c.choice(*SCHEMES)
        channelwise = True if types == DYNAMIC_RANGE else None
        x = Operands(c, types, shape, [features, *taps, depth], 0, depth, channelwise=channelwise)
        if x.bias_type == "int32" and types[0] == "int16":
            x.bias = c.constant([features], "int64", x.bias.quantization)
        settings = window_options(c, "TransposeConv", strides, None, padding)
    else:
        x = Operands(c, FLOAT, shape, [*taps, features, depth], 3, 1)
        settings = window_options(c, "Conv3D", strides, dilations, padding)
    inputs = [c.operand([batch, *sizes, features], constant=0.8), x.weights, x.input, x.bias]
    return c.op(c.name, inputs[: c.integer(3, 4)], x.result, settings)


@generator("FULLY_CONNECTED", weight=3)
def fully_connected(c):
    depth, units = c.choice(c.size(1, 70), 32, 600), channel_count(c)
    keep = c.chance(0.3)
    shape = [*c.shape(0 if keep else 1, 2), depth]
    if not keep and depth % 2 == 0 and c.chance(0.3):
        shape[-1:] = c.choice([2, depth // 2], [2 * depth])
    types = c.choice(*SCHEMES, ("int8", "int4"), ("float32", "int4"), ("int16", "int16"))
    if types == ("int16", "int16"):
        depth = shape[-1] = min(depth, 8)
    x = Operands(c, types, shape, [units, depth], 0, depth)
    settings = options(
        "FullyConnected",
        fusedActivationFunction=activation(c),
        keepNumDims=keep,
        # The reference kernel's symmetric scheme is only for exact mode.
        asymmetricQuantizeInputs=c.chance() or not c.exact,
        quantizedBiasType=x.bias_option(),
    )
    return c.op(c.name, [x.input, x.weights, c.choice(x.bias, x.bias, None)], x.result, settings)


@generator("FULLY_CONNECTED/blockwise")
def blockwise_fully_connected(c):
    units, blocks, size = 4 * c.integer(1, 5), c.integer(1, 3), c.choice(32, 64)
    scales = c.constant([units, blocks], "float16", low=0.02, high=0.2)
    weights = c.constant([units, blocks * size], "int4", None)
    weights.table.quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales.index, -1, size),
    )
    c.kernels, c.tolerance = ("optimized",), 2e-3
    inputs = [c.input([c.dim(), blocks * size], "float32"), weights, c.constant([units], "float32")]
    return c.op(c.name, inputs, c.result("float32"), options("FullyConnected"))


@generator("FULLY_CONNECTED/shuffled")
def shuffled_fully_connected(c):
    shape = [c.choice(1, 4), 16 * c.integer(1, 3)]
    x = c.input(shape, "uint8", Quantization(2**-7, 128))
    scale = Quantization(c.real(0.002, 0.01), 128)
    weights = c.constant([4 * c.integer(1, 3), shape[1]], "uint8", scale, low=1, high=127)
    bias = c.constant(weights.shape[:1], "int32", Quantization(2**-7 * scale.scale))
    results = [c.result("int16", Quantization(2**-12)), c.like(x, shape)]
    return c.op(c.name, [x, weights, bias], results, options("FullyConnected", weightsFormat=1))[0]


@generator("BATCH_MATMUL", weight=3)
def batch_matmul(c):
    batch = [c.dim(1, 3) for _ in range(c.integer(0, 3))]
    rows, depth, columns = c.dim(1, 20), c.dim(1, 40), c.dim(1, 36)
    dtype, right_type = c.choice(FLOAT, FLOAT, DYNAMIC_RANGE, ("int8",) * 2, ("int16",) * 2)
    settings = options(
        "BatchMatMul", adjX=c.chance(), adjY=c.chance(), asymmetricQuantizeInputs=c.chance()
    )
    if dtype != right_type:
        # LiteRT misplaces its scales with more than one batch dimension.
        batch, depth, columns = list(map(int, batch[:1])), int(depth), int(columns)
        c.tolerance = 2e-3
    batches = c.shuffled([batch, c.broadcastable(batch)])
    left = c.input(batches[0] + [rows, depth][:: -1 if settings.adjX else 1], dtype)
    right_shape = batches[1] + [depth, columns][:: -1 if settings.adjY else 1]
    if dtype != right_type:
        right = c.constant(right_shape, "int8", Quantization(0.01), low=-127)
    else:
        right = c.tensor(right_shape, right_type, c.quantization(right_type, 2))
    if dtype == "int8" and c.chance(0.2):
        return c.op(c.name, [left, right], c.result("int32"), settings)
    return c.op(c.name, [left, right], c.result(dtype, c.quantization(dtype, 30)), settings)
