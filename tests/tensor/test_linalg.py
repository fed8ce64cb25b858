"""Linear algebra, against NumPy, and its gradients against differences."""

import heddle as hd
import numpy as np
import pytest
from heddle import linalg
from numpy.testing import assert_allclose

from tests.tensor.support import check_gradient, random_array


def cases(xp, a, wide):
    """Results that no choice of signs or phases changes."""
    la = xp.linalg
    hermitian = a @ xp.conj(a).mT
    results = [la.cholesky(hermitian), la.cholesky(hermitian, upper=True), la.inv(a), la.det(a)]
    results += [*la.slogdet(a), la.solve(a, wide), la.solve(a, wide[0, :, 0])]
    for m in (wide, wide.mT):
        q, r = la.qr(m)
        u, s, vh = la.svd(m, full_matrices=False)
        results += [q, r, s, u[..., :1] @ vh[..., :1, :], la.pinv(m)]
    values, vectors = la.eigh(hermitian)
    results += [values, abs(vectors), la.eigvalsh(hermitian), la.svdvals(wide)]
    values, vectors = la.eig(a)
    results += [xp.sum(abs(vectors) * values[..., None, :], axis=-1) + 0j]
    return [*results, xp.sum(la.eigvals(a) ** 3, axis=-1) + 0j]


@pytest.mark.parametrize("is_complex", [False, True])
def test_factorizations_of_a_batch_on_a_mesh(is_complex):
    a, wide = random_array((2, 3, 3), is_complex), random_array((2, 3, 4), is_complex)
    layout = hd.Layout(hd.Mesh("x=2"), "-,x,-")
    results = hd.function(lambda *x: cases(hd, *x))(
        *hd.distribute({0: a, 1: wide}, layout).values()
    )
    for place, (got, want) in enumerate(zip(results, cases(np, a, wide), strict=True)):
        assert got.dtype == want.dtype
        assert_allclose(got.numpy(), want, 1e-9, 1e-9, err_msg=str(place))


@pytest.mark.parametrize("is_complex", [False, True])
def test_gradients_of_factorizations(is_complex):
    check_gradient(lambda x: cases(hd, x[..., :3], x[..., 3:]), random_array((1, 3, 7), is_complex))


def test_a_gradient_has_a_gradient():
    inner = hd.grad(lambda a: linalg.slogdet(a).logabsdet + linalg.svdvals(a)[0])
    check_gradient(lambda a: [inner(a)], random_array((2, 2)))


def test_equal_values_have_a_gradient_and_a_full_svd_has_none():
    assert hd.grad(lambda a: linalg.matrix_norm(a, ord="nuc"))(hd.eye(2)).tolist() == [
        [1, 0],
        [0, 1],
    ]
    with pytest.raises(NotImplementedError, match="full_matrices=False"):
        hd.grad(lambda a: hd.sum(linalg.svd(a).U))(hd.ones((3, 2)))


def test_compositions():
    def cases(xp, x):
        la, square = xp.linalg, x[:, :3]
        return [
            *(la.vector_norm(x, axis=1, ord=order) for order in (0, 1, 2, 3, -1, np.inf)),
            *(la.matrix_norm(x, ord=order) for order in ("fro", "nuc", 1, -2, np.inf)),
            *(la.matrix_power(square, n) for n in (0, 5, -2)),
            *(la.diagonal(x, offset=k) for k in (1, -1, 9)),
            la.norm(x, 1, axis=(1, 0), keepdims=True),
            la.trace(x),
            la.cross(square, x[0, 1:]),
            la.matrix_rank(la.outer(x[0], x[1])),
            *la.qr(x.T, mode="complete"),
            la.svd(x)[2] @ la.svd(x)[2].T,
        ]

    x = random_array((3, 4))
    for got, want in zip(
        hd.function(lambda x: cases(hd, x))(hd.asarray(x)), cases(np, x), strict=True
    ):
        assert_allclose(got.numpy(), want, 1e-10, 1e-10, strict=True)


def test_extremes():
    assert linalg.det(hd.asarray([[1.0, 2], [3, 4]])).item() == -2
    assert [x.item() for x in linalg.slogdet(hd.ones((2, 2)))] == [0, -np.inf]
    assert linalg.det(hd.ones((0, 0))).item() == 1
    assert np.isnan(linalg.svdvals(hd.full((2, 2), np.nan)).numpy()).all()
    for size in (1e-30, 1e30):
        assert_allclose(linalg.vector_norm(hd.asarray([3 * size, 4 * size])).item(), 5 * size, 1e-6)


def test_each_size_of_a_matrix_is_right():
    for n in (2, 3, 4, 5):
        a = random_array((n, n + 1))
        assert_allclose(linalg.qr(hd.asarray(a)).R.numpy(), np.linalg.qr(a).R, 1e-10)


def test_refusals():
    with pytest.raises(ValueError, match=r"inv: \[2, 3\] is not square"):
        linalg.inv(hd.ones((2, 3)))
    with pytest.raises(RuntimeError, match="singular"):
        linalg.inv(hd.ones((2, 2))).wait()
    with pytest.raises(RuntimeError, match="not positive definite"):
        linalg.cholesky(-hd.eye(2)).wait()
