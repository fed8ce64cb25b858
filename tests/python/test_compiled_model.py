"""heddle.tflite.CompiledModel, beside LiteRT's."""

import numpy as np
import pytest
from ai_edge_litert import compiled_model as litert
from heddle import tflite

from tests import models
from tests.tflite_builder import Model, options


def buffer(array):
    return tflite.TensorBuffer.create_from_host_memory(array)


def unsigned():
    """Has no signature."""
    model = models.dense()
    model.table.signatureDefs = []
    return model


@pytest.mark.parametrize("model", [models.dense(), models.two_signatures(), unsigned()])
def test_it_describes_and_runs_a_model_as_litert_does(model):
    def scenario(module):
        compiled = module.CompiledModel.from_buffer(model.serialize())
        seen = [compiled.get_signature_list(), compiled.get_signature_index("none")]
        for index in range(compiled.get_num_signatures()):
            signature = compiled.get_signature_by_index(index)
            inputs = compiled.create_input_buffers(index)
            outputs = compiled.create_output_buffers(index)
            for position, each in enumerate(inputs):
                details = each.get_tensor_details()
                each.write(np.full(details["shape"], 3 + 2 * position, details["dtype"]))
            compiled.run_by_index(index, inputs, outputs)
            details = outputs[0].get_tensor_details()
            seen += [
                signature,
                compiled.get_input_tensor_details(signature["key"]),
                compiled.get_output_tensor_details(signature["key"]),
                compiled.get_input_buffer_requirements(0, index),
                compiled.get_output_buffer_requirements(0, index),
                outputs[0].read(np.prod(details["shape"]), details["dtype"]).round(5).tolist(),
            ]
        return seen

    assert scenario(tflite) == scenario(litert)


def test_it_follows_the_buffers_shapes_and_memory():
    compiled = tflite.CompiledModel.from_buffer(models.dense().serialize())
    (managed,) = compiled.create_output_buffers(0)
    rng = np.random.default_rng(0)
    for rows in rng.integers(1, 6, 12):
        # Views at odd offsets are not aligned.
        start = rng.integers(2)
        x = rng.standard_normal(rows * 4 + 1, "float32")[start:][: rows * 4].reshape(rows, 4)
        y = np.zeros(rows * 3 + 1, "float32")[start:][: rows * 3]
        compiled.run_by_name("serve", {"features": buffer(x)}, {"scores": buffer(y)})
        compiled.run_by_index(0, [buffer(x)], [managed])
        np.testing.assert_allclose(y, np.tanh(x @ models.WEIGHTS.T).ravel(), atol=1e-6)
        np.testing.assert_array_equal(managed.read(y.size, "float32"), y)


def test_outputs_may_be_inputs_repeated_or_sized_by_data():
    model = Model()
    graph = model.main
    x = graph.input([4])
    twice = graph.op("ADD", [x, x], graph.tensor("float32"), options("Add"))
    places = graph.op("WHERE", [x], graph.tensor("int64"))
    graph.output(twice, x, places)
    graph.signature("all", {"x": x}, {"a": twice, "b": twice, "same": x, "places": places})
    compiled = tflite.CompiledModel.from_buffer(model.serialize())
    for values in ([0, 1, 0, 2], [3, 4, 5, 0], [0, 0, 0, 0]):
        state, b, same = np.float32(values), np.zeros(4, "float32"), np.zeros(4, "float32")
        found = compiled.create_output_buffer_by_name("all", "places")
        outputs = {"a": buffer(state), "b": buffer(b), "same": buffer(same), "places": found}
        compiled.run_by_name("all", {"x": buffer(state)}, outputs)
        assert same.tolist() == values
        assert state.tolist() == b.tolist() == [2 * value for value in values]
        count = found.get_tensor_details()["shape"][0]
        assert found.read(count, "int64").tolist() == np.flatnonzero(values).tolist()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros([1, 5], "float32"), np.zeros(3, "float32"), "cannot be resized"),
        (np.zeros([1, 4], "int32"), np.zeros(3, "float32"), "is float32"),
        (np.zeros([2, 4], "float32"), np.zeros(3, "float32"), "12 bytes, but 24"),
    ],
)
def test_a_wrong_buffer_is_refused(x, y, message):
    compiled = tflite.CompiledModel.from_buffer(models.dense().serialize())
    with pytest.raises(RuntimeError, match=message):
        compiled.run_by_index(0, [buffer(x)], [buffer(y)])


def test_a_buffer_takes_bytes_but_no_other_type():
    array = np.zeros(2, np.float32)
    buffer = tflite.TensorBuffer.create_from_host_memory(array)
    buffer.write(np.float32([1, -2]).view(np.uint8))
    assert array.tolist() == [1, -2]
    assert buffer.read(8, np.int8).tobytes() == array.tobytes()
    with pytest.raises(RuntimeError, match="holds 2 float32, not 2 int32"):
        buffer.write(np.int32([1, 2]))
