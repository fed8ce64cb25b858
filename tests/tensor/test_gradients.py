"""hd.grad, on a tape and in functions, against finite differences."""

import math
from concurrent.futures import ThreadPoolExecutor

import heddle as hd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.tensor.support import examples, extents, meshes, place

A = np.arange(15, dtype=np.float32).reshape(5, 3) / 8
BOTH_WAYS = pytest.mark.parametrize("wrap", [hd.function, lambda f: f], ids=["compiled", "taped"])

UNARY = (
    "abs acos asin asinh atan atanh cos cosh erf exp expm1 log log1p log2 log10 negative "
    "reciprocal rsqrt sin sinh sqrt square tan tanh"
)
BINARY = "add subtract multiply divide pow atan2 hypot logaddexp maximum minimum remainder copysign"


def elementwise(a, b):
    return [
        *(getattr(hd, name)(a) for name in UNARY.split()),
        *(getattr(hd, name)(a, b[0]) for name in BINARY.split()),
        hd.acosh(b + 1),
        hd.clip(a, 0.3, b),
        hd.where(a > b, a * b, 2.0),
    ]


def movement(a, b):
    ids = [[0, -1], [0, 0]]
    return [
        hd.reshape(a, (-1,)),
        hd.concat([a, b * 2], axis=1).T,
        hd.roll(a, 2, axis=0)[::-2],
        hd.tile(b, (2, 1)),
        hd.pad(a, 1, constant_values=b[0, 0]),
        hd.tril(a),
        hd.take(a, ids, axis=0),
        a[ids, [0, -1]],
        hd.scatter(a, [0], b[-1]),
        hd.scatter(a, ids, b[0], combine="add"),
        hd.sort(b, axis=0),
    ]


def reductions(a, b):
    return [
        hd.sum(a, axis=0),
        hd.prod(a, axis=1),
        hd.max(a, axis=0),
        hd.min(b),
        hd.mean(a * b),
        hd.std(hd.concat([a, b]), axis=0),
        hd.cumulative_sum(a, axis=0),
        hd.cumulative_prod(b, axis=1),
        hd.diff(a, axis=0),
        a @ b.T,
        hd.vecdot(a, b),
    ]


def control_flow(a, b):
    looped = hd.for_loop(0, 3, lambda i, y: hd.sin(y * b), a)
    grown = hd.while_loop(lambda y: hd.sum(y) < 4 * a.size, lambda y: y * (1 + b), a)
    return [looped, grown, hd.cond(hd.sum(a) > hd.sum(b), lambda: a * a, lambda: a * b)]


def weighted(terms):
    """A scalar in which every element of every term counts differently."""
    return sum(
        hd.sum(term * hd.reshape(hd.cos(hd.arange(n, n + term.size, dtype=hd.float64)), term.shape))
        for n, term in enumerate(terms)
    )


@pytest.mark.parametrize("family", [elementwise, movement, reductions, control_flow])
@examples(1)
@given(st.data(), meshes, extents(5, 1), extents(3, 1), st.integers(0, 1000))
def test_against_finite_differences(family, data, mesh, rows, columns, seed):
    random = np.random.default_rng(seed)
    hosts = random.uniform(0.1, 0.9, (2, rows, columns))
    tensors = place(data, mesh, *hosts)
    both = hd.function(hd.value_and_grad(lambda a, b: weighted(family(a, b)), (0, 1)))
    _, gradients = both(*tensors)
    assert [gradient.layout for gradient in gradients] == [x.layout for x in tensors]

    def value(point):
        return both(*(hd.distribute(p, x.layout) for p, x in zip(point, tensors, strict=True)))[
            0
        ].item()

    step = 1e-7
    nudges = step * np.eye(hosts.size).reshape(-1, *hosts.shape)
    slopes = [(value(hosts + nudge) - value(hosts - nudge)) / (2 * step) for nudge in nudges]
    assert_allclose([g.numpy() for g in gradients], np.reshape(slopes, hosts.shape), 1e-5, 1e-5)


@pytest.fixture
def x():
    return hd.distribute(A, hd.Layout(hd.Mesh({"x": 2, "y": 2}), ["x", "y"]))


@BOTH_WAYS
def test_nests_auxiliary_results_and_layouts(x, wrap):
    w = hd.Variable(A.T, hd.Layout(x.mesh, [None, ("y", "x")]))

    def loss(parameters, scale):
        y = parameters["x"] @ parameters["w"]
        return scale * hd.sum(y * hd.stop_gradient(y)), {"y": y}

    differentiated = wrap(hd.value_and_grad(loss, has_aux=True))
    parameters = {"x": x, "w": w, "unused": [x]}
    (value, aux), gradients = differentiated(parameters, 0.5)
    y = A @ A.T
    assert_allclose(value.item(), 0.5 * np.sum(y * y), 1e-6)
    assert_allclose(aux["y"].numpy(), y)
    assert_allclose(gradients["x"].numpy(), 0.5 * y @ A, 1e-6)
    assert_allclose(gradients["w"].numpy(), 0.5 * A.T @ y, 1e-6)
    assert_array_equal(gradients["unused"][0].numpy(), 0 * A)
    assert [gradients["w"].layout, gradients["unused"][0].layout] == [w.layout, x.layout]
    before = hd.stats()
    differentiated(parameters, 0.25)
    assert (hd.stats() - before).misses == 0


