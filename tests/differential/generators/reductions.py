"""Pools, reductions, normalizations and transforms."""

from tests.differential.case import QUANTIZED, generator, limits
from tests.differential.generators.elementwise import EIGHT_BIT, unit_quantization
from tests.differential.generators.linear import channel_count, image, window, window_options
from tests.tflite_builder import Quantization, options


@generator("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", weight=2)
def pool(c):
    dtype = "float32" if c.name == "L2_POOL_2D" else c.choice("float32", *QUANTIZED)
    taps, strides, dilations, padding = window(c, 2, dilate=False)
    sizes = taps if c.chance(0.1) else image(c, taps, dilations, padding)
    x = c.tensor([c.dim(1, 2), *sizes, channel_count(c)], dtype)
    settings = window_options(
        c, "Pool2D", strides, None, padding, filterHeight=taps[0], filterWidth=taps[1]
    )
    c.steps_off = 0 if dtype in EIGHT_BIT else c.steps_off
    return c.op(c.name, [x], c.like(x), settings)


@generator("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", weight=2)
@generator("REDUCE_ANY", "REDUCE_ALL")
def reduce(c):
    dtype = c.choice("float32", "float32", "int32", "int64", *QUANTIZED)
    # None of LiteRT's kernels gives an empty quantized sum its zero point.
    empty = not c.dynamic and (c.name != "SUM" or dtype not in QUANTIZED)
    shape, bounds = c.shape(0, 5, empty=empty), {}
    if c.name in ("REDUCE_ANY", "REDUCE_ALL"):
        dtype = "bool"
    elif c.name == "REDUCE_PROD":
        dtype = "int8" if dtype == "uint8" else dtype
        shape = [c.integer(1, 2) for _ in range(c.integer(1, 3))]
        bounds = {} if dtype in QUANTIZED else {"low": -3, "high": 3}
    # LiteRT folds a constant with its optimized kernel, which may not rescale a quantized product.
    make = c.input if c.name == "REDUCE_PROD" and dtype in QUANTIZED else c.tensor
    x = make(shape, dtype, **bounds)
    axes = [c.axis(len(shape)) for _ in range(c.integer(0, len(shape)))]
    scale = x.quantization
    if c.name in ("MEAN", "SUM", "REDUCE_PROD") and c.chance(0.7):
        scale = c.quantization(dtype, 4 if c.name == "MEAN" else 40)
    repeats = len({axis % len(shape) for axis in axes}) < len(axes)
    constant = 1 if repeats or not axes or (c.name == "REDUCE_PROD" and scale) else 0.8
    inputs = [x, c.operand(axes[0] if len(axes) == 1 and c.chance() else axes, constant=constant)]
    if c.name == "SUM" and dtype in ("int8", "int16"):
        c.kernels = (
            "optimized",
        )  # The reference kernel is wrong here: see docs/guide/operators.md.
        c.steps_off = 1
    return c.op(c.name, inputs, c.result(dtype, scale), options("Reducer", keepDims=c.chance()))


@generator("SOFTMAX", weight=2)
def softmax(c):
    dtype = c.choice("float32", "float32", *QUANTIZED)
    result = c.result(dtype, unit_quantization(dtype))
    if dtype in EIGHT_BIT and c.chance(0.2):
        result = c.result("int16", Quantization(2**-16, -32768))
    x = c.tensor(c.shape(1), dtype, c.quantization(dtype, c.choice(4, 16, 60)))
    return c.op(c.name, [x], result, options("Softmax", beta=c.choice(1, c.real(0.3, 2))))


@generator("LOG_SOFTMAX")
def log_softmax(c):
    dtype = c.choice("float32", *EIGHT_BIT)
    scale = Quantization(1 / 16, limits(dtype)[1]) if dtype in EIGHT_BIT else None
    x = c.tensor(c.shape(1), dtype, c.quantization(dtype, c.choice(4, 16, 60)))
    return c.op(c.name, [x], c.result(dtype, scale))


@generator("L2_NORMALIZATION")
def l2_normalization(c):
    dtype = c.choice("float32", *EIGHT_BIT)
    result = c.result(dtype, unit_quantization(dtype, signed=True))
    return c.op(c.name, [c.tensor(c.shape(1), dtype)], result, options("L2Norm"))


@generator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(c):
    c.kernels = ("optimized",)  # The reference kernel leaves out the window's last element.
    settings = options(
        "LocalResponseNormalization",
        radius=c.integer(0, 6),
        bias=c.real(0.5, 2),
        alpha=c.real(0.01, 1),
        beta=c.choice(0.5, 0.75, 1),
    )
    return c.op(c.name, [c.tensor(c.shape(4, 4), "float32")], c.result("float32"), settings)


@generator("RFFT2D")
def rfft2d(c):
    lengths = [2 ** c.choice(0, 0, 1, 3), 2 ** c.integer(1, 7)]
    shape = [*c.shape(0, 1), *(c.choice(size, c.dim(1, 2 * size)) for size in lengths)]
    inputs = [c.tensor(shape, "float32"), c.operand(lengths, constant=1)]
    return c.op(c.name, inputs, c.result("complex64"))


@generator("aeq.hadamard_rotation")
def hadamard_rotation(c):
    size = 2 ** c.integer(0, 11)
    shape = [*(c.integer(1, 3) for _ in range(c.integer(1, 2))), size * c.integer(1, 2)]
    settings = {"hadamard_size": size, "random_binary_vector": [1] * size}
    result = c.result("float32", shape=shape)
    return c.op(c.name, [c.input(shape, "float32")], result, custom=settings)
