"""Transposes, tables of bytes and elementary functions, against NumPy."""

import numpy as np

from tests.graph_text import Graph


def test_transposes_of_every_type_and_ragged_size(check_graph):
    rng = np.random.default_rng(0)
    graph, outputs = Graph(), []
    for dtype, shape, order in [
        ("float32", (37, 70), (1, 0)),
        ("int8", (2, 19, 5, 21), (0, 3, 1, 2)),
        ("int16", (9, 3, 1, 12), (3, 2, 1, 0)),
        ("bool", (17, 6), (1, 0)),
        ("int64", (3, 5, 2, 7), (2, 3, 0, 1)),
        ("float32", (1, 3, 9, 11), (0, 2, 3, 1)),  # Planes into pixels.
        ("int8", (2, 150), (1, 0)),
        ("float16", (5, 90), (1, 0)),
    ]:
        x = graph.input(
            rng.integers(-100, 100, shape).clip(0 if dtype == "bool" else None).astype(dtype)
        )
        outputs.append(graph.transpose(x, order))
    x, y = (graph.input(rng.integers(-9, 9, (20, 20)).astype("float32")) for _ in range(2))
    both = graph.map("arith.subf", np.subtract, graph.transpose(x, (1, 0)), y)
    outputs.append(graph.pad(both, [(1, 2), (3, 0)]))
    assert "vector.shuffle" in check_graph(graph.returning(*outputs))


def test_a_table_of_bytes_gives_what_computing_does(check_graph, target):
    graph = Graph()
    x = graph.input(np.random.default_rng(0).permutation(777).astype("int8").reshape(7, 111))
    real = graph.map("arith.sitofp", lambda x: x, x, dtype="float32")
    roots = graph.map("math.sqrt", np.sqrt, graph.map("math.absf", np.abs, real))
    mixed = graph.map("arith.mulf", np.multiply, graph.map("math.floor", np.floor, roots), real)
    result = graph.map("arith.fptosi", np.trunc, mixed, dtype="int32")
    listing = check_graph(
        graph.returning(graph.map("arith.trunci", lambda x: x, result, dtype="int8"))
    )
    assert "pshuf" in listing or target.startswith("neon")


SPECIAL = [0, 0.5, 1, 2, 2.5, 3, 1e-30, 2.6e5, 2**18, 3e6, 2**24 - 1, 1e30, np.inf, np.nan]


def test_sines_and_powers_are_accurate_on_any_argument(check_graph):
    rng = np.random.default_rng(0)
    special = np.float32(SPECIAL + [-x for x in SPECIAL])
    near_zeros = np.arange(1, 170_000) * np.pi / 2
    angles = np.concatenate([special, rng.uniform(-9, 9, 999), near_zeros], dtype="float32")
    bases, exponents = (grid.ravel() for grid in np.meshgrid(special, special))
    sizes = np.concatenate([10 ** rng.uniform(-30, 30, 500), rng.uniform(0.99, 1.01, 500)])
    bases = np.concatenate([bases, sizes], dtype="float32")
    exponents = np.concatenate(
        [exponents, rng.uniform(-80, 80, 1000) / np.log(sizes)], dtype="float32"
    )
    graph = Graph()
    x, base, exponent = map(graph.input, (angles, bases, exponents))
    with np.errstate(all="ignore"):
        sines = [graph.map("math.sin", np.sin, x), graph.map("math.cos", np.cos, x)]
        check_graph(graph.returning(*sines, graph.map("math.powf", np.power, base, exponent)), 3e-7)
