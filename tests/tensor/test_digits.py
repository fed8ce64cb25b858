"""Values that would lose their digits in a narrower type on the way."""

import array

import heddle as hd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.tensor.support import BFLOAT16

TIMES = 1_700_000_000 + np.array([0, 10, 20, 21])


@pytest.mark.parametrize(
    ("dtype", "result"), [(np.int64, np.float64), (np.uint64, np.float64), (np.int32, np.float32)]
)
def test_statistics_of_large_integers(dtype, result):
    for name in ("mean", "var", "std"):
        got = getattr(hd, name)(hd.asarray(TIMES.astype(dtype)))
        assert got.dtype == result
        assert_allclose(got.item(), getattr(np, name)(TIMES), np.finfo(result).eps)


@pytest.mark.parametrize("dtype", [np.int64, np.uint32])
@pytest.mark.parametrize("other", [1_700_000_010.0, 1_700_000_015.5, np.float32(1.7e9)])
def test_integers_meet_floats_with_all_their_digits(dtype, other):
    names = "equal not_equal less less_equal greater greater_equal subtract remainder searchsorted"
    times = TIMES.astype(dtype)
    results = hd.function(lambda x: [getattr(hd, name)(x, other) for name in names.split()])
    for name, got in zip(names.split(), results(hd.asarray(times)), strict=True):
        wanted = np.asarray(getattr(np, name)(times, other))
        assert_array_equal(got.numpy(), wanted.astype(got.dtype), name)
    assert (hd.asarray(times) - other).dtype == hd.float32


def test_only_floats_with_no_type_of_their_own_become_float32():
    doubles = np.array([2**24 + 1, 1e300])

    class Foreign:
        def __array__(self, dtype=None, copy=None):
            return doubles

    for source in (memoryview(doubles), array.array("d", doubles), Foreign(), [*doubles]):
        assert_array_equal(hd.asarray(source).numpy(), doubles, strict=True)
    assert hd.asarray([doubles, [0.0, 0.0]]).tolist()[0] == doubles.tolist()
    for source in (0.5, [[0.5], [1]], [np.float32(1), 0.5]):
        assert hd.asarray(source).dtype == hd.float32


@pytest.mark.parametrize("dtype", [hd.float16, BFLOAT16])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (1, 2), (-3, 0.7), (100, 103)])
def test_uniform_values_of_16_bits_are_equally_likely(dtype, low, high):
    drawn = hd.random.uniform(3, 1 << 20, low, high, dtype=dtype).numpy().astype(float)
    values, counts = np.unique(drawn, return_counts=True)
    (gap,) = set(np.diff(values))
    assert low <= values[0] < low + gap
    assert high - gap <= values[-1] < high
    assert np.abs(counts - counts.mean()).max() < 5 * counts.mean() ** 0.5


@pytest.mark.parametrize("dtype", [hd.float16, BFLOAT16])
def test_attention_rounds_only_its_result(dtype):
    random = np.random.default_rng(0)
    q, k, v = ((random.normal(size=(5, 64)) / 4 + mean).astype(dtype) for mean in (40, 40, 0))
    scores = q.astype(float) @ k.astype(float).T / 800
    weights = np.exp(scores - scores.max(1, keepdims=True))
    wanted = weights / weights.sum(1, keepdims=True) @ v.astype(float)
    got = hd.nn.attention(*map(hd.asarray, (q, k, v)), scale=1 / 800)
    assert got.dtype == dtype
    assert_allclose(got.numpy().astype(float), wanted, 2**-8, 1e-4)


@pytest.mark.parametrize(
    ("mask", "first"),
    [
        (np.array([False, False, True, True]), [0, 0]),
        (np.float32([-np.inf, -np.inf, 0, 0]), [0, 0]),
        (np.float64([-1e300, -1e300, 0, 0]), [0, 0]),
        (np.float32([np.finfo(np.float32).min] * 2 + [0, 0]), [1, 1.5]),
    ],
)
def test_padding_does_not_let_causal_attention_look_ahead(mask, first):
    def attend(x):
        return hd.nn.attention(x * 0, x * 0, x, mask=hd.asarray(mask), causal=True)[:, 0]

    x = hd.asarray([[1.0], [2.0], [30.0], [400.0]])
    assert attend(x).tolist() == [*first, 30, 215]
    assert hd.grad(lambda x: hd.sum(attend(x)[:2]))(x).tolist()[2:] == [[0], [0]]


def test_a_hidden_key_never_outweighs_one_that_is_seen():
    query, keys, values = hd.asarray([[1e19]]), hd.asarray([[-3e19], [1.0]]), hd.eye(2)
    for hide in ({"causal": True}, {"mask": [True, False]}):
        assert hd.nn.attention(query, keys, values, **hide).tolist() == [[1, 0]]


def test_a_remainder_of_zero_has_the_sign_of_the_divisor():
    got = hd.asarray([3.0, -3.0, 3.0, -3.0]) % hd.asarray([3.0, 3.0, -3.0, -3.0])
    assert np.signbit(got.numpy()).tolist() == [False, False, True, True]


def test_a_uniform_range_beyond_the_type_is_refused():
    with pytest.raises(RuntimeError, match="beyond float16"):
        hd.random.uniform(0, 4, 0, 1e6, dtype=hd.float16).wait()
