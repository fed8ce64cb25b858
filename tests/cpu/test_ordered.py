"""Sorts, scans, scatters and long reductions, against NumPy, on one thread and on several."""

import re

import numpy as np
import pytest

from tests.graph_text import Graph


def keys(rng, shape, dtype):
    """Each row is of another kind: anything, many ties, ascending, descending."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        most = np.finfo(dtype).max
        extremes = [0.0, -0.0, np.inf, -np.inf, most, -most, 1, np.nextafter(dtype.type(1), 2)]
        x = rng.standard_normal(shape).astype(dtype) + dtype.type(0.25)
        x[abs(x) < 1e-3] = 0
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        extremes = [0, -1, 1, least, most, most - 1]
        x = rng.integers(least, most, shape, dtype)
    x[1::4] = rng.choice(np.array(extremes, dtype), x[1::4].shape)
    x[2::4], x[3::4] = np.sort(x[2::4]), np.sort(x[3::4])[:, ::-1]
    return x


@pytest.mark.parametrize("symbolic", [None, 301])
def test_sorts_are_stable_for_any_length_and_number_kept(check_graph, symbolic):
    rng = np.random.default_rng(0)
    graph = Graph(symbolic=symbolic)
    cases = [("float32", 301, 301), ("int64", 301, 3), ("int8", 301, 90), ("float64", 40, 33)]
    if not symbolic:
        cases += [("float32", 1, 1), ("bool", 7, 7), ("int16", 20, 1), ("float16", 150, 150)]
        cases += [("int32", 2500, 2500), ("float64", 2100, 2100), ("float32", 9000, 700)]
    outputs = []
    for index, (dtype, length, kept) in enumerate(cases):
        rows = 301 if length == 40 else 5
        outputs.append(graph.sort(graph.input(keys(rng, (rows, length), dtype)), kept, index % 2))
    check_graph(graph.returning(*outputs))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_top_k_while_the_candidates_fill_up_and_overrun(check_graph, dtype):
    """In a rising row every element is a candidate, so the lengths reach every state."""
    graph = Graph()
    rows = np.arange(200) * (np.arange(200) < np.arange(1, 201)[:, None])
    x = graph.input(np.stack([np.roll(row, 199 - i) for i, row in enumerate(rows)]).astype(dtype))
    noise = graph.input(np.random.default_rng(0).uniform(0, 1e6, (100, 1000)).astype(dtype))
    tops = [graph.sort(keys, kept, True) for keys in (x, noise) for kept in (3, 5, 15, 26)]
    check_graph(graph.returning(*tops))


def whole_numbers(rng, shape, dtype="float32"):
    """Their sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype(dtype)


def test_long_reductions_are_cut_into_parts(check_graph):
    rng = np.random.default_rng(0)
    graph, outputs = Graph(), []
    for combiner, shape, axes in [
        ("add", (1 << 18,), [0]),
        ("max", (2, 131_101), [1]),  # A prime length.
        ("add", (1, 90, 70, 24), [1, 2]),
        ("add", (12, 2, 12_000), [0, 2]),
    ]:
        x = graph.input(whole_numbers(rng, shape))
        y = graph.input(whole_numbers(rng, shape))
        outputs.append(graph.reduce(combiner, graph.map("arith.mulf", np.multiply, x, y), axes))
    listing = check_graph(graph.returning(*outputs))
    for first_input in range(0, 8, 2):
        assert int(re.search(rf"\(%arg{first_input},.*units = #graph.dim<(\d+)>", listing)[1]) >= 8


@pytest.mark.parametrize("shape", [(260, 130), (4, 8200)])
def test_a_large_scatter_is_shared_out_and_keeps_its_order(check_graph, shape):
    rng = np.random.default_rng(0)
    graph = Graph()
    axis = int(shape[0] < shape[1])
    base, updates = (graph.input(whole_numbers(rng, shape)) for _ in range(2))
    indices = graph.input(rng.integers(-1, 50, (1, shape[1]) if axis else (shape[0], 1), "int32"))
    listing = check_graph(
        graph.returning(graph.scatter(base, updates, graph.broadcast(indices, shape), axis))
    )
    assert f"units = #graph.dim<{3 + axis}>" in listing


@pytest.mark.parametrize("combiner", [None, "add"])
def test_columns_that_count_up_move_together_unless_they_leave_the_row(check_graph, combiner):
    rng = np.random.default_rng(0)
    graph = Graph()
    base, updates = (graph.input(whole_numbers(rng, (6, n))) for n in (90, 75))
    columns = np.int32([[0], [15], [16], [-3], [2**31 - 9], [4]]) + np.arange(75, dtype="int32")
    columns[5, ::29] = 7
    scattered = graph.scatter(base, updates, graph.input(columns), 1, combiner)
    assert "vector.reduce.and" in check_graph(graph.returning(scattered))


@pytest.mark.parametrize("combiner", [None, "add"])
def test_columns_move_together_only_within_one_row(check_graph, combiner):
    rng = np.random.default_rng(0)
    graph = Graph()
    base, updates = (graph.input(whole_numbers(rng, (6, n))) for n in (90, 75))
    rows = np.int32([[0], [5], [6], [-1], [2], [2]]).repeat(75, 1)
    rows[4, 40:], rows[5, ::29] = 3, 7
    columns = np.int32([[0], [15], [1], [2], [3], [4]]) + np.arange(75, dtype="int32")
    indices = [graph.input(rows), graph.input(columns)]
    scattered = graph.scatter(base, updates, indices, [0, 1], combiner)
    assert "vector.reduce.and" in check_graph(graph.returning(scattered))


@pytest.mark.parametrize("symbolic", [None, 71])
def test_scans_along_each_axis(check_graph, symbolic):
    rng = np.random.default_rng(0)
    graph = Graph(symbolic=symbolic)
    reals, integers = (graph.input(whole_numbers(rng, (131, 71), t)) for t in ("float32", "int8"))
    check_graph(
        graph.returning(*(graph.scan("add", x, i) for x in (reals, integers) for i in (0, 1)))
    )


def test_many_updates_of_one_place_in_a_large_table_do_not_drift(run_file, tmp_path):
    graph = Graph()
    base, updates = graph.input(np.zeros(70_000, "f")), graph.input(np.full(60_000, 0.1, "f"))
    total = graph.scatter(base, updates, graph.input(np.full(60_000, 5, "int32")), 0, "add")
    (tmp_path / "p.mlir").write_text(graph.returning(total).text())
    np.testing.assert_allclose(run_file(tmp_path / "p.mlir", graph.inputs)[0], total.value, 2e-7)


@pytest.mark.parametrize("symbolic", [None, 4500])
def test_many_updates_of_few_rows_leave_the_table_narrow(check_graph, symbolic):
    rng, graph = np.random.default_rng(0), Graph(symbolic=symbolic)
    base = graph.input(rng.random((10_000, 3), "f"))
    updates = graph.input(rng.random((4500, 3), "f"))
    places = rng.choice(np.int32([-1, 0, 7, 7, 7, 9999, 10_000, *range(20, 30)]), (4500, 3))
    rows = graph.broadcast(graph.input(places[:, :1].copy()), places.shape)
    sums = [graph.scatter(base, updates, at, 0, "add") for at in (rows, graph.input(places))]
    assert "10000x3xf64" not in check_graph(graph.returning(*sums), 2e-7)
