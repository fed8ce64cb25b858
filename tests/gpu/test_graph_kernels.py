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
GENERAL, PRODUCTS, PLANES, NARROW, QUANTIZED = [], [], [], [], []


def case(group, *wanted):
    def register(build):
        group.append(pytest.param(build, wanted, id=build.__name__))
        return build

    return register


def normal(*shape, dtype=np.float32):
    """Values that every precision holds exactly, so that products differ only in their sums."""
    values = np.random.default_rng(shape).normal(size=shape)
    return (round_to_bf16(np.round(values * 64) / 64)).astype(dtype)


def full(*shape):
    """Values that use all 24 bits."""
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def whole(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape, dtype)


def add(g, a, b):
    return g.map("arith.addf" if a.dtype.kind == "f" else "arith.addi", np.add, a, b)


def same_padding(g, x, margin=1):
    return g.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])


@case(GENERAL, "_map")
def bias_and_ragged_end(g):
    return add(g, g.input(normal(3, 67, 12)), g.input(normal(12)))


@case(GENERAL, "_sort")
def many_updates_whose_indices_repeat_along_a_symbolic_axis(g):
    base, updates = (g.input(whole(-9, 9, rows, SYMBOLIC)) for rows in (20, 130))
    indices = g.broadcast(g.input(whole(-2, 22, 130, 1)), updates.shape)
    return g.scatter(base, updates, indices, 0, "add")


@case(GENERAL)
def a_branch_between_two_products(g):
    x, flag = g.input(normal(1, 16)), g.input(np.array([True]))
    first = g.contract(x, g.constant(normal(16, 16)))
    kind = g.type_of(first)
    g.lines += [
        f"%flag = graph.condition {flag.name} : tensor<1xi1>",
        f"%chosen = scf.if %flag -> ({kind}) {{ scf.yield {first.name} : {kind} }}",
        f"else {{ scf.yield {x.name} : {kind} }}",
    ]
    return g.contract(g.tensor("%chosen", first.value, "float32"), g.constant(2 * normal(16, 16)))


@case(GENERAL)
def a_loop_whose_limit_is_the_largest_integer(g):
    counter, flag = "tensor<1xi64>", "tensor<1xi1>"
    start = g.constant(np.int64([-2]))
    total = g.input(np.int64([0]))
    step = "graph.map({0}) : ({1}) -> {1} {{ ^bb0(%e: i64): %one = arith.constant 1 : i64"
    step += " %next = arith.addi %e, %one : i64 graph.yield %next : i64 }}"
    g.lines.append(f"""%loop:2 = scf.while (%i = {start.name}, %n = {total.name})
        : ({counter}, {counter}) -> ({counter}, {counter}) {{
      %flags = graph.map(%i) : ({counter}) -> {flag} {{ ^bb0(%e: i64):
        %most = arith.constant {2**63 - 1} : i64  %four = arith.constant 4 : i64
        %a = arith.cmpi slt, %e, %most : i64  %b = arith.cmpi slt, %e, %four : i64
        %both = arith.andi %a, %b : i1  graph.yield %both : i1 }}
      %flag = graph.condition %flags : {flag}
      scf.condition(%flag) %i, %n : {counter}, {counter}
    }} do {{ ^bb0(%i: {counter}, %n: {counter}):
      %j = {step.format("%i", counter)}
      %m = {step.format("%n", counter)}
      scf.yield %j, %m : {counter}, {counter} }}""")
    return g.tensor("%loop#1", [6], "int64")


@case(GENERAL)
def two_products_of_no_rows(g):
    x = g.input(normal(0, 16))
    return tuple(g.contract(x, g.constant(normal(16, columns))) for columns in (8, 9))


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


@case(GENERAL, "math.fma", "!arith.mulf")
def windows_that_share_their_loads(g):
    x = g.input(normal(2, 8, 13, 12))
    return tuple(
        g.conv(x, g.constant(normal(taps, taps, 1, 12)), dilation=dilation, groups=12)
        for taps, dilation in [(3, 1), (5, 1), (3, 2)]
    )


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


@case(GENERAL, "kernel_1_reduce")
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


