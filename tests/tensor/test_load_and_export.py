"""Imported models are trained, and functions are exported."""

import json
import os
import pickle
import re
import subprocess
import sys

import heddle as hd
import numpy as np
import pytest
from heddle import tflite
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

from tests.conftest import ROOT
from tests.tflite_builder import Model, Quantization, options

rng = np.random.default_rng(0)
FIRST, BIAS, SECOND, X = (
    rng.normal(size=shape).astype(np.float32) for shape in [(16, 8), (16,), (4, 16), (6, 8)]
)


def write_network(path, first=FIRST):
    source = Model()
    graph = source.main
    x = graph.input([1, 8], "float32", name="x", signature=[-1, 8])
    scale = Quantization(0.02) if first.dtype == np.int8 else None
    operands = [x, graph.constant(first, scale, name="first"), graph.constant(BIAS, name="bias")]
    hidden = graph.op(
        "FULLY_CONNECTED", operands, graph.tensor("float32"), options("FullyConnected")
    )
    hidden = graph.op("TANH", [hidden], graph.tensor("float32"))
    operands = [hidden, graph.constant(SECOND, name="second"), None]
    graph.output(
        graph.op("FULLY_CONNECTED", operands, graph.tensor("float32"), options("FullyConnected"))
    )
    path.write_bytes(source.serialize())
    return path


def plain(weights, x):
    return hd.tanh(x @ weights["first"].T + weights["bias"]) @ weights["second"].T


def write_onnx_network(path):
    nodes = [
        helper.make_node("Gemm", ["x", "first", "bias"], ["sums"], transB=1),
        helper.make_node("Tanh", ["sums"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "second"], ["y"], transB=1),
    ]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])
        for name, size in [("x", 8), ("y", 4)]
    )
    weights = map(numpy_helper.from_array, [FIRST, BIAS, SECOND], ["first", "bias", "second"])
    graph = helper.make_graph(nodes, "network", [x], [y], list(weights))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("write", [write_network, write_onnx_network])
def test_a_models_weights_are_variables_with_gradients(write, tmp_path):
    path = write(tmp_path / "network")
    mesh = hd.Mesh("x=2,y=2")
    model = hd.load(
        path, trainable=True, layout=lambda port: hd.Layout(mesh, ["y", None][: len(port.shape)])
    )
    assert list(model.weights) == ["first", "bias", "second"]
    x = hd.distribute(X, hd.Layout(mesh, "x,-"))
    gradient = hd.grad(lambda f, x: hd.sum(hd.sin(f(x))), (0, 1))
    want = hd.function(hd.grad(lambda w, x: hd.sum(hd.sin(plain(w, x))), (0, 1)))(model.weights, x)
    for got in gradient(model, x), hd.function(gradient)(model, x):
        for a, b in zip(hd.tree.leaves(got), hd.tree.leaves(want), strict=True):
            assert a.layout == b.layout
            assert_allclose(a.numpy(), b.numpy(), 1e-4, 1e-4)

    predict = hd.function(lambda x: model(x))
    predict(x)
    model.weights["second"].assign(SECOND * 2)
    model.weights["bias"] = hd.zeros(16, device=mesh)
    assert_allclose(predict(x).numpy(), np.tanh(X @ FIRST.T) @ SECOND.T * 2, 1e-4, 1e-4)


def test_weights_are_found_wherever_an_onnx_file_keeps_them(tmp_path):
    def port(name, shape=None):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    def branch(op):
        return helper.make_graph([helper.make_node(op, ["x", "gain"], ["z"])], op, [], [port("z")])

    nodes = [
        helper.make_node("Greater", ["one", "zero"], ["if"]),
        helper.make_node("If", ["if"], ["a"], then_branch=branch("Mul"), else_branch=branch("Add")),
        helper.make_node("Constant", [], ["row"], value=numpy_helper.from_array(FIRST[:1])),
        helper.make_node("Gemm", ["a", "row", "bias"], ["b"], transB=1),
        helper.make_node("Resize", ["b", "", "scales"], ["y"]),
    ]
    stored = {"one": 1, "zero": 0, "gain": FIRST[1], "bias": [3], "scales": [1, 2]}
    tensors = [numpy_helper.from_array(np.float32(x), name) for name, x in stored.items()]
    graph = helper.make_graph(nodes, "network", [port("x", [6, 8])], [port("y")], tensors)
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString())

    model = hd.load(tmp_path / "m.onnx", trainable=True)
    assert list(model.weights) == ["gain", "row", "bias"]
    model.weights["row"].assign(FIRST[2:3])
    copied = pickle.loads(pickle.dumps(model))
    got = hd.grad(lambda model: hd.sum(model(hd.asarray(X))) / 2)(copied).weights
    for name, want in {
        "gain": X.sum(0) * FIRST[2],
        "row": X.sum(0) * FIRST[1:2],
        "bias": 6,
    }.items():
        assert_allclose(got[name].numpy(), want, 1e-5, 1e-5)


