"""Element-wise operators: arithmetic, logic, functions of one input, and conversions."""

import numpy as np

from tests.differential.case import QUANTIZED, generator, limits
from tests.tflite_builder import Quantization, options, sparsity

EIGHT_BIT = ("int8", "uint8")


def activation(c):
    """NONE, RELU, RELU_N1_TO_1 or RELU6."""
    return c.choice(0, 0, 1, 2, 3)


def operand_shapes(c):
    shape = c.shape(0, 4, empty=True)
    return c.shuffled([shape, c.broadcastable(shape)])


def away_from(zero, dtype, least=1):
    """Values on either side of `zero`."""

    def values(rng, sizes):
        size = rng.uniform(0.3, 3, sizes) if "float" in dtype else rng.integers(least, 60, sizes)
        return (zero + size * rng.choice([-1, 1], sizes)).astype(dtype)

    return values


@generator("ADD", "SUB", "MUL", weight=2)
def arithmetic(c):
    dtype = c.choice("float32", "float32", "int32", "int64", *QUANTIZED, "int8")
    if c.name != "SUB" and c.chance(0.1):
        dtype = "float16"
    inputs = [c.tensor(shape, dtype) for shape in operand_shapes(c)]
    fused = options(c.name.title(), fusedActivationFunction=activation(c))
    return c.op(c.name, inputs, c.result(dtype), fused)


@generator("ADD/powers", "SUB/powers")
def add_with_power_of_two_scales(c):
    shape = c.shape()
    scales = c.shuffled([2**-12, 2.0 ** c.integer(-15, -12)])
    inputs = [c.tensor(shape, "int16", Quantization(scale)) for scale in scales]
    fused = options(c.name.title(), potScaleInt16=c.chance(0.8))
    return c.op(c.name, inputs, c.result("int16", Quantization(2**-12)), fused)


@generator("MUL/plain")
def mul_without_scales(c):
    dtype = c.choice("complex64", "uint32", "int16")
    bounds = {"low": 0, "high": 100} if "int" in dtype else {}
    inputs = [c.tensor(shape, dtype, None, **bounds) for shape in operand_shapes(c)]
    return c.op("MUL", inputs, c.result(dtype, None), options("Mul"))


@generator("DIV")
def div(c):
    dtype = c.choice("float32", "int32", *EIGHT_BIT)
    left, right = operand_shapes(c)
    scale = c.quantization(dtype)
    zero = scale.zero_point if scale else 0
    # For a quotient under half a step, LiteRT's kernel shifts by more than 31 bits.
    inputs = [c.tensor(left, dtype, scale, values=away_from(zero, dtype, least=8))]
    scale = scale and Quantization(c.real(0.02, 0.06), zero)
    inputs.append(c.tensor(right, dtype, scale, values=away_from(zero, dtype)))
    fused = options("Div", fusedActivationFunction=activation(c))
    return c.op("DIV", inputs, c.result(dtype), fused)


@generator("FLOOR_DIV", "FLOOR_MOD")
def floor_division(c):
    dtype = c.choice("float32", "int32", "int16", "int8", *["int64"] * (c.name == "FLOOR_MOD"))
    left, right = operand_shapes(c)
    dividend = c.tensor(left, dtype, None, low=-100, high=100)
    divisor = c.tensor(right, dtype, None, values=away_from(0, dtype))
    return c.op(c.name, [dividend, divisor], c.result(dtype, None))


@generator("MAXIMUM", "MINIMUM", copies=True)
def extremum(c):
    dtype = c.choice("float32", "int32", "int64", *QUANTIZED)
    scale = c.quantization(dtype)
    inputs = [c.tensor(shape, dtype, scale) for shape in operand_shapes(c)]
    return c.op(c.name, inputs, c.result(dtype, scale))


@generator("SQUARED_DIFFERENCE")
def squared_difference(c):
    dtype = c.choice("float32", "int32", "int8")
    inputs = [c.tensor(shape, dtype) for shape in operand_shapes(c)]
    return c.op(c.name, inputs, c.result(dtype, c.quantization(dtype, 60)))


@generator("PRELU")
def prelu(c):
    dtype = c.choice("float32", *EIGHT_BIT)
    shape = c.shape(1)
    slopes = c.tensor(c.broadcastable(shape), dtype, c.quantization(dtype, 2))
    return c.op("PRELU", [c.tensor(shape, dtype), slopes], c.result(dtype))


