"""Heddle as a delegate of LiteRT, and as the host of a delegate."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from heddle import tflite

from tests import models
from tests.differential.case import GENERATORS, Case
from tests.differential.harness import difference
from tests.tflite_builder import STRING, Model, Quantization, options

HOSTS = pytest.mark.parametrize("host", [litert, tflite], ids=["litert", "heddle"])


def delegated(host, model, **settings):
    interpreter = host.Interpreter(
        model_content=model.serialize(),
        experimental_delegates=[host.load_delegate(tflite.delegate_library(), settings)],
        experimental_op_resolver_type=host.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    return interpreter


def run(interpreter, *arrays):
    inputs = interpreter.get_input_details()
    for details, array in zip(inputs, arrays, strict=True):
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for details, array in zip(inputs, arrays, strict=True):
        if array.size:
            interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [
        np.asarray(interpreter.get_tensor(d["index"])) if all(d["shape"]) else np.zeros(d["shape"])
        for d in interpreter.get_output_details()
    ]


def partitions(interpreter):
    return [op["op_name"] for op in interpreter._get_ops_details()].count("DELEGATE")


def test_every_kind_of_options_reaches_the_compiler():
    model, feeds, seen = Model(), [], set()
    for key in GENERATORS:
        alone = Case(key, 0, Model())
        operators = alone.model.main.table.operators
        kinds = {type(op.builtinOptions or op.builtinOptions2) for op in operators}
        if kinds <= seen or len(alone.model.table.subgraphs) > 1 or "HASHTABLE" in key:
            continue
        if "VARIABLE" not in key and "VAR_" not in key:
            seen |= kinds
            feeds += Case(key, 0, model).feeds(False)[0]
    assert len(seen) > 50
    through = delegated(litert, model)
    results = run(through, *feeds)
    assert partitions(through) == 1
    expected = run(tflite.Interpreter(model_content=model.serialize()), *feeds)
    assert [difference(*pair, 1e-6, 0) for pair in zip(results, expected, strict=True)] == [
        None
    ] * len(results)


@HOSTS
def test_it_follows_resizes(host, empty_cache):
    interpreter = delegated(host, models.dense())
    assert list(empty_cache.rglob("*.heddle"))
    for rows in (1, 5, 2):
        x = np.linspace(-1, 1, rows * 4, dtype="float32").reshape(rows, 4)
        np.testing.assert_allclose(run(interpreter, x)[0], np.tanh(x @ models.WEIGHTS.T), atol=1e-6)


def test_litert_keeps_what_heddle_lacks():
    model = Model()
    graph = model.main
    x = graph.op("EXP", [graph.input([3])], graph.tensor("float32", [3]))
    # Heddle refuses this product: it has too many factors.
    codes = Quantization(1.0)
    ones = graph.input([300], "int8", codes)
    inputs = [ones, graph.constant(np.int32([0]))]
    product = graph.op("REDUCE_PROD", inputs, graph.tensor("int8", [], codes), options("Reducer"))
    real = graph.op("DEQUANTIZE", [product], graph.tensor("float32"))
    graph.output(graph.op("ADD", [x, real], graph.tensor("float32", [3]), options("Add")))
    arrays = np.float32([0, 1, 2]), np.ones(300, "int8")
    with pytest.raises(RuntimeError, match="REDUCE_PROD"):
        run(tflite.Interpreter(model_content=model.serialize()), *arrays)
    interpreter = delegated(litert, model)
    want = run(litert.Interpreter(model_content=model.serialize()), *arrays)
    np.testing.assert_allclose(run(interpreter, *arrays), want, rtol=1e-6)
    assert partitions(interpreter) == 2


@HOSTS
def test_the_host_keeps_the_state(host):
    model = Model()
    graph = model.main
    one = graph.constant(np.float32([[1]]))
    inputs = [
        graph.input([1, 1]),
        one,
        one,
        graph.constant(np.float32([0])),
        graph.variable([1, 1]),
    ]
    total = graph.op("RNN", inputs, graph.tensor("float32", [1, 1]), options("RNN"))
    graph.output(graph.op("NEG", [total], graph.tensor("float32", [1, 1])))
    interpreter, x = delegated(host, model), np.float32([[2]])
    assert [run(interpreter, x)[0].item() for _ in range(3)] == [-2, -4, -6]
    interpreter.reset_all_variables()
    assert run(interpreter, x)[0].item() == -2


@HOSTS
def test_results_may_be_strings_sized_by_data(host):
    model = Model()
    graph = model.main
    words = graph.constant(np.array([b"a", b"bc", b"", b"def"], object))
    places = graph.op("WHERE", [graph.input([4], "bool")], graph.tensor("int64", [1, 1]))
    graph.output(graph.op("GATHER_ND", [words, places], graph.tensor(STRING, [1])))
    interpreter = delegated(host, model)
    assert run(interpreter, np.bool_([0, 1, 0, 1]))[0].tolist() == [b"bc", b"def"]
    assert run(interpreter, np.bool_([1, 1, 1, 0]))[0].tolist() == [b"a", b"bc", b""]


def test_a_failure_names_its_cause(empty_cache):
    with pytest.raises(ValueError, match="no option 'speed'"):
        delegated(tflite, models.dense(), speed=11)
    with pytest.raises(RuntimeError, match="/no/compiler"):
        delegated(litert, models.two_signatures(), compiler="/no/compiler")
    with pytest.raises(ValueError, match=r"Failed to load delegate from libedgetpu\.so"):
        tflite.load_delegate("libedgetpu.so")
