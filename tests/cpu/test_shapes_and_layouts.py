"""Symbolic sizes and exporters' transposes, against NumPy in 64 bits."""

import re

import numpy as np
import pytest

from tests.cpu.conftest import TARGETS
from tests.graph_text import Graph

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


@pytest.fixture
def target():
    return TARGETS[-1]


@pytest.fixture
def check(run_file, tmp_path):
    """Gives the dispatches."""

    def check(g, result):
        (tmp_path / "p.mlir").write_text(g.returning(result).text())
        got, kernels = run_file(tmp_path / "p.mlir", g.inputs)
        np.testing.assert_allclose(got, result.value, atol=1e-5 * np.abs(result.value).max())
        return kernels

    return check


def draw(*shape):
    return np.random.default_rng(shape).normal(0, shape[-1] ** -0.5, shape).astype("f")


@pytest.mark.parametrize("rows", [2, 5, 6, 7, 8, 9, 11, 13, 1501])
def test_a_product_of_any_number_of_rows(check, rows):
    """The weights outgrow L2, so that many rows go in strips."""
    g = Graph(symbolic=rows)
    sums = g.contract(g.input(draw(rows, 512)), g.constant(draw(512, 400)))
    assert "_gemm" in check(g, g.map("math.tanh", np.tanh, sums))


@pytest.mark.parametrize("height", [3, 5, 12])
def test_a_short_wide_image_in_strips(check, height):
    g = Graph()
    x = g.input(draw(1, height, 3003 // height + 500, 256))
    assert "_gemm" in check(g, g.conv(x, g.constant(draw(2, 2, 256, 256))))


@pytest.mark.parametrize("columns", [2, 7, 9, 16, 31, 33, 77, 130])
def test_a_symbolic_last_axis(check, columns):
    g = Graph(symbolic=columns)
    x = g.contract(g.input(draw(20, 12)), g.input(draw(12, columns)))
    x = g.map("arith.mulf", np.multiply, x, g.reduce("add", x, [0]))
    assert "_gemm" in check(g, g.softmax(x))


@pytest.mark.parametrize("seed", range(8))
def test_channels_first_work_between_convolutions_moves_no_element(check, seed):
    rng = np.random.default_rng(seed)
    g = Graph(symbolic=3 if seed % 2 else None)

    def convolve(x):
        return g.conv(x, g.constant(draw(1, 1, x.shape[3], 16)))

    def normalize(x):
        flat = g.reshape(x, (*x.shape[:2], -1))
        squares = g.reduce("add", g.map("arith.mulf", np.multiply, flat, flat), [2])
        root = g.map("math.sqrt", np.sqrt, g.reshape(squares, (*x.shape[:2], 1, 1)))
        return g.map("arith.divf", np.divide, x, root)

    def resample(x):
        axes = [[2], [3], [1, 3], [2, 3]][rng.integers(4)]
        picks = [
            rng.integers(
                0, x.shape[axis], [x.shape[i] if i == axis else 1 for i in range(4)], "int32"
            )
            for axis in axes
        ]
        return g.gather(x, [g.broadcast(g.constant(pick), x.shape) for pick in picks], axes)

    steps = [
        resample,
        normalize,
        lambda x: g.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], 0.5),
        lambda x: g.concat([x, g.map("math.tanh", np.tanh, x)], int(rng.integers(1, 4))),
        lambda x: g.map("arith.addf", np.add, x, g.constant(draw(*x.shape[1:]))),
        lambda x: g.map("arith.subf", np.subtract, x, g.reduce("max", x, [1])),
    ]
    x = g.transpose(convolve(g.input(draw(3, 9, 11, 8))), TO_FIRST)
    for _ in range(2):
        for step in rng.choice(steps, 3):
            x = step(x)
        x = g.transpose(convolve(g.transpose(x, TO_LAST)), TO_FIRST)
    kernels = check(g, g.transpose(x, TO_LAST))
    stored = re.findall(r"graph.dispatch.* -> .*tensor<[?\d]+x\d+x\d+x(\d+)xf32", kernels)
    assert stored
    assert all(int(last) == 1 or int(last) % 16 == 0 for last in stored)
