"""Random programs mean the same whether they run eagerly, are traced, or are differentiated."""

import dataclasses
import math
import random
import types

import heddle as hd
import numpy as np
import pytest
from heddle import nn
from numpy.testing import assert_allclose

from tests.tensor.support import EXAMPLES

# Each is smooth everywhere, although it is made of pieces that are not.
SMOOTH = [
    lambda a, b: a * b - b,
    hd.logaddexp,
    lambda a, b: hd.hypot(a, 1.0) - hd.hypot(1 + b * b, a),
    lambda a, b: hd.sin(a % 2 * math.pi) + hd.cos(b % -1 * (2 * math.pi)),
    lambda a, b: hd.prod(hd.stack([a, b]), axis=0) + hd.prod(a),
    lambda a, b: hd.cumulative_prod(a) * b,
    lambda a, b: hd.scatter(a, [0, 2, 0], b, combine="multiply"),
    lambda a, b: hd.asinh(a) + hd.acosh(2 + b * b),
    lambda a, b: hd.std(hd.concat([a, b + 3])) * a,
    lambda a, b: hd.atan2(a, 1 + b * b) + (2 + hd.sin(a)) ** b,
    lambda a, b: hd.where(a > 100, hd.sqrt(-1 - b * b), a),
    lambda a, b: nn.softmax(a) * nn.sigmoid(b),
    lambda a, b: hd.asarray([a[1], b[0], 0.5]),
]
STATEMENTS = ["operation"] * 3 + ["number", "state", "cond", "for_loop", "while_loop"]


@dataclasses.dataclass
class Layer:
    weights: hd.Tensor

    def __post_init__(self):
        self.scale = 1 / self.weights.size