@case(GENERAL, "_sort_digits")
def long_sorts(g):
    floats = whole(-300, 300, 2, 1100).astype(np.float32) * -0.37
    floats[0, :4] = np.inf, -np.inf, 1e-40, -3e38
    longs = whole(-9, 9, 1030, dtype=np.int64) * (2**40 + 2**31) + whole(0, 3, 1030)
    return (
        g.sort(g.input(floats), 1100, descending=True),
        g.sort(g.input(longs), 900),
        g.sort(g.input(whole(-128, 128, 1500, dtype=np.int8)), 1500, descending=True),
    )


@case(GENERAL, "_sort_digits")
def sort_of_symbolic_length(g):
    return g.sort(g.input(whole(-9, 9, 3, SYMBOLIC, dtype=np.int16)), SYMBOLIC)


@case(GENERAL, "_scatter", "!_sort")
def few_colliding_updates(g):
    base, updates = g.input(normal(3, 5, 4)), g.input(normal(3, 20, 4))
    indices = g.input(whole(-1, 7, 3, 20, 4))
    return tuple(g.scatter(base, updates, indices, 1, how) for how in (None, "add", "max"))


@case(GENERAL, "_sort_digits", "_scatter")
def many_updates_of_whole_rows(g):
    base, updates = g.input(whole(-9, 9, 300, 8)), g.input(whole(-9, 9, 1200, 8))
    indices = g.broadcast(g.input(whole(-2, 303, 1200, 1)), (1200, 8))
    return g.scatter(base, updates, indices, 0), g.scatter(base, updates, indices, 0, "add")


def scatter_over_two_axes(g, base, updates, rows, columns):
    """Along the first axis and the last of three, where later updates win."""
    value = base.value.copy()
    rows, columns = g.broadcast(rows, updates.shape), g.broadcast(columns, updates.shape)
    for at in np.ndindex(updates.shape):
        row, column = rows.value[at], columns.value[at]
        if 0 <= row < base.shape[0] and 0 <= column < base.shape[2]:
            value[row, at[1], column] = updates.value[at]
    return g.add("scatter", [base, updates, rows, columns], "axes = array<i64: 0, 2>", value)


@case(GENERAL, "_sort_digits")
def many_updates_along_two_axes(g):
    base, shape = g.input(full(9, 2, 50)), (SYMBOLIC, 2, 30)
    rows, columns = g.input(whole(-1, 10, *shape)), g.input(whole(-3, 52, SYMBOLIC, 1, 30))
    return scatter_over_two_axes(g, base, g.input(full(*shape)), rows, columns)


@case(GENERAL, "!_sort", "!scf.for")
def update_of_a_slice(g):
    def counting(start, axis, *shape):
        name = f"%v{len(g.lines)}"
        iota = g.tensor(name, np.indices(shape)[axis], np.int32)
        g.lines.append(f"{name} = graph.iota {{axis = {axis}}} : {g.type_of(iota)}")
        return add(g, g.input(np.int32([start])), iota)

    rows, columns = counting(3, 0, 20, 1, 1), counting(-2, 2, 1, 1, 30)
    return scatter_over_two_axes(
        g, g.input(full(25, 2, 40)), g.input(full(20, 2, 30)), rows, columns
    )


@case(GENERAL, "f64")
def many_updates_of_one_place_in_a_large_table(g):
    updates, places = g.input(tenths(900, 1)), g.input(np.full((900, 1), 5, np.int32))
    return g.scatter(g.input(tenths(4000, 1)), updates, places, 0, "add")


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


@case(PRODUCTS, "_gemm_gemm_gemm")
def products_of_one_input(g):
    x = g.input(normal(70, 72))
    a, b, c = (g.contract(x, g.constant(normal(72, 40) * 2**i)) for i in range(3))
    return a, add(g, b, g.constant(normal(40))), g.map("arith.negf", np.negative, c)


@case(PRODUCTS, "_reduce_reduce_map_reduce_map")
def split_depth_and_softmax(g):
    return g.softmax(g.contract(g.input(normal(20, 2048) / 64), g.constant(normal(2048, 24))))


