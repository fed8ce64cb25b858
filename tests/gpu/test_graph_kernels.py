"""Each way in which a graph becomes tile kernels, in the emulator, against NumPy in 64 bits.

A case gives its outputs, and patterns that its kernels must and (after a !) must not match.
"""

import os
import re

import numpy as np
import pytest

from tests.gpu.harness import TARGETS, emulated, heddle, round_to_bf16
from tests.graph_text import Graph

SEEDS = int(os.environ.get("GPU_SEEDS", "1"))
SYMBOLIC = 37
GENERAL, PRODUCTS, QUANTIZED = [], [], []


def case(group, *wanted):
    def register(build):
        group.append(pytest.param(build, wanted, id=build.__name__))
        return build

    return register


def normal(*shape, dtype=np.float32):
    """Values that every precision holds exactly, so that products differ only in their sums."""
    values = np.random.default_rng(shape).normal(size=shape)
    return (round_to_bf16(np.round(values * 64) / 64)).astype(dtype)


def whole(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape, dtype)


def add(g, a, b):
    return g.map("arith.addf" if a.dtype.kind == "f" else "arith.addi", np.add, a, b)


def same_padding(g, x, margin=1):
    return g.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])


@case(GENERAL, "_map")
def bias_and_ragged_end(g):
    return add(g, g.input(normal(3, 67, 12)), g.input(normal(12)))


@case(GENERAL, "32x32xf32")
def transpose(g):
    return g.transpose(g.input(normal(2, 45, 70)), [0, 2, 1])


@case(GENERAL, r"!%arg65: !tile")
def concat_of_more_tensors_than_a_kernel_takes(g):
    return g.concat([g.constant(normal(2, 1) + i) for i in range(549)] + [g.input(normal(2, 3))], 1)


@case(GENERAL, "_concat")
def padded_concat(g):
    pieces = [g.input(whole(-99, 99, 5, width, 3, dtype=np.int8)) for width in (7, 1, 90)]
    return g.pad(g.concat(pieces, 1), [(1, 2), (0, 3), (2, 0)], fill=-7)


@case(GENERAL, "!tile.reduce")
def depthwise(g):
    x = same_padding(g, g.input(normal(1, 9, 11, 8)))
    return g.conv(x, g.constant(normal(3, 3, 1, 16)), stride=2, groups=8)


@case(GENERAL, "along 0")
def column_maxima(g):
    return g.reduce("max", g.input(normal(2, 150, 21)), [1])


@case(GENERAL, "along 1", "!tile.dot")
def matrix_times_vector(g):
    return g.contract(g.input(normal(5, 700)), g.input(normal(700, 1)))


@case(GENERAL, "kernel_1_reduce")
def long_sum(g):
    return g.reduce("add", g.input(whole(-999, 999, 96, 128)), [0, 1])


def tenths(*shape):
    """Equal terms round the same way each time, so one running total drifts the most on them."""
    return np.full(shape, 0.1, np.float32)


@case(GENERAL, "f64")
def sum_of_a_prime_number_of_floats(g):
    return g.reduce("add", g.input(tenths(30011, 8)), [0])


@case(GENERAL, "f64")
def running_sums_of_floats(g):
    updates, places = g.input(tenths(2000, 1)), g.input(np.zeros((2000, 1), np.int32))
    running = g.scan("add", g.input(tenths(2, 3000)), 1)
    return running, g.scatter(g.input(tenths(2, 1)), updates, places, 0, "add")


@case(GENERAL, "_reduce_map_reduce_map", "!kernel_1")
def softmax(g):
    return g.softmax(g.input(normal(3, SYMBOLIC, 50)))


@case(GENERAL, "_reduce_map_reduce_map", "kernel_1_map")
def rows_that_are_also_read_across(g):
    weights = g.softmax(g.input(normal(24, 24)))
    return add(g, weights, g.transpose(weights, [1, 0]))


@case(GENERAL, "tile.scan")
def long_scan(g):
    return g.scan("add", g.input(whole(-99, 99, 2, 1100, dtype=np.int64)), 1)


