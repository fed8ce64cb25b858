"""Operators on values and sizes at which a naive formula overflows, wraps or drifts."""

import numpy as np
import pytest

from tests.differential.engines import run_heddle
from tests.tflite_builder import Model, Quantization, options

NAN, INF = np.nan, np.inf


@pytest.fixture(params=["default", "optimize=0", "exact=1", "symbolic"])
def run(request, tflite_library, tmp_path):
    """Gives what build(graph, input) computes from `array`."""

    def once(build, array, quantization=None, resizable=(0,)):
        model = Model()
        settings = {"cache-dir": str(tmp_path)}
        shape, signature = array.shape, None
        if request.param == "symbolic":
            signature = [-1 if axis in resizable else size for axis, size in enumerate(shape)]
            shape = [size + (axis in resizable) for axis, size in enumerate(shape)]
        elif "=" in request.param:
            settings.update([request.param.split("=")])
        x = model.main.input(shape, array.dtype.name, quantization, signature=signature)
        model.main.output(build(model.main, x))
        return run_heddle(model.serialize(), [[array]], tflite_library, settings)[0][0]

    return once


def apply(graph, name, x, *operands, fields=None):
    return graph.op(name, [x, *operands], graph.tensor(x.dtype, (), x.quantization), fields)


def along(name, axes, table="Reducer"):
    return lambda g, x: apply(g, name, x, g.constant(np.int32(axes)), fields=options(table))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 1e-3)])
def test_softplus_is_accurate_everywhere(run, dtype, tolerance):
    def softplus(g, x):
        one = g.constant(np.ones((), dtype))
        return apply(g, "LOG", apply(g, "ADD", one, apply(g, "EXP", x), fields=options("Add")))

    x = np.array([-INF, -60, -9, -1, 0, 0.5, 12, 89, 6e4, INF, NAN], dtype)
    with np.errstate(invalid="ignore"):
        want = np.logaddexp(x.astype(float), 0).astype(dtype)
    np.testing.assert_allclose(run(softplus, x), want, rtol=tolerance)


def test_the_logarithm_of_two_exponentials_does_not_overflow(run):
    def build(g, x):
        terms = [apply(g, "EXP", y) for y in (x, g.constant(np.float32([[200], [-300]])))]
        return apply(g, "LOG", apply(g, "ADD", *terms, fields=options("Add")))

    x = np.float32([[-301, 0, 199, 200, 500]])
    want = np.logaddexp(x, [[200], [-300]]).astype("float32")
    np.testing.assert_allclose(run(build, x, resizable=[1]), want, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 1e-3)])
def test_the_logarithm_of_a_sum_of_exponentials_does_not_overflow(run, dtype, tolerance):
    x = np.random.default_rng(0).normal(0, 3, (5, 40, 30)).astype(dtype)
    x[0] += 500
    x[1] -= 500
    x[2], x[3, 7], x[4, 0, 0] = -INF, -INF, INF
    got = run(lambda g, x: apply(g, "LOG", along("SUM", [1, 2])(g, apply(g, "EXP", x))), x)
    want = np.logaddexp.reduce(x.reshape(5, -1).astype(float), 1)
    np.testing.assert_allclose(got, want, rtol=tolerance)