@case(PRODUCTS, "_reduce")
def split_depth(g):
    return g.contract(g.input(normal(12, 2048)), g.constant(normal(2048, 16)))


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


@case(PRODUCTS, "_attention", "math.cttz")
def attention_with_a_window_and_a_first_key(g):
    distance = np.arange(260, 400)[:, None] - np.arange(400)
    seen = (distance >= 0) & (distance < 30) | (np.arange(400) == 0)
    return attend(g, 140, 400, 16, np.where(seen, 0, np.finfo(np.float32).min))


@case(PRODUCTS, "_attention", "!kernel_2")
def attention_of_scaled_slices(g):
    joined = g.input(normal(3, 40, 16))

    def part(index, scale):
        attributes = f"starts = #graph.dims<[{index}, 0, 0]>, strides = array<i64: 1, 1, 1>"
        x = g.add("slice", [joined], attributes, joined.value[index : index + 1])
        return g.map("arith.mulf", np.multiply, x, g.scalar(x, scale)) if scale else x

    scores = g.contract(part(0, 0.5), g.transpose(part(1, 0.25), [0, 2, 1]))
    return g.contract(g.softmax(scores), part(2, None))


@case(PRODUCTS, "_attention", "!_gemm")
def attention_with_wide_heads(g):
    return attend(g, 70, 80, 248)


def attend_to_cache(g, queries, keys, values, mask):
    """`queries` is [heads, group, 1, D], and the heads of a group share [heads, 1, L, D]."""
    shared = (*queries.shape[:2], *keys.shape[2:])
    scores = g.contract(queries, g.transpose(g.broadcast(keys, shared), [0, 1, 3, 2]))
    return g.contract(g.softmax(add(g, scores, mask)), g.broadcast(values, shared))


def one_query(g, length, width, filled):
    keys, values = g.input(normal(2, 1, length, width)), g.input(normal(2, 1, length, width) + 1)
    mask = g.input(np.where(np.arange(length) < filled, 0, -np.inf).astype(np.float32))
    return attend_to_cache(g, g.input(normal(2, 3, 1, width) / 8), keys, values, mask)


@case(PRODUCTS, "_attention", "_merge_parts")
def one_query_of_grouped_heads(g):
    return one_query(g, 800, 24, 70), one_query(g, 150, 256, 150)


@case(PRODUCTS, "_attention", "_merge_parts")
def one_query_of_a_symbolic_cache(g):
    return one_query(g, SYMBOLIC, 16, 30)


@case(PLANES, "_gemm_bf16x6")
def matmul_of_all_bits(g):
    return g.contract(g.input(full(150, 200)), g.constant(full(200, 40)))


@case(PLANES, "_gemm_bf16x6")
def matmul_of_two_inputs(g):
    return g.contract(g.input(full(2, SYMBOLIC, 45)), g.input(full(2, 45, 23)))


@case(PLANES, "_gemm_bf16x6", "f64")
def matmul_of_symbolic_depth(g):
    return g.contract(g.input(full(40, SYMBOLIC)), g.input(full(SYMBOLIC, 9)))


@case(PLANES, "_gemm_bf16x6")
def convolutions_of_all_bits(g):
    x = same_padding(g, g.input(full(1, 9, 10, 24)))
    return tuple(g.conv(x, g.constant(full(3, 3, 24, 20)), stride) for stride in (1, 2))


