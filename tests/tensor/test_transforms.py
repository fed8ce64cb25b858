"""Each transformation gives what the plain program gives, alone and with the others."""

import random

import heddle as hd
import numpy as np
import pytest
from heddle import collectives as c
from heddle import nn
from numpy.testing import assert_allclose, assert_array_equal

from tests.tensor.support import EXAMPLES


def normal(*shape, seed=0):
    return hd.asarray(np.random.default_rng([seed, *shape]).normal(size=shape))


def close(got, want, tolerance=1e-9):
    for a, b in zip(hd.tree.leaves(got), hd.tree.leaves(want), strict=True):
        assert a.shape == b.shape
        assert_allclose(a.numpy(), b.numpy(), tolerance, tolerance)


def looped(f, count, *arguments, axes=None):
    """One call for each example."""
    axes = axes or [0] * len(arguments)
    f = hd.function(f)

    def example(i):
        pairs = zip(arguments, axes, strict=True)
        return [x if axis is None else hd.asarray(x.numpy().take(i, axis)) for x, axis in pairs]

    results = [f(*example(i)) for i in range(count)]
    return hd.tree.map(lambda *xs: hd.asarray(np.stack([x.numpy() for x in xs])), *results)


def shrunk(a):
    return hd.while_loop(lambda a: hd.max(hd.abs(a)) > 0.5, lambda a: hd.sin(a) * 0.7, a)


@hd.custom_vjp
def product(a, b):
    return a * hd.sin(b)


product.defvjp(
    lambda a, b: (product(a, b), (a, b)),
    lambda kept, g: (g * hd.sin(kept[1]), g * kept[0] * hd.cos(kept[1])),
)

# Each takes two matrices of 4 by 4, and gives another.
STEPS = [
    lambda a, b: hd.tanh(a @ b),
    lambda a, b: nn.softmax(a.T) * b[::-1],
    lambda a, b: hd.take(a, hd.argsort(b[0]), axis=0) + hd.sort(b, axis=0),
    lambda a, b: hd.scatter(a, hd.argmax(b[:2], axis=1), b[2:], combine="add"),
    lambda a, b: hd.concat([a[1:], hd.max(b, axis=0)[None]]) + hd.cumulative_sum(b, axis=1) / 4,
    lambda a, b: nn.conv(a[None], hd.stack([b, b.T]), padding="same")[0] / 4,
    lambda a, b: (
        nn.max_pool(a[None], 2, stride=1, padding="same")[0] - hd.pad(b[1:], [(1, 0), (0, 0)])
    ),
    lambda a, b: nn.attention(a, b, b.T, causal=True),
    lambda a, b: hd.cond(a[0, 0] > 0, lambda: hd.log(a[0, 0:1] * (1 + b * b)) @ b, lambda: a - b),
    lambda a, b: shrunk(a) + b,
    lambda a, b: hd.for_loop(0, 2, lambda i, x: hd.sin(x + b[i]), a),
    lambda a, b: hd.scan(lambda h, x: (hd.tanh(h @ b + x),) * 2, b[0], a, reverse=True)[1],
    lambda a, b: hd.remat(lambda: hd.sin(a @ b))(),
    lambda a, b: hd.vmap(lambda u, v: u * hd.sum(v * a), (0, 1), 1)(a, b) / 4,
    product,
]


def program(seed):
    """Every few seeds use all the steps between them."""
    rounds, part = divmod(seed, 5)
    rng = random.Random(rounds)
    steps = rng.sample(STEPS, len(STEPS))[3 * part : 3 * part + 3]

    def run(a, b):
        return sum(
            step(b, a) if (seed + i) % 3 == 0 else step(a, b) for i, step in enumerate(steps)
        )

    return run