@generator("POW")
def power(c):
    left, right = operand_shapes(c)
    if c.chance(0.3):
        inputs = [c.tensor(left, "int32", low=-6, high=6), c.tensor(right, "int32", low=0, high=9)]
    elif c.chance():
        inputs = [c.tensor(left, "float32"), c.operand(c.choice(2, 3, 1, 0, 4), "float32")]
    else:
        inputs = [c.tensor(left, "float32", low=0.2), c.tensor(right, "float32")]
    return c.op("POW", inputs, c.like(inputs[0]))


@generator("ATAN2")
def atan2(c):
    shape, dtype = c.shape(), c.choice("float32", "float64")
    return c.op("ATAN2", [c.tensor(shape, dtype), c.tensor(shape, dtype)], c.result(dtype))


@generator("BITWISE_XOR", "RIGHT_SHIFT")
def bitwise(c):
    dtype = c.choice("int8", "uint8", "int16", "uint16", "int32", "uint32")
    left, right = operand_shapes(c)
    small = {"low": max(limits(dtype)[0], -2), "high": 40}
    inputs = [c.tensor(left, dtype, None), c.tensor(right, dtype, None, **small)]
    return c.op(c.name, inputs, c.result(dtype, None))


@generator("ADD_N")
def add_n(c):
    shape, dtype = c.shape(), c.choice("float32", "int32")
    return c.op("ADD_N", [c.tensor(shape, dtype) for _ in range(c.integer(2, 5))], c.result(dtype))


