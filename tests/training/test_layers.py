"""einsum, network layers and random values against NumPy."""

import math
import subprocess
import sys

import heddle as hd
import ml_dtypes
import numpy as np
import pytest
from heddle import nn
from hypothesis import given
from numpy.lib.stride_tricks import sliding_window_view

from tests.training.support import few_examples, mesh_for, on_one, seeds, spread

TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12, np.float16: 4e-3, ml_dtypes.bfloat16: 3e-2}
MASK = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 0, 0, 0]], bool)


def softmax(x, axis=-1):
    exps = np.exp(x - x.max(axis, keepdims=True))
    return exps / exps.sum(axis, keepdims=True)


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def attention(q, k, v, seen, scale=0.5):
    return softmax(np.where(seen, q @ k.mT * scale, -1e30)) @ v * seen.any(-1, keepdims=True)


def windows(x, size, stride, padding, dilation=(1, 1), fill=0.0):
    """[N, down, across, C, taps, taps]."""
    padded = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    reach = [(s - 1) * d + 1 for s, d in zip(size, dilation, strict=True)]
    view = sliding_window_view(padded, reach, (1, 2))
    return view[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def grouped_conv(x, f):
    view = windows(x, (3, 2), (2, 1), [(1, 1), (0, 2)], (1, 2))
    halves = zip(np.split(view, 2, 3), np.split(f, 2, 3), strict=True)
    return np.concatenate([np.einsum("nhwcij,ijcf->nhwf", a, b) for a, b in halves], -1)


def einsum(subscripts, *shapes):
    return lambda *x: hd.einsum(subscripts, *x), lambda *x: np.einsum(subscripts, *x), *shapes


IMAGE = (2, 6, 7, 4)
SAME = [(0, 1), (1, 1)]
CASES = {
    "relu": (nn.relu, lambda x: np.maximum(x, 0), (3, 5)),
    "sigmoid": (lambda x: nn.sigmoid(x * 64), lambda x: (1 + np.tanh(x * 32)) / 2, (3, 5)),
    "silu": (nn.silu, lambda x: x / (1 + np.exp(-x)), (3, 5)),
    "gelu": (nn.gelu, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2, (3, 5)),
    "tanh gelu": (
        lambda x: nn.gelu(x, approximate=True),
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
        (3, 5),
    ),
    "softmax": (lambda x: nn.softmax(x * 128), lambda x: softmax(x * 128), (3, 19)),
    "log softmax": (lambda x: nn.log_softmax(x, 0), lambda x: np.log(softmax(x, 0)), (5, 3)),
    "cross entropy": (
        lambda x: nn.cross_entropy(x, np.array([4, 0, 2])),
        lambda x: -np.log(softmax(x))[range(3), [4, 0, 2]],
        (3, 5),
    ),
    "layer norm": (nn.layer_norm, lambda x, s, b: standardized(x, -1) * s + b, (3, 9), 9, 9),
    "batch norm": (
        lambda x, b: nn.layer_norm(x, bias=b, axis=(1, 0)),
        lambda x, b: standardized(x, (0, 1)) + b,
        (3, 4, 5),
        5,
    ),
    "rms norm": (
        lambda x, s: nn.rms_norm(x, s, epsilon=0.5),
        lambda x, s: x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * s,
        (3, 9),
        9,
    ),
    "group norm": (
        lambda x: nn.group_norm(x, 2),
        lambda x: standardized(x.reshape(2, 42, 2, 2), (1, 3)).reshape(IMAGE),
        IMAGE,
    ),
    "causal attention": (
        lambda *x: nn.attention(*x, causal=True),
        lambda *x: attention(*x, np.tri(5, dtype=bool)),
        *[(2, 3, 5, 4), (2, 1, 5, 4), (2, 1, 5, 6)],
    ),
    "masked attention": (
        lambda *x: nn.attention(*x, mask=MASK, scale=0.25),
        lambda *x: attention(*x, MASK, 0.25),
        *[(2, 3, 4), (2, 5, 4), (2, 5, 2)],
    ),
    "biased attention": (
        lambda q, k, v, bias: nn.attention(q, k, v, mask=bias),
        lambda q, k, v, bias: softmax(q @ k.T / 2 + bias) @ v,
        *[(3, 4), (5, 4), (5, 2), 5],
    ),
    "conv": (
        lambda x, f: nn.conv(x, f, stride=2, padding="same"),
        lambda x, f: np.einsum("nhwcij,ijcf->nhwf", windows(x, (3, 3), (2, 2), SAME), f),
        *[IMAGE, (3, 3, 4, 5)],
    ),
    "grouped conv": (
        lambda x, f: nn.conv(x, f, stride=(2, 1), dilation=(1, 2), padding=[1, (0, 2)], groups=2),
        grouped_conv,
        *[IMAGE, (3, 2, 2, 6)],
    ),
    "max pool": (
        lambda x: nn.max_pool(x, 3, stride=2, padding="same"),
        lambda x: windows(x, (3, 3), (2, 2), SAME, fill=-np.inf).max((4, 5)),
        IMAGE,
    ),
    "average pool": (
        lambda x: nn.average_pool(x, (2, 3), padding=1),
        lambda x: np.nanmean(windows(x, (2, 3), (2, 3), [(1, 1)] * 2, fill=np.nan), (4, 5)),
        IMAGE,
    ),
    "einsum of heads": einsum("bqhd,bkhd->bhqk", (2, 3, 2, 4), (2, 5, 2, 4)),
    "einsum of three": einsum("ij, jk, kl", (5, 2), (2, 6), (6, 1)),
    "einsum of diagonals": einsum("iji,kkj->ik", (3, 2, 3), (4, 4, 2)),
    "einsum with dots": einsum("...ab,b...c->c...", (2, 1, 3, 4), (4, 5, 2)),
    "outer einsum": einsum("bi,Bb,->biB", (2, 3), (4, 1), ()),
    # Large enough for the transposed side to be copied into panels.
    "transposed product": einsum("bki,bkj->bij", (2, 131, 32), (2, 131, 70)),
    "empty einsum": einsum("ij,jk->ik", (2, 0), (0, 3)),
}


@pytest.mark.parametrize("name", CASES)
@few_examples
@given(seed=seeds)
def test_matches_numpy(name, seed):
    function, reference, *shapes = CASES[name]
    random = np.random.default_rng([seed, *name.encode()])
    dtype = list(TOLERANCES)[seed and random.integers(4)]
    arrays = [np.asarray(random.normal(size=shape)).astype(dtype) for shape in shapes]
    mesh = mesh_for(seed and int(random.integers(1, 4)))
    got = hd.function(function)(*(spread(array, mesh, random) for array in arrays))
    wanted = reference(*(array.astype(np.float64) for array in arrays))
    assert (got.dtype, got.shape) == (dtype, wanted.shape)
    margin = TOLERANCES[dtype] * np.abs(wanted).max()
    np.testing.assert_allclose(got.numpy().astype(np.float64), wanted, rtol=0, atol=margin)


def test_integers_and_bools_keep_their_types():
    x = np.arange(-12, 12).reshape(2, 4, 3)
    for dtype in (np.int8, np.uint16, np.int64, np.bool_):
        typed = x.astype(dtype)
        product = hd.einsum("bij,bik->jk", on_one(typed), on_one(typed)).numpy()
        np.testing.assert_array_equal(product, np.einsum("bij,bik->jk", typed, typed), strict=True)
        pooled = nn.max_pool(on_one(typed), 3, padding="same").numpy()
        np.testing.assert_array_equal(pooled, typed.reshape(2, 2, 2, 3).max(2), strict=True)


def test_nan_reaches_what_depends_on_it():
    x = on_one(np.float32([[[1], [np.nan], [2], [3]]]))
    np.testing.assert_array_equal(nn.max_pool(x, 2).numpy().ravel(), [np.nan, 3])
    np.testing.assert_array_equal(nn.relu(x).numpy(), x.numpy())
    assert np.isnan(nn.softmax(x, 1).numpy()).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: hd.einsum("ijk,ijk", x), "names 2 operands, not 1"),
        (lambda x: hd.einsum("ij", x), "'ij' does not fit"),
        (lambda x: hd.einsum("iij", x), "'i' stands for both 2 and 3"),
        (lambda x: hd.einsum("ijk->il", x), "'l' repeats, or is in no operand"),
        (lambda x: hd.einsum("i...->i", x), "lacks the '...'"),
        (lambda x: hd.einsum("i1k", x), "only letters"),
        (lambda x: nn.softmax(x, 3), "axis"),
        (lambda x: nn.conv(x, x), "cannot convolve"),
        (lambda x: nn.conv(x[0], x), r"expected \[N, spatial"),
        (lambda x: nn.max_pool(x, 2, stride=0), "strides of at least 1"),
        (lambda x: nn.max_pool(x, (2, 2)), "needs 1 window sizes"),
        (lambda x: nn.max_pool(x, 2, padding="full"), "'valid', 'same'"),
        (lambda x: nn.group_norm(x, 3), "do not make 3 groups"),
        (lambda x: nn.attention(x, x.mT, x), "do not fit together"),
        (lambda x: nn.cross_entropy(x, np.array([0, 1])), "a label for each row|label for each"),
        (lambda x: hd.random.dropout(0.5, x, 0.1), "a seed is one integer"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, IndexError), match=message):
        call(on_one(np.ones((2, 3, 4), np.float32)))


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_that_is_no_class_fails(label):
    loss = nn.cross_entropy(on_one(np.ones((2, 3), np.float32)), np.array([0, label]))
    with pytest.raises(RuntimeError, match=r"cross_entropy: a label lies outside \[0, 3\)"):
        loss.wait()


