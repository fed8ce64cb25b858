"""Weights keep their encoding in the module, and products of them are right."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.cpu.test_kernels import multiplies_bytes
from tests.tflite_builder import Model, Quantization, options

UNITS, DEPTH = 1000, 512
BITS = {"int2": 2, "int4": 4, "int8": 8, "uint8": 8}


class Weights:
    """A random matrix, which each graph gets as a tensor of its own over the same bytes."""

    def __init__(self, dtype, block=None, zero_point=0, extreme=False):
        rng = np.random.default_rng(0)
        self.dtype, self.block, self.zero_point, self.buffers = dtype, block, zero_point, {}
        if dtype not in BITS:
            self.codes = rng.normal(0, 0.1, (UNITS, DEPTH)).astype(dtype)
            self.real = self.codes.astype(float)
            return
        low = 0 if dtype == "uint8" else -(1 << BITS[dtype] - 1)
        self.codes = rng.integers(low, low + (1 << BITS[dtype]), (UNITS, DEPTH))
        if extreme:
            self.codes[::2] = low
        self.scales = rng.uniform(0.01, 0.02, (UNITS, DEPTH // (block or DEPTH))).astype("float16")
        each = self.scales.astype(float).repeat(block or DEPTH, 1)
        self.real = (self.codes - np.reshape(zero_point, (-1, 1))) * each

    def shared(self, graph, name, quantization=None, dtype=None):
        array = getattr(self, name)
        if name not in self.buffers:
            tensor = graph.constant(array, quantization, dtype=dtype)
            self.buffers[name] = tensor.table.buffer
        else:
            tensor = graph.tensor(dtype or array.dtype.name, array.shape, quantization)
            tensor.table.buffer = self.buffers[name]
        return tensor

    def tensor(self, graph):
        if self.dtype not in BITS:
            return self.shared(graph, "codes")
        if not self.block:
            quantization = Quantization(self.scales[:, 0], self.zero_point)
            return self.shared(graph, "codes", quantization, self.dtype)
        tensor = self.shared(graph, "codes", dtype=self.dtype)
        tensor.table.quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(
                self.shared(graph, "scales").index, -1, self.block
            ),
        )
        return tensor

    def decoded(self, graph):
        name = "CAST" if self.dtype == "bfloat16" else "DEQUANTIZE"
        return graph.op(name, [self.tensor(graph)], graph.tensor("float32", (UNITS, DEPTH)))


def dense(graph, x, weights):
    settings = options("FullyConnected")
    return graph.op("FULLY_CONNECTED", [x, weights, None], graph.tensor("float32"), settings)


@pytest.fixture
def run(run_file, heddle, tmp_path):
    def run(model, x):
        source, module = tmp_path / "m.tflite", tmp_path / "m.heddle"
        source.write_bytes(model.serialize())
        heddle("compile", source, "-o", module)
        assert module.stat().st_size < 1.15 * source.stat().st_size + 60_000
        return run_file(source, [x])

    return run


def whole_steps(rows):
    """Rows that dynamic quantization keeps exactly: 256 levels, of which both ends occur."""
    x = np.random.default_rng(rows).integers(-100, 156, (rows, DEPTH))
    x[0] = 155
    x[:, :2] = -100, 155
    return x.astype("f") / 64


@pytest.mark.parametrize("rows", [1, 300])
@pytest.mark.parametrize(
    ("dtype", "block", "zero_point"),
    [
        ("float16", None, 0),
        ("bfloat16", None, 0),
        ("int8", None, 0),
        ("uint8", None, 131),
        ("int4", None, 0),
        ("int4", 32, 0),
        ("int2", None, 0),
    ],
)
def test_floats_times_decoded_weights(run, target, rows, dtype, block, zero_point):
    model, weights = Model(), Weights(dtype, block, zero_point)
    g, x = model.main, np.random.default_rng(1).normal(size=(rows, DEPTH)).astype("f")
    if dtype == "float16" and target == "sse4":
        pytest.skip("SSE4 has no instruction that widens halves")
    g.output(dense(g, g.input(x.shape), weights.decoded(g)))
    want = x @ weights.real.T
    np.testing.assert_allclose(run(model, x)[0], want, atol=3e-6 * np.abs(want).max())


@pytest.mark.parametrize("rows", [1, 23])
@pytest.mark.parametrize(
    ("dtype", "block"),
    [("int8", None), ("int8", 64), ("int4", None), ("int4", 16), ("int4", 128), ("int2", 32)],
)
def test_quantized_rows_multiply_integers_without_saturating(run, target, rows, dtype, block):
    model, weights = Model(), Weights(dtype, block, extreme=True)
    g, x = model.main, whole_steps(rows)
    g.output(dense(g, g.input(x.shape), weights.tensor(g)))
    got, kernels = run(model, x)
    want = x @ weights.real.T
    np.testing.assert_allclose(got, want, atol=3e-6 * np.abs(want).max())
    if "+" in target:
        assert multiplies_bytes(kernels)
    elif target != "neon":
        assert ("pmadd.ub" in kernels or "pmaddubs" in kernels) == (dtype != "int8")


@pytest.mark.parametrize(("dtype", "block"), [("float32", None), ("int8", None), ("int4", 32)])
def test_one_copy_serves_two_signatures_and_a_tied_embedding(run, dtype, block):
    model, weights = Model(), Weights(dtype, block)
    ids = np.int32([999, 0, 517])
    g = model.main
    lookup = [g.input([3], "int32"), weights.tensor(g)]
    g.output(g.op("EMBEDDING_LOOKUP", lookup, g.tensor("float32")))
    for key, rows in ("decode", 1), ("prefill", 128):
        g = model.subgraph(key)
        x = g.input([rows, DEPTH])
        g.output(y := dense(g, x, weights.tensor(g)))
        g.signature(key, {"x": x}, {"y": y})
    np.testing.assert_allclose(run(model, ids)[0], weights.real[ids], rtol=1e-6)


@pytest.mark.parametrize(("dtype", "block"), [("float16", None), ("int8", None), ("int4", 32)])
def test_a_look_up_decodes_only_its_rows(run, dtype, block):
    model, weights = Model(), Weights(dtype, block)
    g, ids = model.main, np.int32([3, 998])
    operands = [weights.decoded(g), g.input([2], "int32")]
    g.output(g.op("GATHER", operands, g.tensor("float32"), options("Gather")))
    got, kernels = run(model, ids)
    np.testing.assert_allclose(got, weights.real[ids], rtol=1e-6)
    assert f"-> tensor<{UNITS}x{DEPTH}xf32>" not in "".join(
        line for line in kernels.splitlines() if "graph.dispatch" in line
    )
