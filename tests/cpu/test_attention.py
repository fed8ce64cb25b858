"""The attention kernel, against NumPy in 64 bits."""

import numpy as np
import pytest

from tests.graph_text import Graph

LOWEST = np.finfo("f").min


@pytest.fixture
def attend(run_file, tmp_path):
    """Gives the kernel's result and NumPy's. `flipped` names the operands stored as [D, L]."""

    def attend(q, k, v, mask=None, *, flipped="", symbolic=None, mesh=None):
        g = Graph(symbolic=symbolic)
        swap = (*range(q.ndim - 2), q.ndim - 1, q.ndim - 2)

        def operand(array, name):
            if name in flipped:
                x = g.transpose(g.input(np.ascontiguousarray(array.transpose(swap))), swap)
            else:
                x = g.input(array)
            if x.dtype != q.dtype:
                x = g.map("arith.extf", lambda a: a, x, dtype=q.dtype)
            return g.broadcast(x, q.shape[:-2] + array.shape[-2:])

        scores = g.contract(g.input(q), g.transpose(operand(k, "k"), swap))
        values = operand(v, "v")
        with np.errstate(invalid="ignore"):
            if mask is not None:
                scores = g.map("arith.addf", np.add, scores, g.input(mask))
            result = g.contract(g.softmax(scores), values)
        (tmp_path / "p.mlir").write_text(g.returning(result).text())
        flags = ("--mesh", mesh) if mesh else ()
        got, kernels = run_file(tmp_path / "p.mlir", g.inputs, *flags)
        assert "_attention" in kernels
        assert "_gemm" not in kernels
        return got, result.value

    return attend


def draw(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.normal(0, 0.7, shape).astype("f") for shape in shapes]


@pytest.mark.parametrize("seed", range(10))
def test_random_shapes_layouts_and_masks(attend, seed):
    rng = np.random.default_rng(seed)
    queries, length = rng.choice([1, 3, 7, 50, 101]), rng.choice([33, 64, 131, 256])
    depth, width, group = (
        rng.choice([5, 16, 40, 64]),
        rng.choice([3, 32, 64, 72]),
        rng.choice([1, 3]),
    )
    q, k, v = draw(seed, (2, group, queries, depth), (2, 1, length, depth), (2, 1, length, width))
    if seed % 3 == 0:
        k, v = k.astype("float16"), v.astype("float16")
    # A window of visible keys that slides with the query, with holes in it.
    distance = np.arange(length) - rng.integers(length - 5) - np.arange(queries)[:, None] % 5
    hidden = (distance > 0) | (distance < -90) | (distance % 7 == 3)
    mask = np.where(hidden, rng.choice([-np.inf, LOWEST]), draw(seed, hidden.shape)[0]).astype("f")
    got, want = attend(
        q,
        k,
        v,
        mask if seed % 4 else None,
        flipped=rng.choice(["", "k", "v", "kv"]),
        symbolic=length if seed % 5 == 1 and length not in (depth, width) else None,
    )
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(("length", "symbolic"), [(129, None), (700, None), (531, 531), (35, 35)])
@pytest.mark.parametrize("padded", [False, True])
def test_long_blocks_of_keys(attend, length, symbolic, padded):
    q, k, v = draw(length, (2, 150, 32), (2, length, 32), (2, length, 32))
    mask = np.where(np.arange(length) < length // 3, 0, LOWEST).astype("f") if padded else None
    np.testing.assert_allclose(*attend(q, k, v, mask, symbolic=symbolic), atol=1e-5)


@pytest.mark.parametrize("symbolic", [3, 50])
def test_a_mask_that_is_the_same_along_a_symbolic_axis(attend, symbolic):
    q, k, v = draw(3, (3, 50, 16), (3, 600, 16), (3, 600, 16))
    mask = np.where(np.arange(600) < 290, 0, LOWEST).astype("f")
    np.testing.assert_allclose(*attend(q, k, v, mask, symbolic=symbolic), atol=1e-5)


@pytest.mark.parametrize("queries", [2, 20])
def test_a_hidden_block_is_never_read(attend, queries):
    q, k, v = draw(0, (2, queries, 32), (2, 320, 32), (2, 320, 32))
    mask = np.zeros((queries, 320), "f")
    mask[:, 64:128] = mask[:, 200:] = LOWEST
    want = attend(q, k, v, mask)[1]
    k[:, 64:128] = v[:, 64:128] = k[:, 256:] = v[:, 256:] = np.nan
    np.testing.assert_allclose(attend(q, k, v, mask)[0], want, atol=1e-5)


def test_rows_with_nothing_visible_and_extreme_scores_stay_as_the_pieces_give_them(attend):
    q, k, v = draw(1, (1, 9, 16), (1, 200, 16), (1, 200, 16))
    mask = np.zeros((9, 200), "f")
    mask[:, 100:] = mask[0] = LOWEST
    mask[1] = mask[2, :199] = -np.inf
    q[0, 3] *= 1e20
    q[0, 4, 0] = np.nan
    got, want = attend(q, k, v, mask)
    np.testing.assert_allclose(got, want, atol=1e-5)
    np.testing.assert_allclose(got[0, 0], v[0].mean(0), atol=1e-5)
    assert np.isnan(got[0]).all(1).nonzero()[0].tolist() == [1, 4]


def test_heads_that_do_not_divide_a_mesh(attend):
    got, want = attend(*draw(2, (3, 64, 64), (3, 256, 64), (3, 256, 64)), mesh="x=2")
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_independent_attentions_share_a_dispatch(check_graph):
    g = Graph(symbolic=500)

    def attended(q, length):
        k, v = draw(length, (3, 32, length), (3, length, 32))
        # No sum cancels, so a relative tolerance serves.
        return g.contract(g.softmax(g.contract(q, g.input(k))), g.input(np.abs(v)))

    results = [attended(g.input(draw(n, (3, 2, 32))[0]), n) for n in (700, 500, 65)]
    # This one must wait for the first.
    results.append(attended(results[0], 300))
    kernels = check_graph(g.returning(*results), tolerance=1e-5)
    assert "_attention_attention_attention" in kernels
    assert "_attention" * 4 not in kernels