DRAWS = {
    "uniform": lambda seed, **where: hd.random.uniform(seed, (5, 7), **where),
    "normal": lambda seed, **where: hd.random.normal(seed, (5, 7), **where),
    "integers": lambda seed, **where: hd.random.integers(seed, (5, 7), -9, 1000, **where),
}


@pytest.mark.parametrize("name", DRAWS)
def test_random_values_depend_on_the_seed_alone(name):
    draw, mesh = DRAWS[name], mesh_for(2)
    wanted = draw(7, layout=hd.Layout.replicated(mesh_for(0), 2)).numpy()
    for dims in (["x", "y"], [None, ("y", "x")]):
        layout = hd.Layout(mesh, dims)
        drawn = draw(7, layout=layout)
        assert drawn.layout == layout
        np.testing.assert_array_equal(drawn.numpy(), wanted)
    before = hd.stats()
    assert (draw(8, layout=layout).numpy() != wanted).mean() > 0.9
    spent = hd.stats() - before
    assert (spent.misses, spent.collectives) == (0, 0)


def test_random_integers_do_not_wrap_into_their_type():
    for low, high in [(-5, -1), (0, -1)]:
        with pytest.raises(RuntimeError, match="is empty, or beyond uint64"):
            hd.random.integers(1, 3, low, high, dtype=hd.uint64).wait()
    with pytest.raises(ValueError, match="256 does not fit uint8"):
        hd.random.permutation(1, 257, dtype=hd.uint8)
    assert sorted(hd.random.permutation(1, 256, dtype=hd.uint8).tolist()) == list(range(256))


