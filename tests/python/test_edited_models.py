"""Models and calls that are irregular, and that LiteRT runs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from heddle import tflite

from tests import models
from tests.python.test_interpreter import X, agree, make, run
from tests.tflite_builder import Model, options


def add_cell(graph):
    """A recurrent cell, whose state is state + x + 1. Gives the tensors x, state and output."""
    x, state = graph.input([1, 1], signature=[-1, 1]), graph.variable([1, 1])
    weight, bias = graph.constant(np.float32([[1]])), graph.constant(np.float32([1]))
    y = graph.op("RNN", [x, weight, weight, bias, state], graph.tensor("float32"), options("RNN"))
    graph.output(y)
    return x, state, y


def test_state_and_outputs_may_be_resized():
    model = Model()
    tensors = add_cell(model.main)

    def scenario(interpreter):
        results = []
        for batch in (1, 3, 1):
            for tensor in tensors:
                interpreter.resize_tensor_input(tensor.index, [batch, 1])
            x = np.arange(batch, dtype="f4")[:, None]
            results += [run(interpreter, x), run(interpreter, x), interpreter.get_tensor(1)]
        return results

    agree(model, scenario)


def test_a_resized_output_takes_its_shape_from_the_inputs():
    def scenario(interpreter):
        interpreter.allocate_tensors()
        for name, shape in (("h", [7]), ("y", [900, 3])):
            (details,) = (d for d in interpreter.get_tensor_details() if d["name"] == name)
            interpreter.resize_tensor_input(details["index"], shape)
        return run(interpreter, X)

    agree(models.dense(), scenario)
    with pytest.raises(RuntimeError, match="constant"):
        make(tflite, models.dense()).resize_tensor_input(3, [2])


def test_allocating_a_signature_keeps_the_state_of_another():
    model = Model()
    for key, graph in (("a", model.main), ("b", model.subgraph())):
        x, _, y = add_cell(graph)
        graph.signature(key, {"x": x}, {"y": y})

    def scenario(interpreter):
        return [interpreter.get_signature_runner(key)(x=np.float32([[2]])) for key in "abab"]

    agree(model, scenario)


def test_two_signatures_run_at_once_while_one_recompiles():
    interpreter = make(tflite, models.two_signatures())
    subtract, negate = (interpreter.get_signature_runner(key) for key in ("subtract", "negate"))

    def keep_subtracting():
        for size in [2] * 200 + [3, 2] * 20:
            a = np.arange(size, dtype="f4")
            assert subtract(a=a, b=-a)["difference"].tolist() == (2 * a).tolist()

    with ThreadPoolExecutor(1) as pool:
        other, number = pool.submit(keep_subtracting), 0
        while not other.done():
            number += 1
            assert negate(v=np.int32([number]))["negative"] == -number
        other.result()


@pytest.mark.parametrize("broken", [0, 1])
def test_an_operator_that_is_missing_disables_only_its_own_signature(broken):
    model = models.two_signatures()
    model.table.subgraphs[broken].operators[0].opcodeIndex = model.operator_code("FlexSave", 1)
    unused = model.subgraph()
    unused.op("Mystery", [], unused.tensor("float32"))
    runner = make(tflite, model).get_signature_runner
    calls = [
        lambda: runner("subtract")(a=np.float32([3, 4]), b=np.float32([8, 1]))["difference"],
        lambda: runner("negate")(v=np.int32([5]))["negative"],
    ]
    with pytest.raises(RuntimeError, match="FlexSave"):
        calls[broken]()
    assert calls[1 - broken]()[0] == -5


def test_results_take_the_types_that_their_operators_give():
    model = Model()
    graph = model.main
    x = graph.input([4], "int32")

    def stale(name, *inputs, settings=None):
        return graph.op(name, inputs, graph.tensor("float32"), settings)

    twice = stale("ADD", x, x, settings=options("Add"))
    picked = stale("SELECT", stale("LESS", x, twice), stale("NEG", twice), x)
    longs = options("Shape", outType=schema.TensorType.INT64)
    graph.output(
        stale("MAXIMUM", picked, stale("ZEROS_LIKE", x)), stale("SHAPE", x, settings=longs)
    )

    def scenario(interpreter):
        first = run(interpreter, np.int32([-2, 0, 1, 7]))
        return first, interpreter.get_tensor(interpreter.get_output_details()[1]["index"])

    agree(model, scenario)


def test_stale_metadata_and_an_omitted_intermediate_are_passed_over():
    model = models.dense()
    model.table.metadata = [schema.MetadataT("min_runtime_version", 99)]
    model.main.table.operators[0].intermediates = [-1]
    agree(model, lambda interpreter: run(interpreter, X))


@pytest.mark.parametrize("preserve", [False, True])
@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
def test_a_signature_may_give_any_tensor(preserve):
    model = models.dense()
    model.table.signatureDefs[0].outputs.append(schema.TensorMapT("hidden", 1))

    def scenario(interpreter):
        results = interpreter.get_signature_runner()(features=np.vstack([X, -X]))
        return results, interpreter.get_output_details()

    agree(model, scenario, experimental_preserve_all_tensors=preserve)


def test_a_signature_that_lost_its_tensor_leaves_the_graph_usable():
    model = models.dense()
    model.table.signatureDefs[0].outputs[0].tensorIndex = model.main.tensor("float32").index
    agree(model, lambda interpreter: run(interpreter, X))
    assert make(tflite, model).get_signature_list() == {}