def test_only_what_follows_quantized_operators_is_trained(tmp_path):
    path = write_network(tmp_path / "network.tflite", np.round(FIRST * 30).astype(np.int8))
    model, x = hd.load(path, trainable=["second"]), hd.asarray(X)
    gradient = hd.grad(lambda model, x: hd.sum(model(x)))(model, x).weights["second"]
    hidden = np.tanh(X @ np.round(FIRST * 30).T * 0.02 + BIAS)
    assert_allclose(gradient.numpy()[0], hidden.sum(0), atol=0.1)
    with pytest.raises(NotImplementedError, match="quantized operators have no gradient"):
        hd.grad(lambda x: hd.sum(model(x)))(x)
    with pytest.raises(KeyError, match="'first' is none"):
        hd.load(path, trainable=["first"])
    model.weights["second"] = x
    with pytest.raises(ValueError, match=r"'second' must be float32\[4, 16\]"):
        model(x)


def test_an_exported_function_runs_with_no_compiler(tmp_path, heddle_cli, monkeypatch):
    mesh, path = hd.Mesh("x=2"), tmp_path / "f.heddle"
    w = hd.Variable(FIRST, hd.Layout(mesh, "x,-"))

    def f(pixels):
        scores = w @ (pixels / 255)
        return {"scores": scores, "best": hd.argmax(scores).astype(hd.uint8)}

    pixels = rng.integers(0, 256, (3, 8), np.uint8)
    hd.export(path, f, pixels[0], batched=True)
    w.assign(0)
    want = pixels / 255 @ FIRST.T

    scores, best = hd.load(path)(pixels=hd.asarray(pixels))
    assert_allclose(scores.numpy(), want, 1e-5, 1e-5)
    assert_array_equal(best.numpy(), want.argmax(1).astype(np.uint8), strict=True)

    monkeypatch.setenv("HEDDLE_COMPILER", os.devnull)
    np.save(tmp_path / "pixels.npy", pixels)
    command = [heddle_cli, "run", path, "--input", "pixels=pixels.npy", "--output-dir", "."]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert_array_equal(np.load(tmp_path / "scores.npy"), scores.numpy())
    monkeypatch.setenv("HEDDLE_ALLOW_MODULES", "1")
    run = tflite.Interpreter(str(path)).get_signature_runner()
    assert_array_equal(run(pixels=pixels)["scores"], scores.numpy())


def test_an_export_keeps_the_layouts_of_the_mesh_that_it_is_for(tmp_path):
    mesh, path = hd.Mesh("x=2"), tmp_path / "f.heddle"
    rows, total = hd.Layout(mesh, "x,-"), hd.Variable(0.0)
    x = hd.distribute(X, rows)
    hd.export(path, lambda x: x * 2, x, mesh="x=2")
    y = hd.load(path)(x)
    assert y.layout == rows
    assert_array_equal(y.numpy(), X * 2)
    with pytest.raises(NotImplementedError, match="assigns to a variable"):
        hd.export(path, lambda x: total.assign_add(x).read(), 1.0)
    with pytest.raises(ValueError, match="HEDDLE_ALLOW_MODULES"):
        hd.load(path.rename(tmp_path / "f.tflite"))


def test_remat_and_scan_keep_little_for_a_gradient(tmp_path, heddle_cli):
    def scratch(f, *shapes):
        gradient = hd.grad(lambda *xs: hd.sum(f(*xs)), tuple(range(len(shapes))))
        hd.export(tmp_path / "f.heddle", gradient, *map(hd.ones, shapes))
        command = [heddle_cli, "inspect", tmp_path / "f.heddle", "--json"]
        report = subprocess.run(command, check=True, capture_output=True).stdout
        return json.loads(report)["arena_bytes"]

    def network(wrap):
        def run(x, w):
            for _ in range(6):
                x = wrap(lambda x: hd.sin(x @ w) @ w.T)(x)
            return x

        return run

    shapes = (256, 8), (8, 256)
    assert scratch(network(hd.remat), *shapes) < scratch(network(lambda f: f), *shapes) / 2
    steps = scratch(lambda h, xs: hd.scan(lambda h, x: (hd.sin(h * x), h), h, xs)[1], 64, (500, 64))
    assert steps < 8 * 500 * 64 * 4


def test_the_example_fine_tunes_and_deploys(tmp_path):
    command = [sys.executable, ROOT / "examples/finetune/finetune.py", tmp_path / "m.heddle", "x=2"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    before, after = map(float, re.findall(r"([\d.]+)%", printed))
    assert before < 60 and after > 95