@case(GENERAL, "!tile.scan")
def short_scans(g):
    return g.scan("max", g.input(normal(3, 9, 20, dtype=np.float16)), 1)


@case(GENERAL, "32x32xi32")
def stable_sort(g):
    return g.sort(g.input(whole(-9, 9, 3, 70).astype(np.float32) * -1), 66, descending=True)


@case(GENERAL, "!32x32xi32")
def first_of_long_rows(g):
    return g.sort(g.input(whole(-500, 500, 3, 3000, dtype=np.int64)), 3)


@case(GENERAL, "_scatter")
def colliding_updates(g):
    base, updates = g.input(normal(6, 10)), g.input(normal(SYMBOLIC, 10))
    indices = g.input(whole(-1, 8, SYMBOLIC, 10))
    return g.scatter(base, updates, indices, 0), g.scatter(base, updates, indices, 0, "add")


@case(PRODUCTS, "tile.descriptor_load")
def matmul_with_ragged_edges(g):
    product = g.contract(g.input(normal(70, 200)), g.constant(normal(200, 40)))
    return add(g, product, g.constant(normal(40)))


@case(PRODUCTS, "tile.load", "tile.dot")
def matmul_with_odd_strides(g):
    return g.contract(g.input(normal(2, 19, 45)), g.input(normal(2, 45, 23)))


@case(PRODUCTS, "tile.descriptor_load")
def matmul_with_symbolic_rows(g):
    return g.contract(g.input(normal(SYMBOLIC, 136)), g.input(normal(136, 24)))


@case(PRODUCTS, "_reduce")
def split_depth(g):
    return g.contract(g.input(normal(8, 2048)), g.constant(normal(2048, 16)))


@case(PRODUCTS, "descriptor_load.*descriptor_load")
def sliding_convolution(g):
    x = g.input(normal(2, 13, 14, 32))
    return same_padding(g, g.conv(x, g.constant(normal(3, 2, 32, 24)), dilation=2))


@case(PRODUCTS, "tile.load", "tile.dot")
def strided_convolution(g):
    x = same_padding(g, g.input(normal(1, 17, 15, 3)))
    return g.conv(x, g.constant(normal(3, 3, 3, 20)), stride=2)


@case(PRODUCTS, "tile.dot")
def grouped_convolution(g):
    return g.conv(g.input(normal(1, 7, 9, 32)), g.constant(normal(2, 2, 16, 16)), groups=2)


def attend(g, queries, keys, width, mask=None):
    def heads(length, size, order):
        return g.transpose(g.input(normal(1, length, 2, size)), order)

    scores = g.contract(heads(queries, width, [0, 2, 1, 3]), heads(keys, width, [0, 2, 3, 1]))
    logits = g.map("arith.mulf", np.multiply, scores, g.scalar(scores, 0.125))
    if mask is not None:
        logits = add(g, logits, g.input(mask.astype(np.float32)))
    mixed = g.contract(g.softmax(logits), heads(keys, width + 8, [0, 2, 1, 3]))
    return g.transpose(mixed, [0, 2, 1, 3])


@case(PRODUCTS, "_attention", "!_gemm")
def attention(g):
    return attend(g, 70, 150, 24)


@case(PRODUCTS, "_attention", "!_gemm")
def attention_whose_first_keys_are_masked(g):
    return attend(g, SYMBOLIC, 140, 16, np.where(np.arange(140) < 100, -np.inf, 0))


def centered(g, x, zero_point, widen="arith.extsi", dtype=np.int8):
    wide = g.map(widen, lambda values: values.view(dtype), x, dtype=np.int16)
    return g.map("arith.subi", np.subtract, wide, g.scalar(wide, zero_point))


def all_bytes(*shape):
    return whole(-128, 128, *shape, dtype=np.int8)


@case(QUANTIZED, "descriptor_load.*descriptor_load", "!kernel_2")
def bytes_with_a_zero_point(g):
    x = same_padding(g, centered(g, g.input(all_bytes(1, 9, 10, 48)), -100))
    return g.conv(x, g.constant(all_bytes(3, 3, 48, 20)))