def decoded(g, depth, columns, bits, block, zero_point=0):
    """Weights of [depth, columns], with a scale of 16 bits for each block of a column."""
    stored = g.constant(whole(-128, 128, columns, depth // block, block, dtype=np.int8))
    codes = g.map("arith.shrsi", np.right_shift, stored, g.scalar(stored, 8 - bits))
    codes = centered(g, codes, zero_point)
    halves = g.constant(full(columns, depth // block, 1).astype(np.float16))
    scales = g.broadcast(g.map("arith.extf", np.float64, halves, dtype=np.float32), codes.shape)
    body = """{ ^bb0(%code: i16, %scale: f32):
        %real = arith.sitofp %code : i16 to f32
        %weight = arith.mulf %real, %scale : f32
        graph.yield %weight : f32 }"""
    weights = g.add("map", [codes, scales], "", codes.value * scales.value, np.float32, body)
    return g.transpose(g.reshape(weights, (columns, depth)), [1, 0])


@case(PLANES, "_gemm_bf16x3", "!bf16x6")
def many_rows_with_codes(g):
    x = g.input(full(40, 96))
    return g.contract(x, decoded(g, 96, 20, 4, 32)), g.contract(x, decoded(g, 96, 28, 8, 96, 3))


@case(NARROW, "_gemv", "ptr<i32>", "ptr<f16>")
def blocks_of_four_bits(g):
    return tuple(
        g.contract(g.input(full(rows, 608)), decoded(g, 608, 21, 4, 32)) for rows in (1, 11)
    )


@case(NARROW, "_gemv_gemv", "ptr<i8>")
def bytes_with_scales(g):
    x = g.input(full(2, 112))
    return g.contract(x, decoded(g, 112, 9, 8, 112, -5)), g.contract(x, decoded(g, 112, 6, 8, 16))


@case(NARROW, "_gemv", "ptr<i8>", "ptr<i32>")
def integers_of_one_row(g):
    x = centered(g, g.input(all_bytes(1, 333)), 7)
    unsigned = centered(g, g.constant(all_bytes(333, 5)), 200, "arith.extui", np.uint8)
    stored = g.constant(all_bytes(333, 10))
    nibbles = g.map("arith.shrsi", np.right_shift, stored, g.scalar(stored, 4))
    return g.contract(x, unsigned), g.contract(x, nibbles)


@case(NARROW, "_gemv", "ptr<f16>")
def floats_of_few_rows(g):
    halves = g.constant(full(4101, 7).astype(np.float16))
    wide = g.map("arith.extf", np.float64, halves, dtype=np.float32)
    batched = g.contract(g.input(full(2, 6, 50)), g.constant(full(2, 50, 3)))
    return g.contract(g.input(full(1, 4101)), wide), batched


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


def run(folder, graph, target, seed=0, **options):
    source = folder / "graph.mlir"
    source.write_text(graph.text())
    flags = [f"--{name}={value}" for name, value in options.items()]
    for position, array in enumerate(graph.inputs):
        np.save(folder / f"{position}.npy", array)
        flags += ["--input", f"input{position}={folder / f'{position}.npy'}"]
    heddle("run", source, "--output-dir", folder, *flags, env=emulated(target, seed))
    return [np.load(folder / f"output{position}.npy") for position in range(len(graph.outputs))]


def built(build, symbolic=SYMBOLIC):
    graph = Graph(symbolic=symbolic)
    outputs = build(graph)
    return graph.returning(*(outputs if isinstance(outputs, tuple) else [outputs]))


def check(folder, build, wanted, target, tolerance=2e-6, symbolic=SYMBOLIC, **options):
    graph = built(build, symbolic)
    source, listing = folder / "graph.mlir", folder / "tile.mlir"
    source.write_text(graph.text())
    flags = [f"--{name}={value}" for name, value in options.items()]
    heddle("compile", source, "--emit", "tile", "-o", listing, *flags, env=emulated(target))
    for text in wanted:
        found = re.search(text.lstrip("!"), listing.read_text(), re.DOTALL) is not None
        assert found != text.startswith("!"), text

    for seed in range(SEEDS):
        results = run(folder, graph, target, seed, **options)
        for got, want in zip(results, graph.outputs, strict=True):
            limit = tolerance * np.abs(want.value).max(initial=0) if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, want.value, rtol=0, atol=limit, equal_nan=False)


@pytest.mark.parametrize(("build", "wanted"), GENERAL)
def test_general(tmp_path, build, wanted):
    check(tmp_path, build, wanted, "sm_80")


def test_a_sum_of_symbolic_length_does_not_drift(tmp_path):
    check(tmp_path, sum_of_a_prime_number_of_floats, ["f64"], "sm_80", symbolic=30011)


def test_the_plain_lowering_compares_all_pairs(tmp_path):
    check(tmp_path, colliding_updates, ["!_sort"], "sm_80", optimize=0)


@pytest.mark.parametrize(
    ("target", "precision", "symbolic"),
    [("sm_80", "f32", None), ("sm_80", "f32", 66_001), ("sm_90a", "bf16", 66_001)],
)
def test_a_very_deep_product_does_not_drift(tmp_path, target, precision, symbolic):
    def build(g):
        terms = tenths(4, 66_001) if precision == "f32" else round_to_bf16(tenths(4, 66_001))
        return g.contract(g.input(terms), g.input(terms.T.copy()))

    check(tmp_path, build, ["tile.dot"], target, 5e-6, symbolic, precision=precision)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("build", "wanted"), PLANES)
def test_planes(tmp_path, build, wanted, target):
    check(tmp_path, build, wanted, target, tolerance=4e-7)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("place", ["constant", "input"])
def test_planes_of_extreme_values(tmp_path, target, place):
    x, w = full(40, 64), full(64, 16)
    x[:20] *= np.logspace(-28, 28, 20, dtype=np.float32)[:, None]
    x[20:30], w[:, :8] = 0, np.eye(64, 8) * [1, -1, 0.5, 1e30, 1e-9, 1, 1, 1]
    x[20:27, 0] = np.finfo(np.float32).max, np.inf, -np.inf, np.nan, 1, -1e-30, np.inf
    x[27:29, 3] = 1.2345678e30, -1.2345678e30
    w[0, 5:9] = np.inf, -np.inf, np.nan, 0.75
    w[0, 9:] /= 8
    with np.errstate(all="ignore"):
        graph = built(lambda g: g.contract(g.input(x), getattr(g, place)(w)))
        terms = x[:, :, None].astype(np.float64) * w
        want, scale = terms.sum(1).astype(np.float32), np.abs(terms).sum(1)
    (got,) = run(tmp_path, graph, target)
    ordinary = np.isfinite(want)
    np.testing.assert_array_equal(got[~ordinary], want[~ordinary])
    np.testing.assert_array_equal(got[:20, :3], want[:20, :3])
    assert (np.abs(got[ordinary] - want[ordinary]) <= 4e-7 * scale[ordinary] + 1e-37).all()


def test_attention_by_planes_in_tensor_memory(tmp_path):
    def build(g):
        queries, keys, values = map(g.input, (full(2, 140, 24), full(2, 300, 24), full(2, 300, 40)))
        mask = g.input(np.where(np.tri(140, 300, 40), 0, -np.inf).astype(np.float32))
        scores = add(g, g.contract(queries, g.transpose(keys, [0, 2, 1])), mask)
        return g.contract(g.softmax(scores), values)

    check(tmp_path, build, ["_attention_bf16x6"], "sm_100a")


@pytest.mark.parametrize(
    ("target", "tune", "wanted"),
    [
        ("sm_90a", "tile-m=128,tile-n=128,cluster=2,persistent=1", "tile.multicast"),
        ("sm_100a", "tile-m=128,tile-n=64,cluster=2,persistent=1", "tile.multicast"),
        ("sm_90a", "tile-m=16,tile-k=16,stages=1", "tile.specialize"),
        ("sm_100a", "specialize=0", "!tile.specialize"),
    ],
)
def test_tuning_products_of_one_input(tmp_path, target, tune, wanted):
    def build(g):
        x = g.input(full(500, 72))
        return tuple(g.contract(x, g.constant(full(72, 136) * scale)) for scale in (1, -2))

    check(tmp_path, build, ["_gemm_gemm_bf16x6", wanted], target, 4e-7, tune=tune)


@pytest.mark.parametrize(("build", "wanted"), NARROW)
def test_narrow_weights(tmp_path, build, wanted):
    check(tmp_path, build, wanted, "sm_80", tolerance=4e-7)


def test_a_mask_of_more_blocks_than_a_word_has_bits(tmp_path):
    def build(g):
        seen = np.isin(np.arange(1070) // 16, [0, 31, 32, 66])
        return attend(g, 20, 1070, 8, np.where(seen, 0, -np.inf))

    check(tmp_path, build, ["math.cttz"], "sm_90a", tune="tile-k=16")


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
