"""Optimizers follow their formulas in float64, on any mesh, in every mode."""

import heddle as hd
import ml_dtypes
import numpy as np
import pytest
from heddle import nn, optim
from numpy.testing import assert_allclose

MESH = hd.Mesh("data=2,model=2")
SHAPES = {"matrix": ((5, 6), "-,model"), "vector": ((3,), "-"), "scalar": ((), [])}


def draw(seed):
    random = np.random.default_rng(seed)
    return {name: random.normal(size=shape).astype("f") for name, (shape, _) in SHAPES.items()}


def placed(arrays):
    return hd.distribute(arrays, {name: hd.Layout(MESH, SHAPES[name][1]) for name in arrays})


def adamw(w, g, state, step, rate):
    state["m"] = 0.8 * state.get("m", 0) + 0.2 * g
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
    spread = np.sqrt(state["v"] / (1 - 0.999**step)) + 1e-8
    return w * (1 - rate * 0.1 * (w.ndim == 2)) - rate * state["m"] / (1 - 0.8**step) / spread


def nesterov(w, g, state, step, rate):
    g = g + 0.1 * w
    state["v"] = 0.9 * state.get("v", 0) + g
    return w - rate * (g + 0.9 * state["v"])


RULES = {
    "adamw": (
        adamw,
        optim.AdamW,
        {"betas": (0.8, 0.999), "weight_decay": lambda _, w: 0.1 * (w.ndim == 2)},
    ),
    "nesterov": (nesterov, optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    "sgd": (lambda w, g, state, step, rate: w - rate * g, optim.SGD, {}),
}


@pytest.mark.parametrize(
    ("name", "plain"), [("adamw", True), ("adamw", False), ("nesterov", False), ("sgd", True)]
)
def test_rules(name, plain):
    rule, kind, options = RULES[name]
    if not plain:
        options = options | {"clip_norm": 4.0, "accumulate": True, "shard_over": "data"}
    weights = hd.tree.map(hd.Variable, placed(draw(0)))
    optimizer = kind(weights, optim.warmup(2, optim.linear_decay(0.1, 4)), **options)
    wanted, states = hd.tree.map(np.float64, draw(0)), {key: {} for key in SHAPES}
    before = hd.stats()
    for step, rate in enumerate([0.05, 0.1, 0.1, 0.075, 0.05], 1):
        gradients = draw(step)
        if not plain:
            optimizer.accumulate(placed(draw(-step % 99)), 3)
        optimizer.update(placed(gradients))
        if not plain:
            gradients = hd.tree.map(lambda a, b: (a + 3 * b) / 4, gradients, draw(-step % 99))
            norm = np.sqrt(sum(np.sum(g * g) for g in gradients.values()))
            gradients = {key: g * min(1, 4 / norm) for key, g in gradients.items()}
        wanted = {k: rule(w, gradients[k], states[k], step, rate) for k, w in wanted.items()}
    assert (hd.stats() - before).misses <= 2
    for key, weight in weights.items():
        assert_allclose(weight.numpy(), wanted[key], 1e-5, 1e-6)
    assert weights["matrix"].layout.dims == (None, "model")
    if name == "adamw":
        assert optimizer.state["mean"]["matrix"].layout.dims == (None if plain else "data", "model")


def test_schedules():
    steps = hd.asarray([0, 5, 10, 20])
    assert_allclose(optim.cosine_decay(3, 10, 1)(steps).numpy(), [3, 2, 1, 1], 1e-6)
    assert_allclose(optim.exponential_decay(8, 5, 0.5)(steps).numpy(), [8, 4, 2, 0.5], 1e-6)
    assert_allclose(optim.warmup(10, 2.0)(steps).numpy(), [0.2, 1.2, 2, 2], 1e-6)


def test_a_master_keeps_small_steps_and_yields_to_an_assignment():
    weight = hd.Variable(np.ones(2, ml_dtypes.bfloat16))
    optimizer, gradient = optim.SGD(weight, 2**-12), hd.ones(2, dtype=hd.bfloat16)
    for _ in range(64):
        optimizer.update(gradient)
    assert (weight.dtype, weight.tolist()) == (hd.bfloat16, [1 - 2**-6] * 2)
    weight[1] = 3
    optimizer.update(gradient)
    assert optimizer.state["master"][""].tolist() == [1 - 65 * 2**-12, 3 - 2**-12]


def test_a_tied_weight_takes_one_step_along_both_gradients():
    weight = hd.Variable(hd.ones(2))
    model = {"a": weight, "b": weight, "frozen": hd.ones(2)}
    optimizer = optim.SGD(model, 1.0, momentum=0.5)
    optimizer.update(hd.grad(lambda m: hd.sum(2 * m["a"] + 3 * m["b"] * m["frozen"]))(model))
    assert (weight.tolist(), list(optimizer.state["velocity"])) == ([-4, -4], ["a"])


def test_a_function_sees_changes_to_layers_and_optimizers():
    model = nn.Sequential(nn.Linear(None, 2, 1), hd.negative)
    optimizer, x = optim.SGD(model, 1.0), hd.ones((1, 2))

    @hd.function
    def step():
        optimizer.update(hd.grad(lambda m: hd.sum(m(x)))(model))

    forward = hd.function(lambda: model(x)[0, 0])
    step()
    optimizer.rate = 10.0
    step()
    assert forward().item() == -33
    model.layers[0].bias = hd.Variable([1.0])
    assert forward().item() == -23


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: optim.SGD({"w": w["w"].read()}, 0.1), "no float Variable"),
        (lambda w: optim.SGD(w, -1), "rate is -1"),
        (lambda w: optim.AdamW(w, betas=(0.9, 1)), "betas"),
        (lambda w: optim.AdamW(w, shard_over="x"), "no axis 'x'"),
        (lambda w: optim.AdamW(w).update({"v": hd.ones(2)}), "trees differ"),
        (lambda w: optim.AdamW(w).update({"w": hd.ones(1)}), r"'w' is \(2,\), but its gradient"),
        (lambda w: optim.AdamW(w).accumulate(w), "accumulate=True"),
        (lambda w: optim.AdamW(w).update(), "no gradients"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call({"w": hd.Variable(hd.ones(2))})
