"""hd.function is traced again when what it read has changed, and not otherwise."""

import collections
import contextvars
import dataclasses
import functools
import gc
import itertools
import random
import sys
import threading
import types
import weakref

import heddle as hd
import numpy as np
import pytest

RATE = 1.0
SETTINGS = {"rate": 1.0, "step": 0}


@pytest.fixture
def x():
    return hd.ones(())


def misses(call, *arguments):
    before = hd.stats()
    call(*arguments)
    return (hd.stats() - before).misses


def read_global():
    return RATE


def closure():
    rate = 1.0

    def change(value):
        nonlocal rate
        rate = value

    return lambda: (lambda: rate)(), change


def attribute(owner):
    owner.rate = 1.0
    return lambda: owner.rate, functools.partial(setattr, owner, "rate")


def item(container, key):
    return lambda: float(container[key]), functools.partial(container.__setitem__, key)


def inherited(on_class):
    class Base:
        rate = 1.0

        @property
        def current(self):
            return self.rate

    class Derived(Base):
        def __call__(self):
            return self.current

    instance = Derived()
    return instance, functools.partial(setattr, Base if on_class else instance, "rate")


def deep():
    layers = [{"inner": (types.SimpleNamespace(rate=1.0),)}]
    return lambda: layers[0]["inner"][0].rate, functools.partial(
        setattr, *layers[0]["inner"], "rate"
    )


def reflected():
    owner, name = Plain(), "rate"
    return lambda: getattr(owner, name, 1.0), functools.partial(setattr, owner, name)


def optional():
    owner = Plain()
    return lambda: getattr(owner, "rate", 1.0), functools.partial(setattr, owner, "rate")


def tensor():
    owner = types.SimpleNamespace(w=hd.ones(()))
    return lambda: owner.w, lambda value: setattr(owner, "w", hd.asarray(value))


def default():
    rates = [1.0]
    return lambda rates=rates: sum(rates), lambda value: rates.append(value - sum(rates))


def partial():
    rates = [1.0]
    return functools.partial(sum, rates), functools.partial(rates.__setitem__, 0)


def context():
    rate = contextvars.ContextVar("rate", default=1.0)
    return rate.get, rate.set


def imported():
    def read():
        import guarded_settings

        return guarded_settings.rate

    module = sys.modules["guarded_settings"] = types.ModuleType("guarded_settings")
    return read, attribute(module)[1]


class Plain:
    pass


class Slotted:
    __slots__ = ("rate",)


