"""`--precision fp8` against NumPy on operands that ml_dtypes has rounded."""

import numpy as np
import pytest
from narrow_floats import TYPES
from test_graph_kernels import built, run

from tests.gpu.harness import Kernels, assemble, round_to_bf16

INSTRUCTIONS = {"sm_90a": "f32.e4m3.e4m3", "sm_100a": "kind::f8f6f4"}


def rounded(x, axes):
    finite = np.where(np.isfinite(x), x, 0)
    _, exponent = np.frexp(np.abs(finite).max(axes, keepdims=True))
    scale = 2.0 ** np.maximum(exponent - 8, -126)
    codes = np.float32(finite / scale).astype(TYPES["e4m3"])
    return np.where(np.isfinite(x), codes.astype("f8") * scale, np.nan)


def spread(seed, *shape, axis):
    """Magnitudes differ along `axis` by far more than e4m3's range."""
    random = np.random.default_rng(seed)
    sizes = [size if i == axis % len(shape) else 1 for i, size in enumerate(shape)]
    return np.float32(random.normal(size=shape) * 10 ** random.uniform(-12, 12, sizes))


def check(folder, target, product, x, w, axes):
    """`product` takes a graph and both operands."""
    with np.errstate(all="ignore"):
        graph = built(lambda g: product(g, x, w), None)
        exact = rounded(x, axes[0]), rounded(w, axes[1])
        want, size = (
            built(lambda g, f=f: product(g, *map(f, exact)), None).outputs[0].value
            for f in (np.asarray, np.abs)
        )
    (got,) = run(folder, graph, target, precision="fp8")
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    # On sm_90a, each step's sum keeps 13 bits.
    assert not (np.abs(got - want) > size * (2**-13 if target == "sm_90a" else 2**-20)).any()
    kernels = Kernels(graph.text(), target, precision="fp8")
    assert INSTRUCTIONS[target] in kernels.ptx and "setmaxnreg" in kernels.ptx
    report = assemble(kernels)
    assert "Performance Loss" not in report
    assert report.count(" 0 bytes spill stores") == report.count("spill stores")


@pytest.mark.parametrize("target", INSTRUCTIONS)
@pytest.mark.parametrize("place", ["constant", "input"])
def test_a_product(tmp_path, target, place):
    batch = (2,) if place == "input" else ()
    x, w = spread(0, *batch, 70, 400, axis=-2), spread(1, *batch, 400, 40, axis=-1)
    x[..., 0, :], x[..., 1, 3], x[..., 2, 5], w[..., 7, 2] = 0, np.inf, np.nan, -np.inf
    x[..., 3, 0], w[..., 0, :] = np.finfo("f4").max, 0

    def product(g, x, w):
        return g.contract(g.input(x), getattr(g, place)(w))

    check(tmp_path, target, product, x, w, (-1, -2))


@pytest.mark.parametrize(("target", "stride"), [("sm_90a", 1), ("sm_100a", 2)])
def test_a_convolution(tmp_path, target, stride):
    x, w = spread(0, 2, 13, 14, 32, axis=0), spread(1, 3, 3, 32, 24, axis=-1)
    x[0, 4, 4, 1] = np.nan

    def product(g, x, w):
        return g.conv(g.input(x), g.constant(w), stride)

    check(tmp_path, target, product, x, w, ((1, 2, 3), (0, 1, 2)))


def test_constant_weights_are_rounded_beforehand():
    x, w = spread(0, 64, 256, axis=0), spread(1, 256, 32, axis=1)

    def count(place):
        graph = built(lambda g: g.contract(g.input(x), getattr(g, place)(w)), None)
        return Kernels(graph.text(), "sm_90a", precision="fp8").ptx.count(".entry")

    assert count("constant") == 2 < count("input")


def test_a_long_sum_does_not_drift(tmp_path):
    x = np.full((4, 16384), 1.125, "f4")
    graph = built(lambda g: g.contract(g.input(x), g.input(x.T.copy())), None)
    (got,) = run(tmp_path, graph, "sm_90a", precision="fp8", tune="split-k=1")
    np.testing.assert_array_equal(got, 16384 * 1.125**2)


def test_sm_80_takes_bf16(tmp_path):
    x, w = np.float32(np.random.default_rng(0).normal(size=(2, 32, 32)))
    graph = built(lambda g: g.contract(g.input(x), g.constant(w)), None)
    (got,) = run(tmp_path, graph, "sm_80", precision="fp8")
    np.testing.assert_allclose(got, round_to_bf16(x) @ round_to_bf16(w), atol=1e-5)
