"""Operators that report a shape, change it, or make a tensor from one."""

import math

import numpy as np

from tests.differential.case import generator
from tests.tflite_builder import options, tensor_type

COMMON = ("float32", "float32", "int8", "uint8", "int16", "int32", "int64")
PLAIN = (*COMMON, "bool", "float16", "bfloat16", "uint32")
INDICES = ("int32", "int64")


def shape_of(c, tensor, dtype="int32"):
    return c.op("SHAPE", [tensor], c.result(dtype), options("Shape", outType=tensor_type(dtype)))


def shape_operand(c, shape, dtype="int32"):
    """A tensor that holds `shape`: a constant, an input, or another input's SHAPE."""
    if c.chance(0.3):
        return shape_of(c, c.input(shape, "float32"), dtype)
    return c.operand(shape, dtype)


@generator("SHAPE", "RANK", "ZEROS_LIKE", copies=True)
def about_a_tensor(c):
    x = c.tensor(c.shape(empty=True), c.choice("float32", "int32", "int64"))
    if c.name == "SHAPE":
        return shape_of(c, x, c.choice(*INDICES))
    return c.op(c.name, [x], c.result("int32") if c.name == "RANK" else c.like(x))


@generator("RESHAPE", copies=True)
def reshape(c):
    x = c.tensor(c.shape(empty=True), c.choice(*PLAIN, "complex64", "string"))
    shape = [1] * c.integer(1, 4)
    for size in x.shape:
        shape[c.axis(len(shape))] *= size
    if c.chance(0.7):
        shape[c.axis(len(shape))] = -1
    if c.chance(0.3) and shape != [0]:
        return c.op(c.name, [x], c.like(x), options("Reshape", newShape=shape))
    return c.op(c.name, [x, c.operand(shape)], c.like(x))


@generator("RESHAPE/chain", copies=True)
def reshape_by_shape(c):
    """What converters write for a dimension that is only known at run time."""
    x = c.input(c.shape(2, 4), c.choice("float32", "int8"))
    sizes = shape_of(c, x)

    def size(axis):
        bounds = [c.operand([value], constant=1) for value in (axis, axis + 1, 1)]
        pick = options("StridedSlice", shrinkAxisMask=1)
        return c.op("STRIDED_SLICE", [sizes, *bounds], c.result("int32"), pick)

    entries = [size(axis) for axis in c.shuffled(range(len(x.shape)))]
    if c.chance():
        entries[-2:] = [c.op("MUL", entries[-2:], c.result("int32"), options("Mul"))]
    if c.chance():
        entries[0] = c.operand(-1, constant=1)
    shape = c.op("PACK", entries, c.result("int32"), options("Pack", valuesCount=len(entries)))
    return c.op(c.name, [x, shape], c.like(x))


@generator("SQUEEZE", copies=True)
def squeeze(c):
    shape = [c.choice(1, c.dim(2, 5)) for _ in range(c.integer(0, 5))]
    x = c.tensor(shape, c.choice(*PLAIN, "complex64", "string"))
    axes = [i - c.choice(0, len(shape)) for i, n in enumerate(shape) if n == 1 and c.chance()]
    return c.op(c.name, [x], c.like(x), options("Squeeze", squeezeDims=axes))


@generator("EXPAND_DIMS", copies=True)
def expand_dims(c):
    x = c.tensor(c.shape(empty=True), c.choice(*PLAIN, "complex64"))
    return c.op(c.name, [x, c.operand(c.axis(len(x.shape) + 1), c.choice(*INDICES))], c.like(x))


@generator("TRANSPOSE", copies=True)
def transpose(c):
    x = c.tensor(c.shape(1, 6, empty=True), c.choice(*PLAIN, "complex64"))
    rank = len(x.shape)
    order = [axis - c.choice(0, 0, rank) for axis in c.shuffled(range(rank))]
    return c.op(c.name, [x, c.operand(order, constant=0.8)], c.like(x))


@generator("FILL", copies=True)
def fill(c):
    value = c.tensor([], c.choice(*PLAIN, "string"))
    return c.op(c.name, [shape_operand(c, c.shape(1, 4), c.choice(*INDICES)), value], c.like(value))


@generator("BROADCAST_TO", copies=True)
def broadcast_to(c):
    shape = c.shape(1, 6)
    x = c.tensor(c.broadcastable(shape), c.choice(*PLAIN, "complex64"))
    return c.op(c.name, [x, shape_operand(c, shape, c.choice(*INDICES))], c.like(x), version=2)


@generator("BROADCAST_ARGS", copies=True)
def broadcast_args(c):
    shape, dtype = c.shape(1, 5), c.choice(*INDICES)
    shapes = [shape_operand(c, c.broadcastable(shape) or [1], dtype) for _ in range(2)]
    return c.op(c.name, shapes, c.result(dtype))


@generator("TILE", copies=True)
def tile(c):
    x = c.tensor(c.shape(1, 4, empty=True), c.choice(*COMMON, "bool", "string"))
    multiples = [c.integer(1, 3) if c.chance(0.95) else 0 for _ in x.shape]
    return c.op(c.name, [x, c.operand(multiples, c.choice(*INDICES))], c.like(x))


@generator("RANGE")
def range_(c):
    dtype = c.choice("float32", *INDICES)
    draw = c.real if dtype == "float32" else c.integer
    start, step = draw(-20, 20), draw(1, 4) * c.choice(1, -1)
    limit = start + draw(0, 60) * np.sign(step)
    constant = c.choice(1, 0.5)
    operands = [c.operand(value, dtype, constant=constant) for value in (start, limit, step)]
    return c.op(c.name, operands, c.result(dtype))


@generator("BITCAST", copies=True)
def bitcast(c):
    integers = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
    source, target = (c.choice(*integers, "float32", "float64", "complex64") for _ in range(2))
    parts = np.dtype(target).itemsize // np.dtype(source).itemsize
    shape = c.shape(0, 3) + ([parts] if parts > 1 else [])

    def bits(rng, sizes):
        # Bytes below 0x7f make no NaN in any float type, and the sign bits still vary.
        count = math.prod(sizes) * np.dtype(source).itemsize
        noise = rng.integers(0, 0x7F, count, "uint8") | rng.integers(0, 2, count, "uint8") << 7
        return noise.view(source).reshape(sizes)

    return c.op(c.name, [c.tensor(shape, source, None, values=bits)], c.result(target, None))


@generator("BROADCAST_TO/bfloat16", copies=True)
def broadcast_bfloat16(c):
    """With sizes marked -1, elements pass through a branch, where LLVM widens and narrows them."""
    shape = [c.dim(1, 4) for _ in range(4)]
    x = c.input(shape, "bfloat16")
    return c.op(c.name, [x, c.operand([2, *shape], constant=0)], c.like(x), version=2)
