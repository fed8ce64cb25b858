"""What LiteRT's built-in kernels cannot judge: MediaPipe's operators, and where LiteRT is wrong."""

import subprocess

import numpy as np
import pytest

from tests.differential.engines import run_heddle, run_litert
from tests.tflite_builder import Model, Quantization, options

SAME, VALID = 1, 2  # As MediaPipe numbers them.
RNG = np.random.default_rng(0)


@pytest.fixture
def run(tflite_library, tmp_path):
    def once(model, *inputs):
        settings = {"cache-dir": str(tmp_path)}
        return run_heddle(model.serialize(), [list(inputs)], tflite_library, settings)[0]

    return once


def normal(*shape):
    return RNG.standard_normal(shape).astype("float32")


@pytest.mark.parametrize(("padding", "size"), [(SAME, [10, 12]), (VALID, [11, 13])])
def test_transposed_convolution_with_bias(run, padding, size):
    image, weights, bias = normal(1, 5, 4, 3), normal(6, 3, 4, 3), normal(6)
    ours, theirs = Model(), Model()
    graph = ours.main
    inputs = [graph.input(image.shape), graph.constant(weights), graph.constant(bias)]
    fields = np.int32([padding, 3, 2]).tobytes()
    result = graph.op("Convolution2DTransposeBias", inputs, graph.tensor("float32"), custom=fields)
    graph.output(result)

    graph = theirs.main
    inputs = [graph.constant(np.int32([1, *size, 6])), graph.constant(weights)]
    inputs += [graph.input(image.shape), graph.constant(bias)]
    fields = options("TransposeConv", padding=padding - 1, strideW=3, strideH=2)
    graph.output(graph.op("TRANSPOSE_CONV", inputs, graph.tensor("float32"), fields))
    want = run_litert(theirs.serialize(), [[image]], "reference")[0][0]
    np.testing.assert_allclose(run(ours, image)[0], want, atol=1e-5)


def test_unpooling_puts_each_maximum_back(run):
    image = normal(2, 4, 9, 5)
    model = Model()
    graph = model.main
    fields = np.int32([SAME, 3, 2, 3, 2, 0, 0, 0, 0, 0]).tobytes()
    results = [graph.tensor("float32") for _ in range(3)]
    graph.op("MaxPoolingWithArgmax2D", [graph.input(image.shape)], results[:2], custom=fields)
    graph.op("MaxUnpooling2D", results[:2], results[2], custom=fields)
    graph.output(*results)

    peaks, positions, restored = run(model, image)
    windows = image.reshape(2, 2, 2, 3, 3, 5).transpose(0, 1, 3, 5, 2, 4).reshape(2, 2, 3, 5, 6)
    np.testing.assert_array_equal(peaks, windows.max(-1))
    np.testing.assert_array_equal(positions.astype(int), windows.argmax(-1))
    is_peak = image == peaks.repeat(2, axis=1).repeat(3, axis=2)
    np.testing.assert_array_equal(restored, np.where(is_peak, image, 0))


def counting_loop(shapes, rounds, step):
    """Applies step(body, counter, counter + 1, *tensors) to a model's inputs `rounds` times."""
    model = Model()
    graph, condition, body = model.main, model.subgraph(), model.subgraph()
    counter, *_ = condition.input([], "int32"), *map(condition.input, shapes)
    limit = condition.constant(np.int32(rounds))
    condition.output(condition.op("LESS", [counter, limit], condition.tensor("bool")))
    counter, *tensors = body.input([], "int32"), *map(body.input, shapes)
    following = body.op("ADD", [counter, body.constant(np.int32(1))], body.tensor("int32"))
    body.output(following, *step(body, counter, following, *tensors))
    inputs = [graph.constant(np.int32(0)), *map(graph.input, shapes)]
    fields = options("While", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    graph.output(*graph.op("WHILE", inputs, [graph.tensor(x.dtype) for x in inputs], fields)[1:])
    return model


def test_a_loop_swaps_its_inputs(run):
    first, second = normal(7), normal(7)
    model = counting_loop([[7], [7]], 3, lambda body, counter, following, x, y: [y, x])
    np.testing.assert_array_equal(run(model, first, second), [second, first])


def test_a_loop_that_replaces_list_elements_keeps_a_fixed_shape(run, compile_graph):
    def replace(body, counter, following, items):
        def constant(*values):
            return body.constant(np.int32(values))

        def listed(scalar):
            return body.op("RESHAPE", [scalar, constant(1)], body.tensor("int32"))

        def part(start, size):
            return body.op("SLICE", [items, start, size], body.tensor("float32"))

        negated = body.op("NEG", [part(listed(counter), constant(1))], body.tensor("float32"))
        parts = [part(constant(0), listed(counter)), negated, part(listed(following), constant(-1))]
        return [body.op("CONCATENATION", parts, body.tensor("float32"))]

    items, model = normal(6), counting_loop([[6]], 4, replace)
    np.testing.assert_array_equal(run(model, items)[0], items * [-1, -1, -1, -1, 1, 1])
    assert "-> tensor<6xf32> attributes" in compile_graph(model.serialize()).stdout


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_product_with_several_batch_dimensions(run, asymmetric):
    # Each row spans whole steps of a scale of its own, so quantizing it loses nothing.
    steps = RNG.integers(-127, 128, (2, 3, 4, 9))
    steps[..., :2] = [-128 if asymmetric else -127, 127]
    left = (steps * 2.0 ** RNG.integers(-6, 0, (2, 3, 4, 1))).astype("float32")
    right = RNG.integers(-127, 128, (2, 3, 9, 5), "int8")
    model = Model()
    graph = model.main
    inputs = [graph.input(left.shape), graph.constant(right, Quantization(0.5))]
    fields = options("BatchMatMul", asymmetricQuantizeInputs=asymmetric)
    graph.output(graph.op("BATCH_MATMUL", inputs, graph.tensor("float32"), fields))
    np.testing.assert_allclose(run(model, left)[0], left @ (right * 0.5), rtol=1e-6)


def test_batch_major_rnn_reads_its_backward_input(run):
    forward, backward = normal(2, 3, 5), normal(2, 3, 5)
    weights, recurrent, bias = normal(4, 5), normal(4, 4), normal(4)
    model = Model()
    graph = model.main
    inputs = [graph.input(forward.shape)]
    for _ in range(2):
        inputs += [graph.constant(array) for array in (weights, recurrent, bias)]
        inputs.append(graph.variable([2, 4]))
    inputs += [graph.input(backward.shape), None, None]
    results = [graph.tensor("float32") for _ in range(2)]
    fields = options("BidirectionalSequenceRNN")
    graph.output(*graph.op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, results, fields))

    want, state = np.empty((2, 3, 4)), np.zeros((2, 4))
    for step in reversed(range(3)):
        state = want[:, step] = backward[:, step] @ weights.T + state @ recurrent.T + bias
    np.testing.assert_allclose(run(model, forward, backward)[1], want, atol=1e-4)


