"""Small models whose devices must talk, and the checks that threads and ranks share."""

import os
from pathlib import Path

import numpy as np

from tests.tflite_builder import Model, options

FIRST = np.linspace(-1, 1, 42, dtype="float32").reshape(6, 7)
SECOND = np.linspace(1, -1, 30, dtype="float32").reshape(5, 6)

# Both products end in a sum over the devices, and the output is in uneven pieces.
SHARDS = ["x=-,x", "first=-,x", "second=-,x", "y=-,x"]


def dense(graph, x, weights, name, output):
    result = graph.tensor("float32", [x.shape[0], len(weights)], name=output)
    operands = [x, graph.constant(weights, name=name), None]
    return graph.op("FULLY_CONNECTED", operands, result, options("FullyConnected"))


def layers(middle="TANH", batch=2):
    """Two products, with a built-in or a custom operator between them."""
    model = Model()
    graph = model.main
    x = graph.input([batch, 7], name="x", signature=[-1, 7])
    hidden = dense(graph, x, FIRST, "first", "h")
    hidden = graph.op(middle, [hidden], graph.tensor("float32", [batch, 6], signature=[-1, 6]))
    y = dense(graph, hidden, SECOND, "second", "y")
    graph.output(y)
    graph.signature("main", {"x": x}, {"y": y})
    return model


def features(batch=2):
    return np.linspace(0, 1, 7 * batch, dtype="float32").reshape(batch, 7)


def check_layers(y, x, middle=np.tanh):
    np.testing.assert_allclose(y, middle(x @ FIRST.T) @ SECOND.T, atol=1e-4)


def kitchen_sink():
    """Signatures with state, with a shape that depends on data, with strings and with noise."""
    model = Model()

    def total(graph):
        name = options("VarHandle", container="", sharedName="total")
        return graph.op("VAR_HANDLE", [], graph.tensor("resource"), name)

    start = model.subgraph()
    start.op("ASSIGN_VARIABLE", [total(start), start.constant(np.arange(5, dtype="float32"))], [])

    graph = model.main
    graph.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=start.index))
    step = graph.input([5], name="step")
    before = graph.op("READ_VARIABLE", [total(graph)], graph.tensor("float32", [5]))
    after = graph.op("ADD", [before, step], graph.tensor("float32", [5]), options("Add"))
    graph.op("ASSIGN_VARIABLE", [total(graph), after], [])
    graph.output(after)
    graph.signature("add", {"step": step}, {"total": after})

    graph = model.subgraph("pick")
    mask, words = graph.input([5], "bool", name="mask"), graph.input([5], "string", name="words")
    where = graph.op("WHERE", [mask], graph.tensor("int64", [1, 1], signature=[-1, 1]))
    picked = graph.op("GATHER", [words, where], graph.tensor("string"), options("Gather"))
    graph.output(where, picked)
    graph.signature("pick", {"mask": mask, "words": words}, {"where": where, "picked": picked})

    graph = model.subgraph("noise")
    size = graph.constant(np.int32([6]))
    noise = graph.op("RANDOM_UNIFORM", [size], graph.tensor("float32", [6]), options("Random"))
    like = graph.input([6], name="like")
    noisy = graph.op("ADD", [noise, like], graph.tensor("float32", [6]), options("Add"))
    graph.output(noise, noisy)
    graph.signature("noise", {"like": like}, {"noise": noise, "noisy": noisy})
    return model


def plugin(name):
    build = Path(os.environ.get("HEDDLE_BUILD_DIR", Path(__file__).parents[2] / "build"))
    return str(build.resolve() / "lib" / f"lib{name}.so")


def interpreter(model, **settings):
    from heddle.tflite import Interpreter

    return Interpreter(model_content=model.serialize(), heddle_options=settings)


def check_resizing(**settings):
    run = interpreter(layers(), shard=SHARDS, **settings).get_signature_runner()
    for batch in (2, 5, 1, 2):
        check_layers(run(x=features(batch))["y"], features(batch))


def check_kitchen_sink(**settings):
    machine = interpreter(kitchen_sink(), shard=["step=x", "mask=x", "like=x"], **settings)
    add, pick, noise = map(machine.get_signature_runner, ("add", "pick", "noise"))
    step, words = np.float32([1, 2, 3, 4, 5]), np.array([b"a", b"", b"ccc", b"dd", b"a"])
    for count in (1, 2):
        np.testing.assert_array_equal(add(step=step)["total"], np.arange(5) + count * step)
    for mask in map(np.bool_, ([1, 0, 1, 1, 0], [0, 0, 0, 0, 1])):
        picked = pick(mask=mask, words=words)
        np.testing.assert_array_equal(picked["where"], np.argwhere(mask))
        assert list(picked["picked"].flat) == list(words[mask])

    # Each device adds its part of what must be one draw.
    drawn = noise(like=np.zeros(6, "float32"))
    np.testing.assert_array_equal(drawn["noisy"], drawn["noise"])
    assert len(set(drawn["noise"])) > 1

    # A shape that the model does not declare compiles again, and the state moves over.
    pick(mask=np.bool_([1, 0, 1]), words=words[:3])
    np.testing.assert_array_equal(add(step=step)["total"], np.arange(5) + 3 * step)
    machine.reset_state()
    np.testing.assert_array_equal(add(step=step)["total"], np.arange(5) + step)