@pytest.mark.parametrize(("name", "sign"), [("ARG_MAX", 1), ("ARG_MIN", -1)])
def test_nan_is_never_the_extreme(run, name, sign):
    def build(g, x):
        return g.op(name, [x, g.constant(np.int32(1))], g.tensor("int32"))

    rows = np.float32([[NAN, 1, 5, 5], [2, NAN, 3, 1], [NAN, NAN, -INF, NAN], [NAN] * 4])
    assert run(build, sign * rows).tolist() == [2, 2, 2, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_subnormal_counts_as_zero(run, dtype):
    x = np.finfo(dtype).smallest_subnormal * np.array([1, 77, 4e6, -5] * 5, dtype)
    assert np.isneginf(run(lambda g, x: apply(g, "LOG", x), x)).all()
    root = run(lambda g, x: apply(g, "POW", x, g.constant(np.array(0.01, dtype))), x)
    assert not root.any()


@pytest.mark.parametrize(
    ("dtype", "side", "value", "zero"), [("uint8", 2950, 251, 3), ("int16", 270, -32000, 0)]
)
def test_quantized_sums_do_not_wrap(run, dtype, side, value, zero):
    def pool(g, x):
        fields = options(
            "Pool2D", padding=1, strideH=1, strideW=1, filterHeight=side, filterWidth=side
        )
        return apply(g, "AVERAGE_POOL_2D", x, fields=fields)

    x, scale = np.full((1, side, side, 1), value, dtype), Quantization(0.5, zero)
    assert run(along("MEAN", [1, 2]), x, scale, [1]).item() == value
    assert run(pool, x, scale).item() == value
    extreme = np.iinfo(dtype).max if value > 0 else np.iinfo(dtype).min
    assert run(along("SUM", [1, 2]), x, scale, [1]).item() == extreme


def test_int16_softmax_of_a_long_flat_row(run):
    def build(g, x):
        shares = g.tensor("int16", (), Quantization(2**-15))
        return g.op("SOFTMAX", [x], shares, options("Softmax", beta=1))

    assert run(build, np.zeros((1, 140_000), "int16"), Quantization(1e-3)).max() <= 1


def test_the_mean_of_64_bit_integers_is_exact(run):
    rows = np.random.default_rng(0).integers(-(2**63), 2**63, (40, 7), "int64")
    rows[0], rows[1], rows[2] = 2**63 - 1, -(2**63), [-1, 0, 0, 0, 0, 0, -7]
    sums = [sum(row) for row in rows.tolist()]
    want = [total // 7 if total > 0 else -(-total // 7) for total in sums]
    assert run(along("MEAN", [1]), rows, resizable=[1]).tolist() == want


def test_buckets_tell_large_integers_apart(run):
    def build(g, x):
        fields = options("Bucketize", boundaries=[-0.5, 2.0**25, 2.0**60, INF])
        return g.op("BUCKETIZE", [x], g.tensor("int32"), fields)

    x = np.int64([-1, 0, 2**25 - 1, 2**25, 2**60 - 1, 2**60, 2**63 - 1])
    assert run(build, x).tolist() == [0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1_000_003,), [0]),
        ((200_001, 9), [0]),
        ((3, 70, 5001), [0, 1, 2]),
        ((50_001, 3, 5), [0, 1]),
    ],
)
def test_long_sums_do_not_drift(run, shape, axes):
    got = run(along("MEAN", axes), np.full(shape, 0.1, "float32"))
    np.testing.assert_allclose(got, 0.1, rtol=2e-6)


def test_a_running_sum_does_not_drift(run):
    x = np.full((300_000, 2), 0.1, "float32")
    got = run(along("CUMSUM", 0, "Cumsum"), x)
    np.testing.assert_allclose(got, x.cumsum(0, float), rtol=1e-7)


def test_a_segment_sum_does_not_drift(run):
    def build(g, x):
        segments = g.constant(np.arange(200_000, dtype="int32") % 2)
        return apply(g, "UNSORTED_SEGMENT_SUM", x, segments, g.constant(np.int32(2)))

    got = run(build, np.full((200_000, 2), 0.1, "float32"), resizable=[1])
    np.testing.assert_allclose(got, 10_000, rtol=1e-7)


@pytest.mark.parametrize("units", [1, 5])
def test_a_deep_product_does_not_drift(run, units):
    def build(g, x):
        weights = g.constant(np.ones((units, 300_001), "float32"))
        return apply(g, "FULLY_CONNECTED", x, weights, None, fields=options("FullyConnected"))

    got = run(build, np.full((2, 300_001), 0.1, "float32"))
    np.testing.assert_allclose(got, 30_000.1, rtol=5e-6)


@pytest.mark.parametrize(("taps", "stride"), [(3, 2), (2, 3), (5, 3)])
def test_a_transposed_convolution_spreads_nan_over_its_filter_only(run, taps, stride):
    size = 4 * stride + taps

    def build(g, x):
        weights = g.constant(np.ones((3, taps, taps, 2), "float32"))
        operands = [g.constant(np.int32([1, size, size, 3])), weights, x]
        fields = options("TransposeConv", padding=1, strideH=stride, strideW=stride)
        return g.op("TRANSPOSE_CONV", operands, g.tensor("float32"), fields)

    x, want = np.zeros((1, 5, 5, 2), "float32"), np.zeros((1, size, size, 3))
    x[0, 1, 2, 1] = want[0, stride : stride + taps, 2 * stride : 2 * stride + taps] = NAN
    np.testing.assert_array_equal(run(build, x, resizable=[]), want)
