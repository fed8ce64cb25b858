"""Operators that read or write at positions that data chooses, and that search or sort."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.differential.case import derived, generator, smallest
from tests.differential.generators.shapes import COMMON, INDICES
from tests.tflite_builder import Quantization, options, tensor_type


def coordinates(c, outer, shape, dtype):
    """A tensor of shape `outer` of positions in `shape`."""
    ends = [smallest(size) for size in shape]
    return c.tensor(
        [*outer, len(ends)], dtype, None, values=lambda rng, sizes: rng.integers(0, ends, sizes)
    )


@generator("GATHER", copies=True)
def gather(c):
    dtype = c.choice(*COMMON, "bool", "float16", "string")
    x = c.tensor(c.shape(1, 1 if dtype == "string" else 4), dtype)
    axis = c.axis(len(x.shape))
    batch = c.choice(0, c.integer(0, axis % len(x.shape)))
    shape = [*x.shape[:batch], *c.shape(0, 2, empty=True)]
    make = c.choice(c.tensor, c.tensor, c.constant) if all(shape) and not batch else c.input
    indices = make(
        shape, c.choice(*INDICES, "int16"), None, low=0, high=smallest(x.shape[axis]) - 1
    )
    return c.op(c.name, [x, indices], c.like(x), options("Gather", axis=axis, batchDims=batch))


@generator("GATHER_ND", copies=True)
def gather_nd(c):
    x = c.tensor(c.shape(1, 4), c.choice(*COMMON, "bool", "string"))
    indexed = x.shape[: c.integer(1, len(x.shape))]
    indices = coordinates(c, c.shape(0, 2), indexed, c.choice(*INDICES, "int16"))
    return c.op(c.name, [x, indices], c.like(x))


@generator("EMBEDDING_LOOKUP", copies=True)
def embedding_lookup(c):
    rows = c.integer(1, 9)
    ids = c.tensor([c.dim(1, 9)], "int32", low=0, high=rows - 1)
    if c.chance(0.3):
        table = c.tensor([rows, *c.shape(1, 2)], c.choice("float32", "int8", "int32"))
        return c.op(c.name, [ids, table], c.like(table))
    dtype, block, blocks = (
        c.choice("int8", "uint8", "int4", "int2"),
        4 * c.integer(1, 8),
        c.integer(1, 3),
    )
    scales = Quantization(c.values([c.choice(1, rows)], "float32", 0.01, 1))
    table = c.constant([rows, blocks * block], dtype, scales)
    if dtype in ("int4", "int2") and c.chance():
        details = c.constant([rows, blocks], "float16", low=0.01, high=1)
        table.table.quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(details.index, -1, block),
        )
    return c.op(c.name, [ids, table], c.result(c.choice("float32", "float32", "float16")))


@generator("SCATTER_ND")
def scatter_nd(c):
    shape, outer = [int(size) for size in c.shape(1, 4)], c.shape(1, 2)
    depth = c.integer(1, len(shape))
    dtype = c.choice("float32", "int8", "uint8", "bool", *INDICES)
    updates = c.tensor([*outer, *shape[depth:]], dtype, None)
    indices = coordinates(c, outer, shape[:depth], "int32")
    return c.op(c.name, [indices, updates, c.operand(shape)], c.like(updates))


@generator("SPARSE_TO_DENSE", copies=True)
def sparse_to_dense(c):
    shape, count, index = [int(size) for size in c.shape(1, 4)], c.dim(1, 9), c.choice(*INDICES)
    indices = coordinates(c, [count], shape, index)
    if len(shape) == 1 and c.chance():
        indices = c.tensor([count], index, low=0, high=shape[0] - 1)
    values = c.tensor(c.choice([], [count]), c.choice("float32", "int8", "uint8", *INDICES), None)
    operands = [indices, c.operand(shape, index), values, c.tensor([], values.dtype, None)]
    return c.op(c.name, operands, c.like(values), options("SparseToDense"))


@generator("ONE_HOT", copies=True)
def one_hot(c):
    depth, dtype = c.integer(0, 20), c.choice("float32", "int8", "uint8", "bool", *INDICES)
    indices = c.tensor(c.shape(0, 3), c.choice(*INDICES), low=-1, high=depth)
    values = [c.operand(c.values([], dtype), dtype) for _ in range(2)]
    fields = options("OneHot", axis=c.integer(-1, len(indices.shape)))
    return c.op(c.name, [indices, c.operand(depth), *values], c.result(dtype, None), fields)


@generator("DYNAMIC_UPDATE_SLICE", copies=True)
def dynamic_update_slice(c):
    x = c.tensor(c.shape(1, 4), c.choice("float32", "float16", "int8", "int16", "bool", *INDICES))
    shape = [c.choice(size, c.integer(1, smallest(size))) for size in x.shape]
    starts = c.tensor([len(shape)], c.choice(*INDICES), low=-1, high=6)
    return c.op(c.name, [x, c.tensor(shape, x.dtype, x.quantization), starts], c.like(x))


@generator("MATRIX_DIAG", copies=True)
def matrix_diag(c):
    x = c.tensor(c.shape(1, 3), c.choice(*COMMON))
    return c.op(c.name, [x], c.like(x))


@generator("MATRIX_SET_DIAG", copies=True)
def matrix_set_diag(c):
    x = c.tensor(c.shape(2, 4), c.choice(*COMMON))
    shape = [*x.shape[:-2], derived(min, *x.shape[-2:])]
    return c.op(c.name, [x, c.tensor(shape, x.dtype, x.quantization)], c.like(x))


@generator("SEGMENT_SUM")
def segment_sum(c):
    def ascending(rng, sizes):
        return np.cumsum([0, *rng.integers(0, 2, sizes[0] - 1)])

    x = c.tensor(c.shape(1, 3), c.choice("float32", "int32"))
    return c.op(c.name, [x, c.tensor(x.shape[:1], "int32", values=ascending)], c.like(x))


@generator(*(f"UNSORTED_SEGMENT_{kind}" for kind in ("SUM", "PROD", "MAX", "MIN")))
def unsorted_segment(c):
    x, count = c.tensor(c.shape(1, 4), c.choice("float32", "int32")), c.integer(1, 6)
    if c.name.endswith(("MAX", "MIN")):
        c.tolerance = 0  # An empty segment holds the largest float.
    ids = c.tensor(x.shape[: c.integer(1, len(x.shape))], "int32", low=-1, high=count - 1)
    return c.op(c.name, [x, ids, c.operand(c.choice(count, [count]))], c.like(x))


def with_ties(c, shape, dtype):
    """A tensor that often repeats a few values."""
    if c.chance() or dtype == "bool":
        return c.tensor(shape, dtype)
    few = c.values([4], dtype)
    return c.tensor(shape, dtype, values=lambda rng, sizes: rng.choice(few, sizes))


@generator("ARG_MAX", "ARG_MIN", copies=True)
def arg_best(c):
    x = with_ties(
        c, c.shape(1, 4), c.choice("float32", "float32", "int8", "uint8", "int32", "bool")
    )
    axis, dtype = c.axis(len(x.shape)), c.choice(*INDICES)
    fields = options(c.name.title().replace("_", ""), outputType=tensor_type(dtype))
    operand = c.operand(c.choice(axis, [axis]), c.choice(*INDICES), constant=0.8)
    return c.op(c.name, [x, operand], c.result(dtype), fields)


@generator("TOPK_V2", copies=True)
def top_k(c):
    x = with_ties(c, c.shape(1, 3), c.choice(*COMMON))
    k = c.operand(c.integer(0, smallest(x.shape[-1])), c.choice("int32", "int16"))
    return c.op(c.name, [x, k], [c.like(x), c.result(c.choice("int32", "int16"), None)])


@generator("CUMSUM")
def cumsum(c):
    x = c.tensor(c.shape(1, 4), c.choice("float32", *INDICES))
    fields = options("Cumsum", exclusive=c.chance(), reverse=c.chance())
    return c.op(c.name, [x, c.operand(c.axis(len(x.shape)), constant=0.8)], c.like(x), fields)


@generator("WHERE", copies=True)
def where(c):
    dtype, density = c.choice("bool", "float32", "int8", "uint8", "uint32", *INDICES), c.real(0, 1)
    shape = c.shape(1, 4, empty=True)
    x = c.tensor(shape, dtype, None, values=lambda rng, sizes: rng.random(sizes) < density)
    return c.op(c.name, [x], c.result("int64"))


@generator("BUCKETIZE", copies=True)
def bucketize(c):
    x = c.tensor(c.shape(), c.choice("float32", "float64", *INDICES), low=-5, high=5)
    boundaries = sorted(math.floor(c.real(-8, 8)) / 2 for _ in range(c.integer(1, 9)))
    return c.op(c.name, [x], c.result("int32"), options("Bucketize", boundaries=boundaries))