def test_a_tape_follows_python_and_compiled_functions(x):
    cube = hd.function(lambda y, scale: y * y * y * scale)

    def loss(y):
        while hd.max(y).item() < 5:
            y = y * 2
        return hd.sum(cube(y, 2.0)[y > 4])

    assert_allclose(hd.grad(loss)(x).numpy(), np.where(A > 1, 6 * 64 * A * A, 0), 1e-6)


@BOTH_WAYS
def test_second_derivatives(wrap):
    assert_allclose(wrap(hd.grad(hd.grad(hd.sin)))(0.5).item(), -np.sin(0.5), 1e-6)
    # The inner derivative is taken for y alone, although both have one value.
    assert wrap(hd.grad(lambda x: x * hd.grad(lambda y: x * y)(x)))(3.0).item() == 6


@BOTH_WAYS
def test_gradients_cross_meshes(x, wrap):
    far = hd.Layout(hd.Mesh({"z": 3}, devices=[4, 5, 6]), ["z", None])

    def loss(x, w):
        there = hd.relayout(x * x, far) * w
        return hd.sum(hd.copy_to_mesh(there, x.mesh) * x)

    for_x, for_w = wrap(hd.grad(loss, (0, 1)))(x, hd.distribute(A + 1, far))
    assert (for_x.layout, for_w.layout) == (x.layout, far)
    assert_allclose(for_x.numpy(), 3 * A * A * (A + 1), 1e-6)
    assert_allclose(for_w.numpy(), A**3, 1e-6)


@BOTH_WAYS
def test_refusals(x, wrap):
    with pytest.raises(ValueError, match=r"gives float32\[5, 3\], and not a float scalar"):
        wrap(hd.grad(hd.sin))(x)
    with pytest.raises(ValueError, match="parameter 0 is int64"):
        wrap(hd.grad(hd.sin))(1)
    with pytest.raises(ValueError, match="not distinct ones of 1 arguments"):
        wrap(hd.grad(hd.sum, 1))(x)


def on_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.parametrize(
    "route",
    [
        np.mean,
        np.from_dlpack,
        lambda y: np.array([y, y]),
        lambda y: math.exp(y[0, 0]),
        lambda y: hd.pack(hd.unpack(y), y.layout),
        lambda y: np.asarray(hd.unpack(y)[0]),
        lambda y: hd.sparse_pack([[0], [1], [2]], y[0], (3,), hd.Layout(y.mesh, [None])),
        lambda y: on_another_thread(lambda: np.asarray(y)),
    ],
)
def test_a_tape_refuses_a_way_out_that_nobody_asked_for(x, route):
    with pytest.raises(TypeError, match="would lose its gradient"):
        hd.grad(lambda y: [route(y * 2), hd.sum(y)][1])(x)


@pytest.mark.parametrize(
    "work",
    [
        hd.sin,
        hd.function(hd.sin),
        hd.grad(hd.sum),
        lambda y: hd.copy_to_mesh(y, hd.Mesh("z=1")),
    ],
)
def test_a_tape_refuses_work_on_another_thread(x, work):
    with pytest.raises(ValueError, match="another thread"):
        hd.grad(lambda y: hd.sum(on_another_thread(lambda: work(y))))(x)


def test_a_tape_allows_what_is_explicit_and_carries_the_rest(x):
    def loss(y):
        seen = on_another_thread(lambda: (y.numpy(), hd.sum(hd.stop_gradient(y)).item()))
        assert (seen[0].sum(), seen[1], np.sum(x)) == (y.numpy().sum(),) * 3
        listed = hd.asarray([[y[0, 0], 1.0], [y[0, 1] * 2, y[0, 0]]])
        return hd.sum(listed) + hd.sum(hd.from_dlpack(y)) + hd.sum(hd.distribute([y[1, 0]], row))

    row = hd.Layout(x.mesh, [None])
    value, gradient = hd.value_and_grad(loss)(x)
    assert gradient.tolist()[:2] == [[3, 3, 1], [2, 1, 1]]
    assert float(on_another_thread(lambda: value * 1)) == np.asarray(value)


@BOTH_WAYS
def test_what_control_flow_leaves_unused_has_no_say_in_the_gradient(wrap):
    def loss(w, count):
        def step(_, state):
            # The second is needed from the step before, but not from the last, where it is NaN.
            return state[0] - 1 + 0 * state[1], hd.log(state[0] - 1.5) @ w

        unused = hd.log(-w) @ w
        last = hd.for_loop(0, count, step, (w * 3, w))[0]
        return hd.sum(hd.cond(count < 0, lambda: unused, lambda: last))

    gradient = wrap(hd.grad(loss))
    for count in (0, 1, 3):
        assert gradient(hd.ones((1, 1)), hd.asarray(count)).item() == 3
