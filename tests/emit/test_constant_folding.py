"""Constants that the compiler computes, in tiles and on several threads, against NumPy."""

import os
import subprocess

import numpy as np
import pytest

from tests.tflite_builder import Model, options


def outputs_of(heddle_cli, model, folder, *flags):
    (folder / "model.tflite").write_bytes(model.serialize())
    command = [heddle_cli, "run", folder / "model.tflite", "--output-dir", folder, *flags]
    subprocess.run(command, check=True)
    return lambda name: np.load(folder / f"{name}.npy")


def random_folds(seed):
    """A model with no inputs, whose tensors take several ragged tiles, and its outputs by name."""
    random, model, wanted = np.random.default_rng(seed), Model(), {}
    graph = model.main

    def add(operator, operands, result, *settings):
        name = f"out{len(wanted)}"
        wanted[name] = result
        tensors = [graph.constant(np.ascontiguousarray(operand)) for operand in operands]
        output = graph.tensor(result.dtype.name, result.shape, name=name)
        graph.output(graph.op(operator, tensors, output, *settings))

    for dtype in ("int8", "int16", "float32", "int64"):
        sizes = [random.integers(low, 2 * low) for low in (2, 5, 30, 300)]
        x = random.integers(-9, 9, random.permutation(sizes)).astype(dtype)
        order = random.permutation(4).astype("int32")
        add("TRANSPOSE", [x, order], x.transpose(order))
        axis = int(random.integers(4))
        add("REVERSE_V2", [x, np.int32([axis])], np.flip(x, axis))
        if dtype in ("int8", "int16"):
            continue
        margins = random.integers(0, 3, (4, 2), "int32")
        add("PAD", [x, margins], np.pad(x, margins))
        column = x.take([0], axis)
        add("MUL", [x, column], x * column, options("Mul"))
        add("SUM", [x, np.int32([axis])], x.sum(axis), options("Reducer"))
        add("REDUCE_MAX", [x, order[:2]], x.max(tuple(order[:2])), options("Reducer"))
        picks = random.integers(x.shape[axis], size=x.shape[axis], dtype="int32")
        add("GATHER", [x, picks], x.take(picks, axis), options("Gather", axis=axis))
    a, b = (random.integers(-9, 9, size).astype("float32") for size in ((2, 7, 33), (2, 33, 2500)))
    add("BATCH_MATMUL", [a, b], a @ b, options("BatchMatMul"))
    return model, wanted


@pytest.mark.parametrize("seed", range(4))
def test_folded_values(heddle_cli, seed, tmp_path):
    model, wanted = random_folds(seed)
    output = outputs_of(heddle_cli, model, tmp_path)
    for name, array in wanted.items():
        np.testing.assert_array_equal(output(name), array, name, strict=True)


def test_the_number_of_cores_changes_no_byte(build_dir, tmp_path):
    (tmp_path / "model.tflite").write_bytes(random_folds(0)[0].serialize())
    command = [build_dir / "bin/heddle-compile", tmp_path / "model.tflite"]
    alone = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    assert subprocess.check_output(command) == subprocess.check_output(alone + command)


def test_weights_that_follow_from_the_layer_before(heddle_cli, tmp_path):
    random, model = np.random.default_rng(0), Model()
    graph = model.main
    values, step = random.integers(-3, 4, (2, 8, 8)).astype("float32")
    x = random.integers(-3, 4, (2, 8)).astype("float32")
    features, weights, increment = graph.input(x.shape), *map(graph.constant, (values, step))
    swap, products, wanted = graph.constant(np.int32([1, 0])), [], []
    for _ in range(100):
        weights = graph.op("TRANSPOSE", [weights, swap], graph.tensor("float32", [8, 8]))
        weights = graph.op(
            "ADD", [weights, increment], graph.tensor("float32", [8, 8]), options("Add")
        )
        values = values.T + step
        y = graph.tensor("float32", x.shape)
        products.append(
            graph.op("FULLY_CONNECTED", [features, weights, None], y, options("FullyConnected"))
        )
        wanted.append(x @ values.T)
    whole = graph.tensor("float32", [200, 8], name="whole")
    graph.output(graph.op("CONCATENATION", products, whole, options("Concatenation", axis=0)))
    np.save(tmp_path / "x.npy", x)
    output = outputs_of(heddle_cli, model, tmp_path, "--input", tmp_path / "x.npy")
    np.testing.assert_array_equal(output("whole"), np.concatenate(wanted))

    # The chain was cut, so no weights are computed from its start.
    text = subprocess.check_output(
        [heddle_cli, "compile", tmp_path / "model.tflite", "--emit=graph"], text=True
    )
    assert text.count("graph.constant") > 10