class Program:
    """Statements that each take a pair of vectors and the scalar arguments, and give a new pair."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.settings = types.SimpleNamespace(gain=0.5)
        self.total = hd.Variable(np.zeros(3))
        kinds = ["operation", *self.random.sample(STATEMENTS, 4)]
        self.body = self.block(kinds)

    def block(self, kinds):
        statements = [getattr(self, kind)() for kind in kinds]

        def run(pair, scalars):
            for statement in statements:
                pair = statement(pair, scalars)
            return pair

        return run

    def inner(self):
        return self.block(["operation", self.random.choice(["operation", "number", "state"])])

    def operation(self):
        function = self.random.choice(SMOOTH)
        return lambda pair, _: (pair[1], hd.tanh(function(*pair)))

    def number(self):
        def scaled(pair, scalars):
            narrow = hd.asarray(np.int8(100)) + scalars["count"] * 20  # Must not wrap.
            return pair[0] * (scalars["rate"] * 3) * narrow / 128, pair[1] * self.settings.gain

        return scaled

    def state(self):
        def accumulate(pair, _):
            self.total.assign_add(self.settings.gain)
            return pair[0] * hd.cos(self.total), pair[1]

        return accumulate

    def cond(self):
        taken, other = self.inner(), self.inner()

        def choose(pair, scalars):
            steep = hd.sqrt(pair[0] - pair[0])  # Its derivative is infinite, and nothing uses it.
            pair = hd.cond(scalars["flag"], taken, other, pair, scalars)
            return hd.cond(scalars["flag"] & False, lambda: (steep, steep), lambda: pair)

        return choose

    def loop_body(self):
        body = self.inner()

        def step(state, scalars):
            pair = body(state["pair"], scalars)
            return {"pair": pair, "steep": hd.sqrt(pair[0] - pair[0]), "steps": state["steps"] + 1}

        return step

    def for_loop(self):
        step, count = self.loop_body(), self.random.randrange(3)

        def repeat(pair, scalars):
            first = {"pair": pair, "steep": pair[0], "steps": 0}
            return hd.for_loop(0, count, lambda _, state: step(state, scalars), first)["pair"]

        return repeat

    def while_loop(self):
        step = self.loop_body()

        def repeat(pair, scalars):
            return hd.while_loop(
                lambda state: state["steps"] < scalars["count"],
                lambda state: step(state, scalars),
                {"pair": pair, "steep": pair[0], "steps": 0},
            )["pair"]

        return repeat

    def __call__(self, nest, scalars):
        layer = nest["layers"][0]
        first, second = self.body((nest["x"], layer.weights), scalars)
        return hd.sum(hd.sin(first + 1) + hd.exp(second) * nest["x"]) * layer.scale


def nest_of(point):
    return {"x": hd.asarray(point[0]), "layers": [Layer(hd.asarray(point[1]))]}


def parts_of(nest):
    return hd.stack([nest["x"], nest["layers"][0].weights])


@pytest.mark.parametrize("seed", range(EXAMPLES or 5))
def test_a_program_has_one_meaning(seed):
    program, draw = Program(seed), np.random.default_rng(seed)
    direction = draw.normal(size=(2, 3))

    def slope(nest, scalars):
        return parts_of(hd.grad(program)(nest, scalars))

    def curvature(nest, scalars):
        along = hd.asarray(direction)
        return parts_of(hd.grad(lambda nest: hd.sum(slope(nest, scalars) * along))(nest))

    def run(function, point, scalars):
        """The result, and the state that it leaves."""
        program.total.assign(0)
        return function(nest_of(point), scalars).numpy(), program.total.numpy()

    def difference(function, point, nudge, scalars):
        ends = [run(function, point + side * 1e-6 * nudge, scalars)[0] for side in (1, -1)]
        return (ends[0] - ends[1]) / 2e-6

    traced = {function: hd.function(function) for function in (program, slope, curvature)}
    for count, flag, gain in [(2, True, 0.5), (0, False, 0.5), (2, False, -0.25)]:
        program.settings.gain = gain
        scalars = {"count": np.int64(count), "rate": np.float32(0.3), "flag": hd.asarray(flag)}
        point = draw.choice([0.0, 0.0, 1.0, 1.0, -0.5], (2, 3))  # Zeros and ties.
        value, state = run(program, point, scalars)
        nudges = np.eye(6).reshape(6, 2, 3)
        wanted = {
            program: value,
            slope: np.reshape([difference(program, point, n, scalars) for n in nudges], (2, 3)),
            curvature: difference(traced[slope], point, direction, scalars),
        }
        for function, compiled in traced.items():
            eager = run(function, point, scalars)
            assert_allclose(eager[0], wanted[function], 1e-5, 1e-6, equal_nan=False)
            assert_allclose(eager[1], state, 1e-12)
            for got, expected in zip(run(compiled, point, scalars), eager, strict=True):
                assert_allclose(got, expected, 1e-9, 1e-11, equal_nan=False)


@pytest.mark.parametrize("function", SMOOTH)
def test_second_derivatives_at_zeros_and_ties(function):
    weights = hd.asarray(np.array([1.0, -2.0, 3.5]))
    value = hd.function(lambda x: hd.sum(function(x[0], x[1]) * weights))
    slope = hd.function(hd.grad(value))
    curvature = hd.function(hd.grad(lambda x, along: hd.sum(slope(x) * along)))
    draw = np.random.default_rng(0)
    for _ in range(30):
        point, along = draw.choice([0.0, 0.0, 1.0, -2.0], (2, 3)), draw.normal(size=(2, 3))
        x, ahead, behind = (hd.asarray(point + h * along) for h in (0, 1e-6, -1e-6))
        first = (value(ahead).item() - value(behind).item()) / 2e-6
        assert_allclose(np.sum(slope(x).numpy() * along), first, 1e-5, 1e-6, equal_nan=False)
        second = (slope(ahead).numpy() - slope(behind).numpy()) / 2e-6
        assert_allclose(
            curvature(x, hd.asarray(along)).numpy(), second, 1e-5, 1e-5, equal_nan=False
        )