def slice_chain(graph, x, begin, end, count):
    bounds = [graph.constant(np.int32([number])) for number in (begin, end, 1)]
    for _ in range(count):
        x = graph.op("STRIDED_SLICE", [x, *bounds], graph.tensor(x.dtype), options("StridedSlice"))
    return x


@pytest.mark.parametrize(("begin", "end", "stays_symbolic"), [(1, -1, True), (-90, -1, False)])
def test_a_long_chain_of_slices_of_a_resizable_input(
    compile_graph, run, begin, end, stays_symbolic
):
    model = Model()
    graph = model.main
    graph.output(slice_chain(graph, graph.input([100], signature=[-1]), begin, end, 30))
    assert (".dynamic" in compile_graph(model.serialize()).stdout) == stays_symbolic
    for length in (100, 77) if stays_symbolic else (100,):
        want = values = normal(length)
        for _ in range(30):
            want = want[begin:end]
        np.testing.assert_array_equal(run(model, values)[0], want)


def test_a_long_chain_of_slices_of_a_size_from_data(run):
    model = Model()
    graph = model.main
    results = [graph.tensor("int32"), graph.tensor("int32")]
    distinct, _ = graph.op("UNIQUE", [graph.input([200], "int32")], results)
    graph.output(slice_chain(graph, distinct, -90, -1, 30))
    got = run(model, np.arange(200, dtype=np.int32) // 2)[0]
    np.testing.assert_array_equal(got, np.arange(10, 70))


def test_float64_rows_are_normalized_in_float64(run):
    rows = RNG.standard_normal((3, 9)) + 1e9
    model = Model()
    graph = model.main
    x = graph.input(rows.shape, "float64")
    graph.output(
        graph.op("SOFTMAX", [x], graph.tensor("float64"), options("Softmax", beta=1.0)),
        graph.op("LOG_SOFTMAX", [x], graph.tensor("float64")),
        graph.op("L2_NORMALIZATION", [x], graph.tensor("float64")),
    )
    exps = np.exp(rows - rows.max(-1, keepdims=True))
    shares = exps / exps.sum(-1, keepdims=True)
    want = [shares, np.log(shares), rows / np.linalg.norm(rows, axis=-1, keepdims=True)]
    np.testing.assert_allclose(run(model, rows), want, rtol=1e-12)


def test_sizes_that_pass_through_a_segment_product_stay_static(heddle_cli, tmp_path):
    model = Model()
    graph = model.main
    x = graph.input([2, 3, 4])
    sizes = graph.op("SHAPE", [x], graph.tensor("int32", [3]), options("Shape", outType=2))
    segments = [graph.constant(np.array(values, "int32")) for values in ([0, 1, 1], 2)]
    merged = graph.op("UNSORTED_SEGMENT_PROD", [sizes, *segments], graph.tensor("int32", [2]))
    graph.output(graph.op("RESHAPE", [x, merged], graph.tensor("float32", [2, 12])))
    (tmp_path / "m.tflite").write_bytes(model.serialize())
    command = [heddle_cli, "compile", tmp_path / "m.tflite", "--emit", "graph"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "-> tensor<2x12xf32>" in text
    assert "define_dim" not in text
