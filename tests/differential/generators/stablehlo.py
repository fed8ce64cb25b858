"""The StableHLO operators, and REDUCE_WINDOW."""

from ai_edge_litert import schema_py_generated as schema

from tests.differential.case import generator, smallest
from tests.differential.generators.shapes import COMMON, INDICES
from tests.tflite_builder import options

COMBINERS = ("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


def body(c, name, dtype):
    """The index of a subgraph that applies an operator to two scalars, or returns the second."""
    graph = c.model.subgraph()
    old, new = graph.input([], dtype), graph.input([], dtype)
    graph.output(graph.op(name, [old, new], graph.tensor(dtype)) if name else new)
    return graph.index


@generator(*COMBINERS, "STABLEHLO_AND")
def elementwise(c):
    floats = () if c.name == "STABLEHLO_AND" else ("float16", "float32", "float32", "float64")
    x = c.tensor(c.shape(), c.choice("bool", *INTEGERS, *floats), None)
    return c.op(c.name, [x, c.tensor(x.shape, x.dtype, None)], c.like(x))


@generator("STABLEHLO_SHIFT_LEFT")
def shift_left(c):
    x = c.tensor(c.shape(), c.choice("int8", "int16", "int32"), None)
    return c.op(c.name, [x, c.tensor(x.shape, x.dtype, None, low=0, high=31)], c.like(x))


def margins(c, shape):
    """Low and high paddings, some negative, that leave an element or more."""
    return [[c.integer(-((smallest(size) - 1) // 2), 3) for size in shape] for _ in range(2)]


@generator("STABLEHLO_PAD", copies=True)
def pad(c):
    x = c.tensor(c.shape(1, 4), c.choice(*COMMON, "bool"), None)
    low, high = margins(c, x.shape)
    interior = [c.choice(0, 0, 1, 2) for _ in x.shape]
    fields = options(
        "StablehloPad", edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=interior
    )
    return c.op(c.name, [x, c.operand(c.values([], x.dtype), x.dtype)], c.like(x), fields)


@generator("REDUCE_WINDOW", "STABLEHLO_REDUCE_WINDOW")
def reduce_window(c):
    shape = [c.dim(3, c.choice(5, 20)) for _ in range(c.integer(1, 3))]
    function, name = c.choice(
        *zip(("ADD", "MUL", "MAXIMUM", "MINIMUM"), COMBINERS, strict=True),
        ("ALL", "LOGICAL_AND"),
        ("ANY", "LOGICAL_OR"),
    )
    dtype = "bool" if name.startswith("LOGICAL") else c.choice(*COMMON, "float64")
    x, initial = c.tensor(shape, dtype, None), c.operand(c.values([], dtype), dtype)
    sizes, strides, dilations, bases = ([c.integer(1, n) for _ in shape] for n in (3, 3, 2, 2))
    if c.name == "REDUCE_WINDOW":
        window = [c.operand(values, "int64", constant=1) for values in (sizes, strides, dilations)]
        function = getattr(schema.ReduceWindowFunction, function)
        fields = options("ReduceWindow", reduceFunction=function)
        return c.op(c.name, [x, initial, *window], c.like(x), fields)
    fields = options(
        "StablehloReduceWindow",
        windowDimensions=sizes,
        windowStrides=strides,
        windowDilations=dilations,
        baseDilations=bases,
        padding=[side for pair in zip(*margins(c, shape), strict=True) for side in pair],
        bodySubgraphIndex=body(c, name, dtype),
    )
    return c.op(c.name, [x, initial], c.like(x), fields)


class Windows:
    """The dimension numbers of a gather or a scatter on `x`."""

    def __init__(self, c, x, interleaved):
        rank = len(x.shape)
        self.sizes = [c.choice(1, c.integer(1, smallest(size))) for size in x.shape]
        self.dropped = [axis for axis in range(rank) if self.sizes[axis] == 1 and c.chance(0.7)]
        self.indexed = c.shuffled(range(rank))[: c.integer(1, rank)]
        batch = [c.dim(1, 4) for _ in range(c.integer(1, 2))]
        self.vector_axis = c.integer(0, len(batch))
        # StableHLO lets a last axis of size 1 be left out, but LiteRT then reads past the shape.
        shape = [*batch[: self.vector_axis], len(self.indexed), *batch[self.vector_axis :]]
        self.indices = c.tensor(shape, c.choice(*INDICES), low=-1, high=4)

        window = [size for axis, size in enumerate(self.sizes) if axis not in self.dropped]
        axes = range(len(batch) + len(window))
        self.window_axes = sorted((c.shuffled(axes) if interleaved else axes)[len(batch) :])
        self.shape = [(window if axis in self.window_axes else batch).pop(0) for axis in axes]


@generator("STABLEHLO_GATHER", copies=True)
def gather(c):
    x = c.tensor(c.shape(1, 4), c.choice(*COMMON), None)
    windows = Windows(c, x, interleaved=True)
    fields = options(
        "StablehloGather",
        offsetDims=windows.window_axes,
        collapsedSliceDims=windows.dropped,
        startIndexMap=windows.indexed,
        indexVectorDim=windows.vector_axis,
        sliceSizes=windows.sizes,
    )
    return c.op(c.name, [x, windows.indices], c.like(x, windows.shape), fields)


@generator("STABLEHLO_SCATTER")
def scatter(c):
    x = c.tensor(c.shape(1, 4), c.choice(*COMMON, "uint32", "float64"), None)
    name = c.choice(*COMBINERS, None)
    # Which of two overlapping windows wins is not specified.
    windows = Windows(c, x, interleaved=name is not None)
    fields = options(
        "StablehloScatter",
        updateWindowDims=windows.window_axes,
        insertedWindowDims=windows.dropped,
        scatterDimsToOperandDims=windows.indexed,
        indexVectorDim=windows.vector_axis,
        updateComputationSubgraphIndex=body(c, name, x.dtype),
    )
    updates = c.tensor(windows.shape, x.dtype, None)
    return c.op(c.name, [x, windows.indices, updates], c.like(x), fields)
