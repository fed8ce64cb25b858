"""Models whose ranks, variables or lengths change as they run, and the rarer encodings."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from heddle import tflite

from tests.tflite_builder import Model, Quantization, options

RNG = np.random.default_rng(0)


def start(module, model):
    kernels = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return module.Interpreter(
        model_content=model.serialize(), experimental_op_resolver_type=kernels
    )


def step(interpreter, *arrays):
    inputs = interpreter.get_input_details()
    for details, array in zip(inputs, arrays, strict=True):
        interpreter.resize_tensor_input(details["index"], np.shape(array))
    interpreter.allocate_tensors()
    for details, array in zip(inputs, arrays, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]


def agree(model, *steps, atol=0):
    ours, theirs = start(tflite, model), start(litert, model)
    for arrays in steps:
        for got, want in zip(step(ours, *arrays), step(theirs, *arrays), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=atol, strict=True)


def normal(*shape):
    return RNG.standard_normal(shape, "float32")


def op(graph, name, *inputs, dtype="float32", **fields):
    table = {"SHAPE": "Shape", "SUM": "Reducer", "CONCATENATION": "Concatenation"}.get(name)
    return graph.op(name, inputs, graph.tensor(dtype), options(table, **fields) if table else None)


def reshaped_by_a_branch():
    model = Model()
    graph, flat, same = model.main, model.subgraph(), model.subgraph()
    flat.output(op(flat, "RESHAPE", flat.input([2, 3]), flat.constant(np.int32([6]))))
    same.output(op(same, "NEG", same.input([2, 3])))
    inputs = [graph.input([1], "bool"), graph.input([2, 3])]
    fields = options("If", thenSubgraphIndex=flat.index, elseSubgraphIndex=same.index)
    return model, graph.op("IF", inputs, graph.tensor("float32"), fields)


def test_branches_may_give_different_ranks():
    model, x = reshaped_by_a_branch()
    graph = model.main
    first_axis = op(graph, "SUM", x, graph.constant(np.int32([0])))
    shape = op(graph, "SHAPE", x, dtype="int32", outType=schema.TensorType.INT32)
    graph.output(x, first_axis, shape, op(graph, "MUL", x, x))
    agree(model, *[(np.bool_([flag]), normal(2, 3)) for flag in (1, 0, 0, 1)], atol=1e-6)


def test_an_operator_that_cannot_take_one_rank_fails_on_that_path_alone():
    model, x = reshaped_by_a_branch()
    model.main.output(op(model.main, "TRANSPOSE", x, model.main.constant(np.int32([1, 0]))))
    agree(model, (np.bool_([0]), normal(2, 3)))
    with pytest.raises(RuntimeError, match="TRANSPOSE"):
        step(start(tflite, model), np.bool_([1]), normal(2, 3))


def test_a_loop_may_change_a_rank():
    model = Model()
    graph, condition, body = model.main, model.subgraph(), model.subgraph()
    left, _ = condition.input([], "int32"), condition.input([])
    condition.output(op(condition, "GREATER", left, condition.constant(np.int32(0)), dtype="bool"))
    left, total = body.input([], "int32"), body.input([])
    body.output(
        op(body, "SUB", left, body.constant(np.int32(1)), dtype="int32"),
        op(body, "ADD", total, body.constant(normal(2, 3))),
    )
    fields = options("While", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    inputs = [graph.input([], "int32"), graph.input([])]
    graph.output(graph.op("WHILE", inputs, [graph.tensor(x.dtype) for x in inputs], fields)[1])
    agree(model, *[(np.int32(rounds), np.float32(1)) for rounds in (0, 2, 1)], atol=1e-6)


def handle(graph):
    fields = options("VarHandle", container="", sharedName="v")
    return graph.op("VAR_HANDLE", [], graph.tensor("resource"), fields)


def initialized(model, value):
    init = model.subgraph()
    init.op("ASSIGN_VARIABLE", [handle(init), init.constant(value)], [])
    model.main.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=init.index))
    return handle(model.main)


def test_a_variable_may_grow():
    model = Model()
    graph, variable = model.main, initialized(model, normal(1, 2))
    rows = graph.input([1, 2], signature=[-1, 2])
    longer = op(graph, "CONCATENATION", op(graph, "READ_VARIABLE", variable), rows)
    graph.op("ASSIGN_VARIABLE", [variable, longer], [])
    graph.output(longer)
    ours = start(tflite, model)
    first, *added = step(ours, np.zeros([1, 2], "float32"))[0], normal(3, 2), normal(1, 2)
    assert first.shape == (2, 2)
    results = [step(ours, rows)[0] for rows in added]
    np.testing.assert_array_equal(results[-1], np.concatenate([first, *added]))
    ours.reset_state()
    np.testing.assert_array_equal(step(ours, np.zeros([1, 2], "float32"))[0], first)


def test_a_variable_may_change_its_rank():
    model = Model()
    graph, variable = model.main, initialized(model, np.float32(7))
    graph.output(op(graph, "NEG", op(graph, "READ_VARIABLE", variable)))
    graph.op("ASSIGN_VARIABLE", [variable, graph.input([1, 2], signature=[-1, 2])], [])
    ours, before = start(tflite, model), np.float32(7)
    for rows in (normal(1, 2), normal(3, 2), normal(2, 2)):
        np.testing.assert_array_equal(step(ours, rows)[0], -before, strict=True)
        before = rows


def test_an_fft_may_take_its_lengths_from_data():
    model = Model()
    graph = model.main
    inputs = graph.input([2, 5, 12]), graph.input([2], "int32")
    graph.output(op(graph, "RFFT2D", *inputs, dtype="complex64"))
    ours, x = start(tflite, model), normal(2, 5, 12)
    for lengths in ([4, 16], [1, 1], [8, 2], [1, 256], [16, 8]):
        want = np.fft.rfft2(x.astype("float64"), lengths).astype("complex64")
        np.testing.assert_allclose(step(ours, x, np.int32(lengths))[0], want, atol=1e-5)
    with pytest.raises(RuntimeError, match="powers of two"):
        step(ours, x, np.int32([4, 12]))


@pytest.mark.parametrize("strides", [(1, 2), (4, 3)])
def test_unpooling_takes_any_strides(strides):
    x, window = normal(2, 3, 4, 2), (2, 3)
    positions = RNG.integers(6, size=x.shape)
    valid = [(n - 1) * s + w for n, s, w in zip(x.shape[1:3], strides, window, strict=True)]
    offsets = RNG.integers(np.prod(valid) * 2, size=x.shape)
    want = [np.zeros([2, 6, 12, 2], "float32"), np.zeros([2, *valid, 2], "float32")]
    for at in np.ndindex(x.shape):
        want[1][at[0]].flat[offsets[at]] = x[at]
        row, column = (
            i * s + p - max((n - 1) * (s - w), 0) // 2
            for i, s, p, n, w in zip(
                at[1:3], strides, divmod(positions[at], 3), x.shape[1:3], window, strict=True
            )
        )
        if 0 <= row < 6 and 0 <= column < 12:
            want[0][at[0], row, column, at[3]] = x[at]

    model = Model()
    graph = model.main
    image, fields = graph.input(x.shape), np.int32([2, *strides[::-1], *window[::-1], 0]).tobytes()
    for dtype in ("float32", "int32"):
        inputs = [image, graph.input(x.shape, dtype)]
        graph.output(graph.op("MaxUnpooling2D", inputs, graph.tensor("float32"), custom=fields))
    got = step(start(tflite, model), x, np.float32(positions), np.int32(offsets))
    for pair in zip(got, want, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("int4", -8, 8), ("int2", -2, 2), ("uint4", 0, 16)]
)
def test_ports_may_have_under_eight_bits(dtype, low, high):
    model = Model()
    graph = model.main
    x = graph.input([3, 5], dtype, Quantization(0.5), signature=[-1, 5])
    swapped = op(graph, "TRANSPOSE", x, graph.constant(np.int32([1, 0])), dtype=dtype)
    graph.output(swapped, op(graph, "DEQUANTIZE", x))
    ours = start(tflite, model)
    for rows in (3, 2):
        codes = RNG.integers(low, high, [rows, 5], "int8" if low else "uint8")
        got = step(ours, codes)
        np.testing.assert_array_equal(got[0], codes.T)
        np.testing.assert_array_equal(got[1], codes / 2)


@pytest.mark.parametrize(
    ("details", "block"),
    [
        (schema.MultiAxisQuantizationT(blockSize=32, quantizedDimensions=[0, 1]), (1, 32)),
        (schema.MultiAxisQuantizationT(quantizedDimensions=[0]), (1, 64)),
        (schema.MultiAxisQuantizationT(quantizedDimensions=[1]), (4, 1)),
        (schema.BlockwiseQuantizationT(blockShape=[2, 32]), (2, 32)),
    ],
)
def test_scales_may_vary_along_several_axes(details, block):
    codes = RNG.integers(-8, 8, [4, 64], "int8")
    scales = RNG.uniform(0.5, 2, np.array(codes.shape) // block).astype("float32")
    zeros = RNG.integers(-2, 3, scales.shape, "int32")
    model = Model()
    graph = model.main
    weights = graph.constant(codes, dtype="int4")
    details.scales, details.zeroPoints = graph.constant(scales).index, graph.constant(zeros).index
    kind = getattr(schema.QuantizationDetails, type(details).__name__.removesuffix("T"))
    weights.table.quantization = schema.QuantizationParametersT(detailsType=kind, details=details)
    looked_up = op(graph, "EMBEDDING_LOOKUP", graph.input([2], "int32"), weights)
    fields = options("FullyConnected", quantSpec=[1, 2, 3])
    inputs = [graph.input([64, 64]), weights, None]
    product = graph.op("FULLY_CONNECTED", inputs, graph.tensor("float32"), fields)
    graph.output(op(graph, "DEQUANTIZE", weights), looked_up, product)
    want = (codes - np.kron(zeros, np.ones(block))) * np.kron(scales, np.ones(block))
    got = step(start(tflite, model), np.int32([3, 0]), np.eye(64, dtype="float32"))
    for pair in zip(got, [want, want[[3, 0]], want.T], strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("clip", [0, 0.5])
def test_an_lstm_may_have_twelve_intermediates(clip):
    depth, cells, width = 5, 8, 3
    model = Model()
    graph = model.main

    def gates(shape, dtype, scale, low, high):
        values = RNG.integers(low, high, [3, *shape], dtype)
        return [None, *(graph.constant(each, Quantization(scale)) for each in values)]

    hidden = Quantization(0.004, 3)
    inputs = [graph.input([2, depth], "int8", Quantization(0.01, -5))]
    inputs += gates([cells, depth], "int8", 0.01, -127, 128)
    inputs += [*gates([cells, width], "int8", 0.02, -127, 128), None, None, None]
    inputs += gates([cells], "int32", 1e-6, -300_000, 300_000)
    inputs += gates([width, cells], "int8", 0.005, -127, 128)[1:2]
    inputs += gates([width], "int32", 1e-6, -50_000, 50_000)[1:2]
    inputs += [graph.variable([2, width], "int8", hidden)]
    inputs += [graph.variable([2, cells], "int16", Quantization(2**-15))]
    inputs += gates([cells], "int16", 1e-3, 300, 1500)
    intermediates = [
        graph.tensor("int16", [], Quantization(scale, zero))
        for _ in range(4)
        for scale, zero in [(0.002, 0), (0.02, 4), (0.01, -6)]
    ]
    fields = options("LSTM", fusedActivationFunction=4, cellClip=clip, projClip=clip / 2)
    result = graph.tensor("int8", [2, width], hidden)
    graph.output(graph.op("LSTM", inputs, result, fields, intermediates=intermediates))
    steps = [[RNG.integers(-128, 128, [2, depth], "int8")] for _ in range(8)]
    agree(model, *steps, atol=1)
