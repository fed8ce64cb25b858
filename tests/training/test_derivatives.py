"""Gradients against central differences in float64, on one device and on meshes."""

import heddle as hd
import ml_dtypes
import numpy as np
import pytest
from heddle import nn
from hypothesis import given

from tests.training.support import few_examples, mesh_for, on_one, seeds, spread

M = (3, 4)
IMAGE = (2, 5, 4, 2)
ROWS = np.array([2, 0, 2, -1, 1])
COLUMNS = np.array([[3, 3], [0, 1], [2, 0]])


def each(*functions):
    """Several functions in one compilation."""
    return lambda *x: hd.concat([hd.reshape(f(*x), (-1,)) for f in functions])


def scattered(combine):
    return lambda x, u: hd.scatter(x, ROWS, u, combine=combine)


def branch(x, y):
    def choose(flag):
        return hd.cond(flag, lambda a: hd.sin(a) * y, lambda a: a * a, x)

    return choose(hd.sum(x) > 0) + 2 * choose(hd.sum(x) < 0)


def counted_loop(x, w):
    # The state starts as a tensor that the body also uses, and one part of it never changes.
    def body(i, state):
        return hd.tanh(state[0] @ state[1] + x * i), state[1]

    return hd.for_loop(0, 3, body, (x, w))[0]


def open_loop(x, y):
    return hd.while_loop(lambda s: hd.sum(s) < 200, lambda s: s * 1.5 + hd.sin(s) * y + 1, x)


def nested_loops(x, y):
    def outer(i, s):
        inner = hd.for_loop(0, i, lambda _, t: hd.sin(t) * y, s)
        return hd.cond(i == 1, lambda: inner + x, lambda: inner * x)

    return hd.for_loop(0, 3, outer, x)


def second(function):
    return lambda x, *rest: hd.grad(lambda a: hd.sum(hd.sin(function(a, *rest))))(x)


def regathered(x):
    whole = hd.relayout(x * x, hd.Layout.replicated(x.mesh, 2))
    return hd.relayout(hd.sin(whole), hd.Layout(x.mesh, [None, "x"])) * x


