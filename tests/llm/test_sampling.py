"""The token loop draws from the right distribution, and stops where it should."""

import numpy as np
import pytest
from heddle.llm import Model

from tests.llm import scripted

CHANCES = np.array([0.1, 0.4, 0.05, 0.25, 0.0, 0.2])
DRAWS = 8000


def steady(path, logits, **metadata):
    table = np.tile(logits, (len(logits), 1))
    return Model(scripted.save(path / "m.litertlm", table, context=DRAWS + 1, **metadata))


def draw(model, **settings):
    session = model.session()
    session.feed([0])
    tokens = list(session.generate(**settings))
    assert session.tokens == [0, *tokens]
    return tokens


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with np.errstate(divide="ignore"):
        return steady(tmp_path_factory.mktemp("steady"), np.log(CHANCES) + 300)


def check_shares(tokens, weights):
    counts, expected = np.bincount(tokens, minlength=len(weights)), weights / np.sum(weights)
    np.testing.assert_array_equal(counts > 0, expected > 0)
    np.testing.assert_allclose(counts / DRAWS, expected, atol=0.02)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, CHANCES == 0.4),
        ({"temperature": 0, "top_k": 3}, CHANCES == 0.4),
        ({"temperature": 1e-40}, CHANCES == 0.4),
        ({"temperature": 1}, CHANCES),
        ({"temperature": 2, "top_k": 10**12}, CHANCES**0.5),
        ({"top_k": 3}, CHANCES * (CHANCES > 0.1)),
        ({"top_p": 0.6}, CHANCES * (CHANCES > 0.2)),
        ({"top_p": 0}, CHANCES == 0.4),
        ({"top_k": 3, "top_p": 0.45}, CHANCES == 0.4),
        ({"temperature": 0.5, "top_p": 0.9}, CHANCES**2 * (CHANCES > 0.1)),
        ({"min_p": 0.4}, CHANCES * (CHANCES > 0.1)),
        ({"min_p": 1}, CHANCES == 0.4),
        (
            {"temperature": 1, "logit_bias": {0: np.log(3), 1: -np.inf}},
            CHANCES * [3, 0, 1, 1, 1, 1],
        ),
    ],
)
def test_shares(model, settings, weights):
    check_shares(draw(model, seed=1, **settings), weights)


def test_a_wide_nucleus(tmp_path):
    logits = np.random.default_rng(0).permutation(200) / 1000
    ranked = np.argsort(-logits)
    size = np.searchsorted(np.cumsum(np.exp(logits[ranked])), 0.7 * np.exp(logits).sum()) + 1
    assert set(draw(steady(tmp_path, logits), top_p=0.7, seed=0)) == set(ranked[:size])


@pytest.mark.parametrize(
    ("repetition", "frequency", "presence"), [(1.7, 0, 0), (1, 0.3, 0), (1, 0, 2), (0.9, 0.6, -0.2)]
)
def test_penalties(tmp_path, repetition, frequency, presence):
    logits = np.random.default_rng(0).normal(size=9)
    logits[0] = logits.max() + 0.1  # The prompt's token counts for the first penalty alone.
    expected = []
    for _ in range(40):
        counts = np.bincount(expected, minlength=9)
        scaled = np.where(logits > 0, logits / repetition, logits * repetition)
        now = np.where((counts > 0) | (np.arange(9) == 0), scaled, logits)
        expected.append(int(np.argmax(now - frequency * counts - presence * (counts > 0))))
    assert len(set(expected)) > 1
    assert expected == draw(
        steady(tmp_path, logits),
        max_tokens=40,
        repetition_penalty=repetition,
        frequency_penalty=frequency,
        presence_penalty=presence,
    )


def test_a_seed_repeats_the_draws(model):
    first, again, other, *fresh = (
        draw(model, temperature=1, max_tokens=60, seed=seed) for seed in (-5, -5, 6, None, None)
    )
    assert first == again != other
    assert fresh[0] != fresh[1]


def test_the_file_sets_the_defaults(tmp_path):
    model = steady(tmp_path, np.log(CHANCES + 1e-9), sampling=(2, 0.0, 0.5), suppressed=[1, 999])
    check_shares(draw(model, seed=0), np.array([0, 0, 0, 0.25, 0, 0.2]) ** 2)
    assert draw(model, temperature=0, max_tokens=2, logit_bias={1: 100}) == [3, 3]


def test_ends(tmp_path):
    table = scripted.table_for([1, 2, 3, 4, 5, 1], size=8)
    model = Model(scripted.save(tmp_path / "m.litertlm", table, context=8, stops=[[2, 4]]))
    assert draw(model) == [1, 2, 3, 4, 5, 1, 2]
    assert draw(model, max_tokens=0) == []
    assert draw(model, stop_tokens=[3]) == [1, 2]
    assert draw(Model(scripted.save(tmp_path / "n.litertlm", table, stops=[[7], [3, 4]]))) == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(
    "name", ["temperature", "top_k", "top_p", "min_p", "max_tokens", "repetition_penalty"]
)
def test_bad_settings_are_refused(model, name):
    with pytest.raises(ValueError, match="-1"):
        draw(model, **{name: -1})


@pytest.mark.parametrize(
    ("logits", "reason"), [([1, np.nan, 0], "not numbers"), ([-np.inf] * 3, "no token")]
)
def test_broken_logits_are_an_error(tmp_path, logits, reason):
    with pytest.raises(ValueError, match=reason):
        draw(steady(tmp_path, logits))