@generator("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def compare(c):
    unordered = ["bool"] if c.name in ("EQUAL", "NOT_EQUAL") else []
    dtype = c.choice("float32", "int32", "int64", *QUANTIZED, *unordered)
    shared = c.quantization(dtype)

    def few(rng, sizes):
        return rng.integers(0 if dtype in ("uint8", "bool") else -2, 2, sizes).astype(dtype)

    inputs = [
        c.tensor(shape, dtype, shared, values=few) if c.chance(0.7) else c.tensor(shape, dtype)
        for shape in operand_shapes(c)
    ]
    return c.op(c.name, inputs, c.result("bool"))


@generator("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT")
def logical(c):
    shapes = [c.shape()] if c.name == "LOGICAL_NOT" else operand_shapes(c)
    return c.op(c.name, [c.tensor(shape, "bool") for shape in shapes], c.result("bool"))


@generator("SELECT", "SELECT_V2", copies=True)
def select(c):
    dtype = c.choice("float32", "int32", "int64", "bool", "uint32", *QUANTIZED)
    shape, scale = c.shape(1), c.quantization(dtype)
    if c.name == "SELECT":
        shapes = [c.choice(shape, shape[:1], []), shape, shape]
    else:
        shapes = c.shuffled([shape, c.broadcastable(shape), c.broadcastable(shape)])
    inputs = [c.input(shapes[0], "bool"), *(c.tensor(one, dtype, scale) for one in shapes[1:])]
    return c.op(c.name, inputs, c.result(dtype, scale, shape))


# The types of each function, besides float32.
UNARY = {
    "ABS": ("int8", "int16", "int32"),
    "CEIL": (),
    "COS": ("float16",),
    "ELU": ("int8",),
    "EXP": ("int8", "int16"),
    "FLOOR": (),
    "GELU": QUANTIZED,
    "HARD_SWISH": EIGHT_BIT,
    "LEAKY_RELU": QUANTIZED,
    "NEG": ("int32", "int64"),
    "RELU": QUANTIZED,
    "RELU6": QUANTIZED,
    "RELU_0_TO_1": EIGHT_BIT,
    "RELU_N1_TO_1": EIGHT_BIT,
    "ROUND": (),
    "SIGN": ("float64", "int32"),
    "SIN": ("float16",),
    "SQUARE": (),
}


@generator(*UNARY)
def unary(c):
    dtype = c.choice("float32", *UNARY[c.name])

    def halves(rng, sizes):
        return (rng.integers(-9, 9, sizes) / 2).astype(dtype)

    ties = dtype == "float32" and c.chance(0.3)
    x = c.tensor(c.shape(empty=True), dtype, values=halves if ties else None)
    settings = {
        "GELU": options("Gelu", approximate=c.chance()),
        "LEAKY_RELU": options("LeakyRelu", alpha=c.real(-0.5, 1.5)),
    }
    return c.op(c.name, [x], c.result(dtype), settings.get(c.name))


@generator("LOG", "SQRT", "RSQRT")
def of_positive_numbers(c):
    dtype = c.choice("float32", "int8", "int16")
    scale = c.quantization(dtype)
    x = c.tensor(c.shape(empty=True), dtype, scale, low=scale.zero_point if scale else 0.01)
    return c.op(c.name, [x], c.result(dtype))


def unit_quantization(dtype, signed=False):
    """What LiteRT requires of a result in [0, 1], or in [-1, 1] if `signed`."""
    if dtype not in QUANTIZED:
        return None
    if dtype == "int16":
        return Quantization(2**-15)
    low = limits(dtype)[0]
    return Quantization(2**-7, low + 128) if signed else Quantization(2**-8, low)


@generator("LOGISTIC", "TANH")
def sigmoid(c):
    dtype = c.choice("float32", *QUANTIZED)
    scale = c.quantization(dtype, 16)
    if dtype == "int16" and c.chance():
        scale = Quantization(2.0 ** c.integer(-13, -10))
    bounds = {"low": -20, "high": 20} if dtype == "float32" else {}
    x = c.tensor(c.shape(empty=True), dtype, scale, **bounds)
    return c.op(c.name, [x], c.result(dtype, unit_quantization(dtype, c.name == "TANH")))


@generator("CAST", copies=True, weight=3)
def cast(c):
    types = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
    types += ["float16", "bfloat16", "float32", "float64", "complex64"]
    source, target = c.choice(*types), c.choice(*types)
    bounds = {"low": -300, "high": 300} if "float" in source else {}
    if c.chance(0.1):
        x, target = c.constant(c.shape(1), "int4", None), "float32"
    else:
        x = c.tensor(c.shape(empty=True), source, None, **bounds)
    return c.op("CAST", [x], c.result(target, None))


def per_channel(c, dtype, shape, axis, span=8):
    low, high = limits(dtype)
    return Quantization(c.rng.uniform(0.5, 2, shape[axis]) * span / (high - low), 0, axis)


@generator("QUANTIZE", weight=2)
def quantize(c):
    source = c.choice("float32", "float32", *QUANTIZED)
    target = c.choice("int8", "int16", "int32" if source == "int16" else "uint8")
    shape = [c.integer(1, 9) for _ in range(c.integer(1, 4))] if c.chance(0.3) else c.shape()
    x = c.tensor(shape, source)
    scale = Quantization(c.real(1e-6, 1e-4)) if target == "int32" else c.quantization(target)
    if source == "float32" and shape and not c.dynamic and c.chance(0.3):
        scale = per_channel(c, target, shape, c.integer(0, len(shape) - 1))
    elif {source, target} == set(EIGHT_BIT) and c.chance():
        shift = 128 if target == "uint8" else -128
        scale = Quantization(x.quantization.scale, x.quantization.zero_point + shift)
    return c.op("QUANTIZE", [x], c.result(target, scale, shape))


@generator("DEQUANTIZE")
def dequantize(c):
    dtype = c.choice("float16", "int4", *QUANTIZED)
    shape = [c.integer(1, 9) for _ in range(c.integer(1, 4))]
    scale = Quantization(0.3, c.integer(-2, 2)) if dtype == "int4" else c.quantization(dtype)
    if dtype in ("int4", *EIGHT_BIT) and c.chance():
        scale = per_channel(c, dtype, shape, c.integer(0, len(shape) - 1))
    x = (c.constant if dtype == "int4" else c.tensor)(shape, dtype, scale)
    return c.op("DEQUANTIZE", [x], c.result("float32"))


@generator("FAKE_QUANT")
def fake_quant(c):
    settings = options("FakeQuant", min=c.real(-2, 0), max=c.real(0.1, 2), numBits=c.integer(2, 16))
    return c.op(c.name, [c.tensor(c.shape(), "float32")], c.result("float32"), settings)


@generator("REAL", "IMAG", "COMPLEX_ABS")
def complex_parts(c):
    source, target = c.choice(("complex64", "float32"), ("complex128", "float64"))
    return c.op(c.name, [c.tensor(c.shape(), source)], c.result(target))


@generator("NumericVerify")
def numeric_verify(c):
    shape = c.shape(1)
    inputs = [c.input(shape, c.choice(*QUANTIZED)), c.input(shape, "float32")]
    settings = {"tolerance": 5.0, "log_if_failed": False}
    return c.op(c.name, inputs, c.result("float32"), custom=settings)


@generator("DENSIFY", copies=True)
def densify(c):
    """Rows of compressed blocks, as the converter writes pruned weights."""
    dtype = c.choice("float32", "float16", "int8")
    rows, columns, block = c.integer(1, 5), c.integer(1, 6), c.choice((1, 1), (1, 4), (2, 3))
    kept = c.rng.random((rows, columns)) < 0.5
    kept[0, 0] = True
    x = c.constant([kept.sum(), *block], dtype, None)
    x.table.shape = [rows * block[0], columns * block[1]]
    segments = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
    x.table.sparsity = sparsity(rows, segments, np.nonzero(kept)[1], block)
    return c.op("DENSIFY", [x], c.result(dtype, None))