# A function and its operands' shapes. Their elements lie in (0.1, 0.9), and are well apart.
CASES = {
    "arithmetic": (lambda x, y: -x * y + x / y - y + 1 / x, M, (4,)),
    "powers": (each(hd.pow, lambda x, y: x**3 + 2**y, hd.hypot, hd.atan2), M, M),
    "roots": (each(hd.sqrt, hd.rsqrt, hd.square, hd.reciprocal), M),
    "exponentials": (each(hd.exp, hd.expm1, hd.log, hd.log1p, hd.log2, hd.log10, hd.erf), M),
    "circular": (each(hd.sin, hd.cos, hd.tan, hd.asin, hd.acos, hd.atan), M),
    "hyperbolic": (
        each(hd.sinh, hd.cosh, hd.tanh, hd.asinh, hd.atanh, lambda x: hd.acosh(x + 1)),
        M,
    ),
    "kinks": (each(hd.maximum, hd.minimum, hd.logaddexp, lambda x, y: hd.abs(x - y)), M, M),
    "steps": (lambda x, y: hd.floor(x) + hd.sign(x - y) * y + x // y + x % (y * 0.37), M, M),
    "selection": (lambda x, y: hd.where(x > y, x * y, hd.copysign(y, x - y)), M, (3, 1)),
    "activations": (
        lambda x: (
            each(nn.relu, nn.sigmoid, nn.silu, nn.gelu)(6 * x - 3.001)
            + hd.sum(nn.gelu(x, approximate=True))
        ),
        M,
    ),
    "views": (lambda x: hd.reshape(hd.permute_dims(x, (2, 0, 1)), (4, 6)) ** 2, (2, 3, 4)),
    "broadcast": (lambda x: hd.broadcast_to(x, (2, 3, 5)), (3, 1)),
    "slices": (each(lambda x: x[1:, ::2], lambda x: x[::-2, 5:0:-3], lambda x: x[2:2]), (4, 7)),
    "joins": (lambda x, y: hd.pad(hd.concat([x, y, x], axis=1), ((1, 0), (2, 3))), M, (3, 2)),
    "sums": (each(hd.sum, lambda x: hd.mean(x, axis=0), lambda x: hd.std(x, axis=1)), M),
    "extremes": (each(hd.max, lambda x: hd.min(x, axis=0)), M),
    "product": (lambda x: hd.prod(x, axis=1), M),
    "running sum": (lambda x: hd.cumulative_sum(x, axis=1), M),
    "running product": (lambda x: hd.cumulative_prod(x, axis=0), M),
    "sort": (each(hd.sort, lambda x: hd.top_k(x, 2)[0]), M),
    "take": (lambda x: hd.take(x, ROWS, axis=0), M),
    "take along": (lambda x: hd.take_along_axis(x, COLUMNS, axis=1), M),
    "embedding": (lambda x: hd.embedding(x, COLUMNS), (4, 3)),
    **{
        f"scatter {how}": (scattered(how), M, (5, 4))
        for how in ("replace", "add", "multiply", "max")
    },
    "matmul": (hd.matmul, (2, 3, 4), (4, 5)),
    "batched matmul": (hd.matmul, (2, 1, 3, 4), (2, 4, 2)),
    "vector products": (lambda x, v: (x @ v) @ x, M, (4,)),
    "diagonal": (lambda x, y: hd.einsum("iij,jk->ki", x, y), (3, 3, 2), (2, 4)),
    "conv": (lambda x, f: nn.conv(x, f, padding="same"), IMAGE, (3, 2, 2, 3)),
    "strided conv": (
        lambda x, f: nn.conv(x, f, stride=(2, 3), dilation=(2, 1), padding=1, groups=2),
        (2, 6, 5, 4),
        (2, 3, 2, 6),
    ),
    "depthwise conv": (lambda x, f: nn.conv(x, f, stride=2, groups=3), (2, 8, 3), (3, 1, 3)),
    "tiling pools": (each(lambda x: nn.max_pool(x, 2), lambda x: nn.average_pool(x, 2)), IMAGE),
    "sliding max": (lambda x: nn.max_pool(x, (3, 2), stride=(2, 1), padding="same"), IMAGE),
    "sliding mean": (lambda x: nn.average_pool(x, 2, stride=1, dilation=2, padding=1), IMAGE),
    "softmax": (each(nn.softmax, nn.log_softmax, lambda x: nn.softmax(x, 0)), M),
    "cross entropy": (lambda x: nn.cross_entropy(x, np.array([3, 0, 1])), M),
    "norms": (each(nn.layer_norm, nn.rms_norm), M, (4,), (4,)),
    "attention": (lambda *x: nn.attention(*x, causal=True), (2, 3, 4), (3, 4), (2, 3, 2)),
    "relayout": (regathered, M),
    "unused": (lambda x, y: x, M, (2,)),
    "branch": (branch, M, (4,)),
    "counted loop": (counted_loop, M, (4, 4)),
    "open loop": (open_loop, M, (4,)),
    "nested loops": (nested_loops, (4,), (4,)),
    "second of layers": (second(lambda x, w: nn.softmax(hd.tanh(x @ w))), M, (4, 2)),
    "second of a loop": (second(counted_loop), M, (4, 4)),
    "second of an open loop": (second(open_loop), (4,), (4,)),
}


def operands_of(shapes, random):
    sizes = [int(np.prod(shape)) for shape in shapes]
    values = random.permutation(np.linspace(0.1, 0.9, sum(sizes)))
    values += random.uniform(-0.2, 0.2, values.shape) / len(values)
    parts = np.split(values, np.cumsum(sizes)[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def weighted(function):
    """A scalar to which each element of the result counts differently."""

    def scalar(operands):
        y = hd.reshape(function(*operands), (-1,))
        with hd.default_mesh(y.mesh):
            return hd.sum(y * hd.cos(hd.arange(y.size, dtype=y.dtype)))

    return scalar


@pytest.mark.parametrize("name", CASES)
@few_examples
@given(seed=seeds)
def test_matches_finite_differences(name, seed):
    function, *shapes = CASES[name]
    random = np.random.default_rng([seed, *name.encode()])
    arrays = operands_of(shapes, random)
    mesh = mesh_for(seed and int(random.integers(1, 4)))
    operands = [spread(array, mesh, random) for array in arrays]
    compiled = hd.function(hd.value_and_grad(weighted(function)))
    _, gradients = compiled(operands)

    def value_with(index, array):
        moved = list(operands)
        moved[index] = hd.distribute(array, operands[index].layout)
        return float(compiled(moved)[0])

    for index, (array, gradient) in enumerate(zip(arrays, gradients, strict=True)):
        steps = 1e-6 * np.eye(array.size).reshape(-1, *array.shape)
        slopes = [
            (value_with(index, array + h) - value_with(index, array - h)) / 2e-6 for h in steps
        ]
        np.testing.assert_allclose(gradient.numpy().ravel(), slopes, rtol=1e-5, atol=1e-6)
        assert gradient.layout == operands[index].layout


@pytest.mark.parametrize("name", ["arithmetic", "matmul", "branch", "counted loop"])
def test_eager_gradients_are_the_compiled_ones(name):
    function, *shapes = CASES[name]
    random = np.random.default_rng(1)
    operands = [spread(x, mesh_for(3), random) for x in operands_of(shapes, random)]
    gradient = hd.grad(weighted(function))
    for eager, compiled in zip(gradient(operands), hd.function(gradient)(operands), strict=True):
        np.testing.assert_allclose(eager.numpy(), compiled.numpy(), rtol=1e-12, atol=1e-14)
        assert eager.layout == compiled.layout


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-2), (ml_dtypes.bfloat16, 6e-2)]
)
def test_narrower_floats_follow_float64(dtype, tolerance):
    def loss(operands):
        image, taps, weights = operands
        features = nn.max_pool(nn.gelu(nn.conv(image, taps, padding="same")), 2)
        logits = nn.layer_norm(hd.reshape(features, (2, -1))) @ weights
        return hd.sum(nn.cross_entropy(logits, np.array([1, 0])))

    random = np.random.default_rng(0)
    arrays = [random.normal(size=s).astype(dtype) for s in (IMAGE, (3, 3, 2, 8), (32, 5))]
    gradient = hd.function(hd.grad(loss))
    wide = gradient([on_one(x.astype(np.float64)) for x in arrays])
    for got, wanted in zip(gradient([on_one(x) for x in arrays]), wide, strict=True):
        assert got.dtype == dtype
        error = got.numpy().astype(np.float64) - wanted.numpy()
        assert np.linalg.norm(error) <= tolerance * np.linalg.norm(wanted.numpy())