def test_the_generator_is_threefry():
    # Random123's known answer for a key and a counter of zeros is 6b200159 99ba4efe.
    with hd.default_mesh(mesh_for(0)):
        first = hd.random.uniform(0, 1, dtype=hd.float64).numpy()[0]
    assert first == (0x6B20015999BA4EFE >> 11) / 2**53


def test_distributions():
    count = 40_000
    margin = 4 / count**0.5
    with hd.default_mesh(mesh_for(0)):
        for dtype in (hd.float32, hd.float64):
            normal = np.sort(hd.random.normal(1, count, 3, 2, dtype=dtype).numpy())
            shares = (1 + np.vectorize(math.erf)((normal - 3) / 8**0.5)) / 2
            assert np.abs(shares - np.arange(count) / count).max() < margin / 2
        halves = hd.random.uniform(2, count, 1, 2, dtype=hd.float16).numpy().astype(float)
        assert (halves.min(), halves.max()) == (1, 2 - 2**-10)
        assert abs(halves.mean() - 1.5) < margin / 3
        dice = hd.random.integers(3, count, 250, 256, dtype=hd.uint8).numpy()
        np.testing.assert_allclose(np.bincount(dice - 250) / count, [1 / 6] * 6, atol=margin / 2)
        assert abs(hd.random.bernoulli(4, count, 0.2).numpy().mean() - 0.2) < margin / 2
        kept = hd.random.dropout(5, hd.ones(count), 0.75).numpy()
        assert set(kept) == {0, 4}
        assert abs(kept.mean() - 1) < 2 * margin
        order = hd.random.permutation(6, 50).numpy().tolist()
        assert sorted(order) == list(range(50)) != order
        first, second = (hd.random.normal(hd.random.fold(1, i), count).numpy() for i in (0, 1))
        assert abs(np.corrcoef(first, second)[0, 1]) < margin
        with pytest.raises(RuntimeError, match="empty, or beyond uint8"):
            hd.random.integers(3, count, 250, 257, dtype=hd.uint8).wait()


@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_one_kernel_with_no_score_matrix(causal):
    # The scores of these 16 heads would take 1 GiB.
    program = f"""
import heddle as hd
q, k = hd.ones((2, 8, 4096, 8)), hd.ones((2, 1, 4096, 8))
assert float(hd.mean(hd.nn.attention(q, k, k, causal={causal}))) == 1
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10)"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert int(done.stdout) < 400
