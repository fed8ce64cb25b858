"""Trees, the layers that own weights, and losses."""

import collections
import dataclasses

import heddle as hd
import numpy as np
import pytest
from heddle import nn, tree
from numpy.testing import assert_allclose

Pair = collections.namedtuple("Pair", "left right")
RANDOM = np.random.default_rng(0)


@dataclasses.dataclass
class Box:
    item: object


def test_trees():
    nest = {"b": [1, (2, None)], "a": Pair(3, Box(4))}
    assert tree.named(nest) == {"b.0": 1, "b.1.0": 2, "a.left": 3, "a.right.item": 4}
    other = {"a": Pair("x", Box(["y"])), "b": ["z", ("w", None)]}
    assert tree.leaves(tree.map(lambda n, s: str(s * n), nest, other))[:3] == ["z", "ww", "xxx"]
    assert tree.unflatten(nest, "pqrs") == {"b": ["p", ("q", None)], "a": Pair("r", Box("s"))}
    with pytest.raises(ValueError, match=r"trees differ at 'b\.1'"):
        tree.map(max, nest, nest | {"b": [1, (2,)]})
    with pytest.raises(ValueError, match="4 leaves, and not 1"):
        tree.unflatten(nest, [0])
    with pytest.raises(ValueError, match=r"two leaves .* 'a\.b'"):
        tree.named({"a.b": 1, "a": {"b": 2}})


def test_trees_go_where_tensors_do():
    mesh, other = hd.Mesh("x=2"), hd.Mesh("y=2")
    rows = hd.distribute({"a": np.ones(4, "f"), "b": Box([1.0, 2.0])}, hd.Layout(mesh, "x"))
    assert rows["b"].item.tolist() == [1, 2]
    moved = hd.relayout(rows, {"a": hd.Layout(mesh, "-"), "b": Box(hd.Layout(other, "y"))})
    assert [x.layout.dims for x in tree.leaves(moved)] == [(None,), ("y",)]
    assert [x.mesh for x in hd.copy_to_mesh(tree.leaves(moved), other)] == [other, other]
    slope = hd.grad(lambda t: hd.sum(t["a"] * hd.stop_gradient(t)["a"]))(rows)
    assert slope["a"].tolist() == [1] * 4


def test_layers_are_their_functions():
    layout = hd.Layout(hd.Mesh("x=2"), "x,-")
    with hd.default_mesh(layout.mesh):
        model = nn.Sequential(
            nn.Embedding(0, 7, 4),
            nn.Conv(1, 4, 6, [3], padding="same", groups=2),
            nn.GroupNorm(3, 6),
            nn.relu,
            nn.Linear(2, 6, 2, layout=layout),
            nn.LayerNorm(2, epsilon=0.5),
            nn.RMSNorm(2, epsilon=0.25),
        )
    assert model.layers[4].bias.layout.dims == ("x",)
    assert 0.2 < np.abs(model.layers[4].weight.numpy()).max() <= 6**-0.5
    for weight in tree.leaves(model):
        weight.assign(RANDOM.normal(size=weight.shape).astype("f"))
    ids = RANDOM.integers(7, size=(2, 5))

    def spelled(p):
        x = nn.conv(p["layers.0.weight"][ids], p["layers.1.weight"], padding="same", groups=2)
        x = nn.group_norm(x + p["layers.1.bias"], 3, p["layers.2.weight"], p["layers.2.bias"])
        x = nn.relu(x) @ p["layers.4.weight"].T + p["layers.4.bias"]
        x = nn.layer_norm(x, p["layers.5.weight"], p["layers.5.bias"], epsilon=0.5)
        return hd.sum(nn.rms_norm(x, p["layers.6.weight"], epsilon=0.25))

    gradients = hd.function(hd.grad(lambda m: hd.sum(m(ids))))(model)
    wanted = hd.function(hd.grad(spelled))(tree.named(model))
    assert type(gradients) is nn.Sequential
    for name, gradient in tree.named(gradients).items():
        assert_allclose(gradient.numpy(), wanted.pop(name).numpy(), 1e-4, 1e-5)
    assert not wanted


def test_a_layer_of_other_tensors_is_not_traced_again():
    traces = []

    @hd.function
    def descend(model):
        traces.append(None)
        return tree.map(lambda x: x - 1, model)

    model = tree.map(hd.Variable.read, nn.Sequential(nn.RMSNorm(1)))
    assert (descend(descend(descend(model))).layers[0].weight.item(), len(traces)) == (-2, 1)


@pytest.mark.parametrize("smoothing", [0, 0.25])
def test_cross_entropy_ignores_an_index(smoothing):
    logits, labels = RANDOM.normal(size=(4, 3)).astype("f"), np.array([2, -100, 0, -100])
    logits[1] = np.nan
    chances = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    targets = np.eye(3)[[2, 0, 0, 0]] * (1 - smoothing) + smoothing / 3

    @hd.function
    @hd.value_and_grad
    def mean(x, y):
        return nn.cross_entropy(
            x, y, ignore_index=-100, label_smoothing=smoothing, reduction="mean"
        )

    x = hd.distribute(logits, hd.Layout(hd.Mesh("x=2"), "x,-"))
    loss, slope = mean(x, labels)
    assert_allclose(loss.item(), -(targets * np.log(chances))[::2].sum() / 2, 1e-5)
    assert_allclose(slope.numpy(), np.where(labels[:, None] < 0, 0, chances - targets) / 2, 1e-5)
    assert [np.abs(part.numpy()).max() for part in mean(x, labels * 0 - 100)] == [0, 0]
    with pytest.raises(RuntimeError, match="a label lies outside"):
        mean(x, labels - 1)[0].wait()


def test_binary_cross_entropy():
    logits, labels = hd.asarray([0, 100, -100, np.inf, 2, 5]), hd.asarray([0, 0, 0, 1, 0.25, -1])
    loss = hd.function(lambda x: nn.binary_cross_entropy(x, labels, ignore_index=-1))
    assert_allclose(
        loss(logits).numpy(), [np.log(2), 100, 0, 0, np.logaddexp(0, 2) - 0.5, 0], 1e-6, 1e-30
    )
    slope = hd.function(hd.grad(lambda x: hd.sum(loss(x))))(logits)
    assert_allclose(slope.numpy(), [0.5, 1, 0, 0, 1 / (1 + np.exp(-2)) - 0.25, 0], 1e-6, 1e-30)


def test_logsumexp_and_one_hot():
    rows = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 1]])
    got = hd.function(lambda x: nn.logsumexp(x, -1))(hd.asarray(rows))
    assert_allclose(got.numpy(), np.logaddexp(*rows.T), 1e-6)
    assert nn.one_hot([2, -1], 3).tolist() == [[0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize("keys", [3, 64])
def test_a_query_that_a_bool_mask_leaves_no_key_gives_zeros(keys):
    x, mask = hd.ones((keys, 8)), hd.asarray(np.tri(keys, k=-1, dtype=bool))
    assert_allclose(nn.attention(x, x, x, mask=mask).numpy()[:, 0], np.arange(keys) > 0, 1e-6)