@case(QUANTIZED, "tile.dot", "_pool")
def unsigned_bytes_on_both_sides(g):
    x = same_padding(g, centered(g, g.input(all_bytes(1, 9, 10, 5)), 3, "arith.extui", np.uint8))
    weights = centered(g, g.constant(all_bytes(3, 3, 5, 12)), 200, "arith.extui", np.uint8)
    return g.conv(x, weights, stride=2)


@case(QUANTIZED, "tile.dot")
def shorts_as_two_bytes(g):
    x = g.input(whole(-(2**15), 2**15, 20, 300, dtype=np.int16))
    return g.contract(x, g.constant(all_bytes(300, 33)))


def check(folder, build, wanted, target, tolerance=2e-6, **options):
    graph = Graph(symbolic=SYMBOLIC)
    outputs = build(graph)
    graph.returning(*(outputs if isinstance(outputs, tuple) else [outputs]))
    source, listing = folder / "graph.mlir", folder / "tile.mlir"
    source.write_text(graph.text())
    flags = [f"--{name}={value}" for name, value in options.items()]
    heddle("compile", source, "--emit", "tile", "-o", listing, *flags, env=emulated(target))
    for text in wanted:
        assert bool(re.search(text.lstrip("!"), listing.read_text(), re.DOTALL)) != text.startswith(
            "!"
        ), text

    for position, array in enumerate(graph.inputs):
        np.save(folder / f"{position}.npy", array)
        flags += ["--input", f"input{position}={folder / f'{position}.npy'}"]
    for seed in range(SEEDS):
        heddle("run", source, "--output-dir", folder, *flags, env=emulated(target, seed))
        for position, want in enumerate(graph.outputs):
            got = np.load(folder / f"output{position}.npy")
            limit = tolerance * np.abs(want.value).max() if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, want.value, rtol=0, atol=limit, equal_nan=False)


@pytest.mark.parametrize(("build", "wanted"), GENERAL)
def test_general(tmp_path, build, wanted):
    check(tmp_path, build, wanted, "sm_80")


def test_a_very_deep_product_does_not_drift(tmp_path):
    def build(g):
        return g.contract(g.input(tenths(4, 66_001)), g.input(tenths(66_001, 4)))

    check(tmp_path, build, ["tile.dot"], "sm_80", tolerance=5e-6)


@pytest.mark.parametrize(("build", "wanted"), PRODUCTS)
def test_floats_keep_their_accuracy(tmp_path, build, wanted):
    check(tmp_path, build, wanted, "sm_90a")


@pytest.mark.parametrize(
    ("target", "precision"), [("sm_80", "f16"), ("sm_90a", "bf16"), ("sm_100a", "tf32")]
)
@pytest.mark.parametrize(("build", "wanted"), PRODUCTS)
def test_narrow_floats(tmp_path, build, wanted, target, precision):
    # Attention alone rounds an operand, its weights, by up to half a unit in the last place.
    rounding = 2**-8 if precision == "bf16" else 2**-10
    tolerance = rounding if "_attention" in wanted else 2e-6
    check(tmp_path, build, wanted, target, tolerance, precision=precision)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("build", "wanted"), QUANTIZED)
def test_integers_are_exact(tmp_path, build, wanted, target):
    check(tmp_path, build, wanted, target)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(
    ("tune", "wanted"),
    [
        ("tile-m=128,tile-n=256,cluster=2,persistent=1", "tile.multicast"),
        ("tile-m=64,tile-n=32,stages=2,persistent=1", "tile.persistent"),
        ("split-k=3", "_reduce"),
        ("specialize=0", "!tile.specialize"),
    ],
)
def test_tuning(tmp_path, target, tune, wanted):
    def build(g):
        return g.contract(g.input(normal(700, 136)), g.constant(normal(136, 264)))

    check(tmp_path, build, [wanted], target, precision="bf16", tune=tune)