SEEDS = range(EXAMPLES or 5)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_batch_and_its_gradients_are_those_of_the_examples(seed):
    f = program(seed)
    axes = [(0, 0), (1, None), (None, 2)][(seed + seed // 5) % 3]
    shapes = [(4, 4) if axis is None else np.insert([4, 4], axis, 3).tolist() for axis in axes]
    a, b = (normal(*shape, seed=seed + i) for i, shape in enumerate(shapes))
    each = hd.value_and_grad(lambda a, b: hd.sum(f(a, b) ** 2), (0, 1))

    @hd.function
    def batched(a, b):
        total = hd.grad(lambda a, b: hd.sum(hd.vmap(f, axes)(a, b) ** 2), (0, 1))(a, b)
        return hd.vmap(each, axes)(a, b), total

    got, totals = batched(a, b)
    want = looped(each, 3, a, b, axes=axes)
    close(got, want)
    for total, terms, axis in zip(totals, want[1], axes, strict=True):
        terms = terms.numpy()
        summed = terms.sum(0) if axis is None else np.moveaxis(terms, 0, axis)
        assert_allclose(total.numpy(), summed, 1e-9, 1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_forward_mode_agrees_with_differences(seed):
    f = hd.function(program(seed))
    a, b, s, t = (normal(4, 4, seed=seed + i).numpy() for i in range(4))
    value, derivative = hd.jvp(f, *hd.tree.map(hd.asarray, ((a, b), (s, t))))
    at = [f(hd.asarray(a + h * s), hd.asarray(b + h * t)).numpy() for h in (-1e-6, 0, 1e-6)]
    assert_allclose(value.numpy(), at[1], 1e-9, 1e-9)
    assert_allclose(derivative.numpy(), (at[2] - at[0]) / 2e-6, 1e-5, 1e-6)


def with_its_own_gradient(f):
    """A custom rule for `a`, and `b` from around it."""

    def run(a, b):
        own = hd.custom_vjp(lambda a: f(a, b))
        own.defvjp(lambda a: (own(a), a), lambda a, g: (hd.grad(lambda a: hd.sum(f(a, b) * g))(a),))
        return own(a)

    return run


def on_two_devices(f):
    def run(a, b):
        both = hd.shard_map(lambda a, b: f(a[0], b)[None], hd.Mesh("x=2"), ("x", None), "x")
        return both(hd.stack([b, a]), b)[1]

    return run


# Each gives a function that means the same.
WRAPPERS = [
    hd.remat,
    with_its_own_gradient,
    lambda f: lambda a, b: hd.scan(lambda _, x: (None, f(x, b)), None, hd.stack([b, a]))[1][1],
    lambda f: lambda a, b: hd.vmap(lambda x: f(a, x))(hd.stack([a, b]))[1],
    on_two_devices,
]


@pytest.mark.parametrize("seed", SEEDS)
def test_transformations_nest_around_branches_and_loops(seed):
    rng = random.Random(seed)
    f = (
        rng.choice([STEPS[8], STEPS[10], STEPS[11]])
        if seed < 5
        else rng.choice(STEPS[:9] + STEPS[10:])
    )
    outer, inner = WRAPPERS[seed % 5], WRAPPERS[(seed + 1 + seed // 5 % 4) % 5]
    with hd.default_mesh(hd.Mesh("x=2")):
        a, b = normal(4, 4, seed=seed), normal(4, 4, seed=seed + 1)
        got, want = (
            hd.function(hd.value_and_grad(lambda a, b, f=f: hd.sum(f(a, b) ** 2), (0, 1)))(a, b)
            for f in (outer(inner(f)), f)
        )
    close(got, want)


def test_an_example_meets_nothing_from_a_branch_that_it_does_not_take():
    table = normal(3)

    def f(i, x):
        found = hd.cond(i < 3, lambda: table[i], lambda: x)
        return hd.cond(
            x > 0, lambda: hd.while_loop(lambda y: y < 9, lambda y: y + x, x), lambda: found
        )

    i, x = hd.asarray([1, 7, 2, -2]), hd.asarray(np.float64([2, -1, 0, np.nan]))
    close(hd.vmap(f)(i, x), looped(f, 4, i, x))
    with pytest.raises(RuntimeError, match="out of range"):
        hd.vmap(lambda i: table[i])(i).wait()


def test_a_batch_takes_trees_and_any_size():
    f = hd.vmap(lambda p, x, scale: {"y": p["w"] @ x * scale, "w": p["w"]}, ({"w": None}, 0, None),
                {"y": 1, "w": None})  # fmt: skip
    w = normal(3, 5)
    before = hd.stats()
    for count in range(2, 9):
        x = normal(count, 5)
        result = f({"w": w}, x, 2)
        assert_allclose(result["y"].numpy(), 2 * w.numpy() @ x.numpy().T)
        assert_array_equal(result["w"].numpy(), w.numpy())
    assert (hd.stats() - before).misses <= 2
    assert hd.vmap(hd.sum)(normal(0, 5)).shape == (0,)


def test_factorizations_and_complex_numbers_are_transformed():
    def f(a, b):
        return hd.fft.fft(hd.linalg.solve(a + 4 * hd.eye(4, dtype=hd.float64), b) * 1j)

    a, b, t = normal(3, 4, 4), normal(4), normal(4, seed=1)
    close(hd.vmap(f, (0, None))(a, b), looped(f, 3, a, b, axes=(0, None)))
    close(hd.jvp(lambda b: f(a[0], b), (b,), (t,))[1], hd.function(f)(a[0], t))


def test_a_split_batch_stays_split():
    mesh = hd.Mesh("x=2")
    x, w = normal(6, 4), normal(4, 3)
    f = hd.vmap(lambda x, w: nn.softmax(x @ w), (0, None))
    placed = hd.relayout(x, hd.Layout(mesh, "x,-")), hd.copy_to_mesh(w, mesh)
    before = hd.stats()
    y = f(*placed)
    assert y.layout == placed[0].layout and (hd.stats() - before).collectives == 0
    close(y, nn.softmax(x @ w))


def test_a_scan_is_its_unrolled_loop():
    steps, traced = hd.Variable(0), []

    def cell(w, state, x):
        h = hd.tanh(state["h"] @ w + x[0] * x[1])
        return {"h": h, "n": state["n"] + 1}, (h * 2, None)

    def scanned(w, h, xs):
        def body(state, x):
            traced.append(1)
            return cell(w, state, x)

        last, (ys, _) = hd.scan(body, {"h": h, "n": 0}, xs)
        return hd.sum(last["h"]) * last["n"] + hd.sum(hd.sin(ys))

    def unrolled(w, h, xs):
        state, total = {"h": h, "n": 0}, 0
        for i in range(9):
            state, (y, _) = cell(w, state, (xs[0][i], xs[1][i]))
            total += hd.sum(hd.sin(y))
        return hd.sum(state["h"]) * state["n"] + total

    arguments = normal(3, 3), normal(3), (normal(9, 3), normal(9))
    got = hd.value_and_grad(scanned, (0, 1, 2))(*arguments)
    close(got, hd.function(hd.value_and_grad(unrolled, (0, 1, 2)))(*arguments))
    assert len(traced) == 1

    _, counts = hd.scan(lambda _, x: (None, steps.assign_add(2).read()), None, length=3)
    assert counts.tolist() == [2, 4, 6] and int(steps) == 6
    last, none = hd.scan(lambda h, x: (h + x, x), normal(3), normal(0, 3))
    assert none.shape == (0, 3) and last.tolist() == normal(3).tolist()


def test_a_number_that_a_scan_carries_takes_the_type_of_its_steps():
    xs = normal(5)
    (total, count), _ = hd.scan(lambda c, x: ((c[0] + x, c[1] + 1), None), (0.1, 0), xs)
    assert (total.dtype, count.dtype) == (hd.float64, hd.int64)
    assert_allclose(total.item(), 0.1 + xs.numpy().sum(), 1e-14)
    halves = hd.function(lambda first: hd.scan(lambda c, i: (c + i / 2, c), first, np.arange(4)))
    assert halves(1)[1].tolist() == [1, 1, 1.5, 2.5]


def test_every_derivative_of_a_kept_result_takes_the_custom_rule():
    def forward(x):
        y = opaque(x)
        return y, 1 - y * y

    opaque = hd.custom_vjp(lambda x: hd.stop_gradient(hd.tanh(x)))
    opaque.defvjp(forward, lambda slope, g: (g * slope,))

    def third(f):
        for _ in range(3):
            f = hd.grad(lambda x, f=f: hd.sum(f(x)))
        return f

    want = hd.function(third(hd.tanh))(normal(3))
    close([third(opaque)(normal(3)), hd.function(third(hd.vmap(opaque)))(normal(3))], [want, want])


def test_a_custom_gradient_replaces_only_that_of_its_arguments():
    def loss(x, w):
        @hd.custom_vjp
        def clipped(x, limit):
            return hd.round(x) * w

        clipped.defvjp(
            lambda x, limit: (clipped(x, limit), limit),
            lambda limit, g: (hd.clip(g, -limit, limit), None),
        )
        return hd.sum(hd.vmap(clipped, (0, None))(x, 0.5) * x)

    x, w = normal(5, 2), normal(2)
    dx, dw = hd.grad(loss, (0, 1))(x, w)
    x, w = x.numpy(), w.numpy()
    assert_allclose(dx.numpy(), np.clip(x, -0.5, 0.5) + np.round(x) * w)
    assert_allclose(dw.numpy(), (np.round(x) * x).sum(0))


def test_a_function_sees_what_a_custom_gradient_reads():
    scale = [2]
    same = hd.custom_vjp(hd.positive)
    same.defvjp(lambda x: (x, None), lambda _, g: (g * scale[0],))
    gradient, x = hd.function(hd.grad(lambda x: same(x))), hd.asarray(1.0)
    assert gradient(x) == 2
    scale[0] = 3
    assert gradient(x) == 3


def test_a_second_derivative_passes_through_every_transformation():
    def f(x):
        return hd.sum(hd.scan(lambda h, _: (hd.remat(product)(h, x), None), x, length=2)[0])

    def plain(x):
        return hd.sum(x * hd.sin(x) ** 2)

    def hessian(f):
        return hd.function(lambda x: hd.vmap(lambda t: hd.jvp(hd.grad(f), (x,), (t,))[1])(basis))

    basis = hd.asarray(np.eye(3))
    close(hessian(f)(normal(3)), hessian(plain)(normal(3)))


@pytest.mark.parametrize("wrap", [lambda f: f, hd.function])
def test_jacobians_and_hessians(wrap):
    w, x = normal(2, 3), normal(3)
    found = wrap(hd.jacobian(lambda s, p: [s * hd.tanh(p["w"] @ p["x"])], 1))(2, {"w": w, "x": x})
    slopes = 2 / np.cosh(w.numpy() @ x.numpy()) ** 2
    by_w = np.diag(slopes)[:, :, None] * x.numpy()
    close(found, [{"w": hd.asarray(by_w), "x": hd.asarray(slopes[:, None] * w.numpy())}])
    split = hd.relayout(w, hd.Layout(hd.Mesh("x=2"), "x,-"))
    second = wrap(hd.hessian(lambda a: hd.sum(a**3)))(split)
    close(second, hd.asarray(np.diag(6 * w.numpy().ravel()).reshape(2, 3, 2, 3)))
    assert hd.hessian(lambda a: a**3)(2.0) == 12


@pytest.mark.parametrize("devices", [2, 3, 8])
def test_a_ring_and_a_roll_move_only_what_changes_hands(devices):
    mesh = hd.Mesh(f"x={devices}")
    rng = np.random.default_rng(devices)
    host = rng.normal(size=(devices * 64, 256))
    x = hd.distribute(host, hd.Layout(mesh, "x,-"))
    pairs = [(i, (i + 1) % devices) for i in range(devices)]
    ring = hd.shard_map(lambda piece: c.ppermute(piece, "x", pairs), mesh, "x", "x")
    for shift, body in [(64, ring), (1, lambda a: hd.roll(a, 1, 0))]:
        traced = hd.function(body)
        assert_array_equal(traced(x).numpy(), np.roll(host, shift, 0))
        assert sum(row.bytes for row in traced.plan().collectives) <= 2 * host[:shift].nbytes
    for rows in rng.integers(2, len(host), 4):
        shift = int(rng.choice([1, -1, rng.integers(rows)]))
        uneven = hd.distribute(host[:rows], x.layout)
        assert_array_equal(hd.roll(uneven, shift, 0).numpy(), np.roll(host[:rows], shift, 0))


def test_devices_see_their_pieces_and_talk():
    mesh = hd.Mesh("x=2,y=3")
    host = np.arange(72.0).reshape(12, 6)

    def body(x):
        assert x.shape == (6, 2) and c.axis_size("y") == 3
        return (
            x * c.axis_index("x") + c.axis_index("y"),
            c.psum(x, "y"),
            c.pmax(x, ("x", "y")),
            c.all_gather(x, "x", 1),
            c.psum_scatter(x, "y"),
            c.all_to_all(x, "y", 0, 1),
            c.ppermute(x, "y", [(0, 1), (1, 2)]),
        )

    layouts = "x,y", "x", None, "-,y", "x+y", "x+y", "x,y"
    results = hd.shard_map(body, mesh, "x,y", layouts)(hd.asarray(host))
    tiles = host.reshape(2, 6, 3, 2)
    wanted = [
        (tiles * np.arange(2)[:, None, None, None] + np.arange(3)[:, None]).reshape(12, 6),
        tiles.sum(2).reshape(12, 2),
        tiles.max((0, 2)),
        tiles.transpose(1, 2, 0, 3).reshape(6, 12),
        tiles.sum(2).reshape(12, 2),
        host,
        np.pad(host, [(0, 0), (2, 0)])[:, :6],
    ]
    for result, want in zip(results, wanted, strict=True):
        assert_array_equal(result.numpy(), want)
    assert results[0].layout == hd.Layout(mesh, "x,y")


def test_a_program_for_one_device_has_the_gradients_of_the_whole():
    mesh = hd.Mesh("x=2,y=2")
    x, w = normal(4, 6), normal(6, 3)
    want = hd.grad(lambda w: hd.mean(hd.sin(x @ w)))(w)
    x, w = hd.relayout(x, hd.Layout(mesh, "x,y")), hd.relayout(w, hd.Layout(mesh, "y,-"))

    def loss(w, x):
        return hd.mean(hd.sin(c.psum(x @ w, "y")))

    whole = hd.shard_map(lambda w, x: c.pmean(loss(w, x), "x"), mesh, ("y", "x,y"), None)
    close(hd.grad(whole)(w, x), want)
    # Inside, each of the two devices along y counts the loss once.
    inside = hd.shard_map(
        lambda w, x: c.pmean(hd.grad(loss)(w, x), "x") / 2, mesh, ("y", "x,y"), "y"
    )
    close(inside(w, x), want)

    before = hd.stats()
    hd.shard_map(lambda x: hd.sort(x, axis=0) @ x.T, mesh, "x,y", "x,y")(x).wait()
    assert (hd.stats() - before).collectives == 0


def test_what_cannot_be_transformed_is_refused():
    x, mesh, total = normal(4, 2), hd.Mesh("x=2"), hd.Variable(np.zeros(2))

    def partly(x):
        return hd.cond(x[0, 0] > 0, lambda: c.psum(x, "x"), lambda: x)

    for words, attempt in {
        "lengths 4 and 2 differ": lambda: hd.vmap(hd.add, (0, 1))(x, x),
        "2 items for 1": lambda: hd.vmap(hd.sin, (0, 0))(x),
        "axis 2 is out of range": lambda: hd.vmap(hd.sin, 2)(x),
        "assigns to a variable": lambda: hd.vmap(lambda x: total.assign_add(x).read())(x),
        "not to have the batch": lambda: hd.vmap(hd.sin, out_axes=None)(x),
        "not to have 'x'": lambda: hd.shard_map(hd.sin, mesh, "x", None)(x),
        "does not split": lambda: hd.shard_map(hd.sin, mesh, "x", "x")(normal(3)),
        "condition differs": lambda: hd.shard_map(partly, mesh, "x", "x")(x),
        "axis named 'x'": lambda: c.psum(x, "x"),
        "the loop carries": lambda: hd.scan(lambda h, x: (h + x, None), x[0, 0], x),
        "the tangent for": lambda: hd.jvp(hd.sin, (x,), (normal(3),)),
    }.items():
        with pytest.raises(ValueError, match=words):
            attempt()
    assert total.tolist() == [0, 0]
