"""Operators that run other subgraphs, and resource variables."""

import numpy as np

from tests.differential.case import generator
from tests.tflite_builder import options


def binary(graph, name, left, right, dtype=None):
    return graph.op(name, [left, right], graph.tensor(dtype or left.dtype))


def doubled(graph, x):
    return graph.op("CONCATENATION", [x, x], graph.tensor(x.dtype), options("Concatenation"))


def branch(c, shape):
    """A subgraph from two tensors to two, the first of which may be longer."""
    graph = c.model.subgraph()
    x, y = graph.input(shape), graph.input(shape)
    result = binary(graph, c.choice("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"), x, y)
    if c.chance(0.3):
        result = doubled(graph, result)
    graph.output(result, binary(graph, "MAXIMUM", y, graph.constant(np.float32(c.real(-1, 1)))))
    return graph.index


@generator("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE")
def call(c):
    shape = c.shape(1, 3)
    inputs = [c.input(shape, "float32"), c.tensor(shape, "float32")]
    branches = [branch(c, shape) for _ in range(c.integer(2, 5))]
    if c.name == "IF":
        inputs.insert(0, c.tensor(c.choice([], [1]), "bool"))
        settings = options("If", thenSubgraphIndex=branches[0], elseSubgraphIndex=branches[1])
    elif c.name == "STABLEHLO_CASE":
        inputs.insert(0, c.tensor([], "int32", low=-1, high=len(branches)))
        settings = options("StablehloCase", branchSubgraphIndices=branches)
    else:
        settings = options(
            "StableHLOComposite",
            name="test.pair",
            decompositionSubgraphIndex=branches[0],
            compositeAttributes=[0],
        )
    return c.op(c.name, inputs, [c.result("float32"), c.result("float32")], settings)


@generator("WHILE", weight=2)
def while_loop(c):
    """Counts up to an input, changing one tensor, perhaps in size, and perhaps two others."""
    shape = c.shape(1, 3)

    def arguments(graph):
        return [graph.input([], "int32"), graph.input([], "int32")] + [
            graph.input(shape) for _ in range(3)
        ]

    condition = c.model.subgraph()
    count, limit, *_ = arguments(condition)
    condition.output(binary(condition, "LESS", count, limit, "bool"))

    body = c.model.subgraph()
    count, limit, x, y, z = arguments(body)
    one = body.constant(np.int32(1))
    x = doubled(body, x) if c.chance(0.4) else binary(body, "SQUARED_DIFFERENCE", x, y)
    # Undamped, each turn would magnify the last bit of a sine several times.
    damping = body.constant(np.float32(0.125))
    x = body.op("MUL", [x, damping], body.tensor("float32"), options("Mul"))
    x = body.op("SIN", [x], body.tensor("float32"))
    count = body.op("ADD", [count, one], body.tensor("int32"), options("Add"))
    if c.chance():
        # LiteRT overwrites one of two inputs that a body only swaps, so each is computed anew.
        y, z = (body.op("NEG", [other], body.tensor("float32")) for other in (z, y))
    body.output(count, limit, x, y, z)

    inputs = [c.operand(0), c.input([], "int32", low=0, high=4)]
    inputs += [c.input(shape, "float32"), c.tensor(shape, "float32"), c.tensor(shape, "float32")]
    settings = options("While", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    return c.op("WHILE", inputs, [c.like(tensor, tensor.shape) for tensor in inputs], settings)


@generator("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE", copies=True)
def running_maximum(c):
    shape = [c.integer(1, 9) for _ in range(c.integer(0, 3))]
    dtype = c.choice("float32", "int32", "int8")
    scale = c.quantization(dtype)

    def handle(graph):
        name = options("VarHandle", container="test", sharedName=f"peak{c.seed}")
        return graph.op("VAR_HANDLE", [], graph.tensor("resource"), name)

    first = c.model.subgraph()
    first.op("ASSIGN_VARIABLE", [handle(first), first.constant(c.values(shape, dtype), scale)], [])
    c.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=first.index))

    variable = handle(c.graph)
    before = c.op("READ_VARIABLE", [variable], c.result(dtype, scale, shape))
    peak = c.op("MAXIMUM", [before, c.input(shape, dtype, scale)], c.like(before))
    c.op("ASSIGN_VARIABLE", [variable, peak], [])
    return [before, c.op("READ_VARIABLE", [variable], c.like(before, shape))]