ROUTES = {
    "global": lambda: (read_global, functools.partial(globals().__setitem__, "RATE")),
    "closure": closure,
    "attribute": lambda: attribute(Plain()),
    "slot": lambda: attribute(Slotted()),
    "module": lambda: attribute(types.ModuleType("settings")),
    "thread's own": lambda: attribute(threading.local()),
    "class": lambda: inherited(on_class=True),
    "shadowed": lambda: inherited(on_class=False),
    "list": lambda: item([1.0], 0),
    "dict": lambda: item({"a": 1.0}, "a"),
    "UserDict": lambda: item(collections.UserDict(a=1.0), "a"),
    "array": lambda: item(np.ones(3), 1),
    **{
        f.__name__: f
        for f in (deep, reflected, optional, tensor, default, partial, context, imported)
    },
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_change_is_seen(x, route):
    read, change = ROUTES[route]()
    function = hd.function(lambda x: x * read())
    for value in (2.0, 3.0, 1.0):
        function(x)
        assert misses(function, x) == 0
        change(value)
        assert function(x).item() == value


def test_a_callback_of_the_collector_is_no_part_of_a_trace(x):
    def count(phase, details):
        SETTINGS["step"] = SETTINGS["step"] + 1

    function = hd.function(lambda x: (gc.collect(0), -x)[1])
    gc.callbacks.append(count)
    try:
        assert [misses(function, x), misses(function, x)] == [1, 0]
    finally:
        gc.callbacks.remove(count)
        SETTINGS["step"] = 0


def test_changes_that_it_cannot_see_cost_no_trace(x):
    class Trainer:
        def __init__(self):
            self.rate, self.step, self.traces, self.log = 1.0, 0, 0, []
            self.data = np.zeros(2)

        @hd.function
        def __call__(self, x):
            self.traces += 1
            self.log.append("traced")
            x = -x if hasattr(self, "absent") else x
            self.last = x * self.rate * SETTINGS["rate"] * self.data.size
            return x

    trainer = Trainer()
    for step in range(4):
        trainer.step = SETTINGS["step"] = trainer.data[0] = step
        trainer.rate = [1.0, 2.0][step % 2] + 0  # Each of the two keeps its trace.
        trainer(x)
    assert (trainer.traces, trainer.log) == (2, ["traced"] * 2)


@pytest.mark.parametrize("kind", ["counter", "list", "iterator", "generator", "random", "numpy"])
def test_a_body_that_moves_its_own_state_on_runs_each_time(x, kind):
    def source():
        state = types.SimpleNamespace(count=0, log=[])
        numbers, generator = itertools.count(), np.random.default_rng(0)
        random.seed(0)
        np.random.seed(0)

        def advance():
            state.count += 1
            state.log.append(0)

        return {
            "counter": lambda: advance() or (lambda: state.count)(),
            "list": lambda: advance() or (lambda: len(state.log))(),
            "iterator": lambda: next(numbers),
            "generator": lambda: int(generator.integers(1000)),
            "random": lambda: random.randrange(1000),
            "numpy": lambda: np.random.randint(1000),
        }[kind]

    draw = source()
    wanted = [draw() for _ in range(3)]
    draw = source()
    function = hd.function(lambda x: x * draw())
    assert [function(x).item() for _ in range(3)] == wanted


def test_a_gradient_inside_a_function_sees_a_change(x):
    read, change = closure()
    function = hd.function(hd.grad(lambda x: x * read()))
    function(x)
    change(4.0)
    assert function(x).item() == 4


def test_a_debugger_goes_on_tracing(x):
    seen, outer = [], sys.gettrace()

    def tracer(frame, *_):
        seen.append(frame.f_code)

    sys.settrace(tracer)
    try:
        hd.function(lambda x: x * read_global())(x)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(outer)
    assert read_global.__code__ in seen


def test_an_object_takes_its_traces_and_variables_with_it(x):
    class Model:
        def __init__(self):
            self.w = hd.Variable(x)
            self.parts = [types.SimpleNamespace(parent=self)]

        def __eq__(self, other):
            return True

        @hd.function
        def apply(self, x):
            return x * self.parts[0].parent.w, self

    free = hd.function(lambda method, x: method(x)[0])
    model = Model()
    gc.collect()
    before = hd.stats().entries
    assert model.apply(x)[1] is model
    free(model.apply, x)
    assert [misses(model.apply, x), misses(free, model.apply, x)] == [0, 0]
    references = weakref.ref(model), weakref.ref(model.w)
    del model
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert hd.stats().entries == before


@dataclasses.dataclass
class Layer:
    weights: hd.Tensor
    bias = 0.0

    def __post_init__(self):
        self.sizes = {self.weights.size}
        self.doubled = self.weights * 2
        self.mask = self.weights > 0


def test_an_argument_keeps_its_attributes(monkeypatch):
    def loss(layer):
        terms = layer.weights * max(layer.sizes) + layer.doubled + layer.bias
        return hd.sum(hd.where(layer.mask, terms, 0))

    function, layer = hd.function(loss), Layer(hd.ones(2))
    assert function(layer).item() == 8
    assert misses(function, Layer(hd.ones(2))) <= 1
    layer.sizes.add(5)
    assert function(layer).item() == 14
    monkeypatch.setattr(Layer, "bias", 1.0)
    assert function(layer).item() == 16
    for differentiate in (hd.grad(loss), hd.function(hd.grad(loss))):
        gradient = differentiate(layer)
        assert (gradient.weights.tolist(), gradient.doubled.tolist()) == ([5, 5], [1, 1])
    rebuilt = hd.function(lambda x: hd.for_loop(0, 2, lambda _, s: Layer(s.doubled), Layer(x)))
    result = rebuilt(hd.ones(2))
    assert (result.doubled.tolist(), result.sizes) == ([8, 8], {2})


def test_attributes_that_a_branch_cannot_choose_between_are_refused():
    def marked(x, size):
        layer = Layer(x)
        layer.sizes = size
        return layer

    with pytest.raises(ValueError, match="are not fields"):
        hd.function(lambda x: hd.cond(x > 0, lambda: marked(x, 1), lambda: marked(x, 2)))(
            hd.ones(1)
        )


def test_a_subclass_of_dict_keeps_its_attributes(x):
    class Scaled(dict):
        def __init__(self, scale, **items):
            super().__init__(**items)
            self.scale = scale

    function = hd.function(lambda given: given["x"] * given.scale)
    assert [function(Scaled(scale, x=x)).item() for scale in (2, 3)] == [2, 3]


def test_what_a_body_does_to_its_arguments_reaches_the_caller(x):
    @hd.function
    def step(state, layer, log):
        state["inner"]["w"] = state["inner"]["w"] * 2
        layer.weights = layer.weights + 1
        log[:] = [state["inner"]["w"]]
        return state

    inner, layer, log = {"w": x}, Layer(x), [x]
    state = {"inner": inner}
    for _ in range(3):
        assert step(state, layer, log) is state
    assert (inner["w"].item(), layer.weights.item(), log[0].item()) == (8, 4, 8)
    assert misses(step, state, layer, log) == 0


@pytest.mark.parametrize("scalar", [np.int64(100), np.uint8(200), np.float16(0.1), np.float64(0.1)])
def test_a_numpy_scalar_keeps_its_type(scalar):
    def body(x, n):
        return x + n, hd.asarray(n), x * (n // 2), x * (np.float32(2) * n), n

    x, function = hd.asarray(np.int8([100])), hd.function(body)
    for n in (scalar, scalar // 3):
        for got, wanted in zip(function(x, n), body(x, n), strict=True):
            np.testing.assert_array_equal(np.asarray(got), np.asarray(wanted), strict=True)
    assert misses(function, x, scalar // 5) == 0