@pytest.mark.parametrize(
    ("function", "at", "wanted"),
    [
        (hd.max, [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: hd.maximum(x, 1.0), [0, 1, 2], [0, 0.5, 1]),
        (nn.relu, [-1, 0, 1], [0, 0, 1]),
        (nn.sigmoid, [-1000, 0, 1000], [0, 0.25, 0]),
        (lambda x: x**2 + x**0, [0, -3], [0, -6]),
        (hd.prod, [2, 0, 3], [0, 6, 0]),
        (hd.prod, [0, 5, 0], [0, 0, 0]),
        (hd.cumulative_prod, [2, 0, 3, 0, 5], [1, 8, 0, 0, 0]),
        (hd.prod, [2**-80, 2**-80, 2**80], [1, 1, 0]),
        (hd.prod, [np.inf, 2], [2, np.inf]),
        (lambda x: hd.prod(hd.reshape(x, (2, 2))), [2, 0, 3, 4], [0, 24, 0, 0]),
        (hd.cumulative_prod, [1, 0, 1e30, 1e30], [1, np.inf, 0, 0]),
        (lambda x: x % 3 + x % -3, [-3, 0, 3], [2, 2, 2]),
        (lambda x: hd.hypot(x, 0.0), [-1e30, 0, 1e-30], [-1, 0, 1]),
        (lambda x: hd.logaddexp(x, 0.0), [-np.inf, 0, 1e30], [0, 0.5, 1]),
        (lambda x: hd.asinh(x * 1e30) + hd.acosh(hd.abs(x) * 1e30), [-2, 1], [0, 2]),
        (lambda x: hd.atan2(x * 1e30, 1e30) + hd.atan2(x * 1e-30, 1e-30), [0, 1], [2, 1]),
        (hd.std, [2, 2, 2], [0, 0, 0]),
        (lambda x: hd.nextafter(x, 9.0), [0, 1], [1, 1]),
        (lambda x: hd.where(x > 0, hd.sqrt(x), x), [-1, 0, 4], [1, 1, 0.25]),
        (lambda x: hd.sqrt(x)[1:] + hd.max(hd.log(x)) + (1 / x)[1], [0, 1], [0, 0.5]),
        (lambda x: hd.maximum(hd.log(x), -1.0), [0, 2], [0, 0.5]),
        (lambda x: x * hd.stop_gradient(x), [2, 3], [2, 3]),
        (lambda x: x * hd.astype(hd.astype(x, hd.int32), x.dtype), [2.5], [2]),
        (lambda x: hd.while_loop(lambda s: hd.sum(s) < 0, hd.square, x), [2, 3], [1, 1]),
        (hd.exp, [], []),
    ],
)
def test_where_differences_cannot_tell(function, at, wanted):
    gradient = hd.function(hd.grad(lambda x: hd.sum(function(x))))
    np.testing.assert_allclose(gradient(on_one(np.float32(at))).numpy(), wanted, atol=1e-6)


def test_a_long_sum_of_halves_does_not_stall():
    bias = on_one(np.zeros(2, np.float16))
    gradient = hd.function(hd.grad(lambda b: hd.sum(hd.broadcast_to(b, (5000, 2)))))
    assert gradient(bias).numpy().tolist() == [5000, 5000]
