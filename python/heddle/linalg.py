"""Linear algebra as in the array API standard, on matrices that are the last two axes.

Factorizations run in the system's LAPACK. A matrix that is singular, or not positive definite,
is a RuntimeError when the result is read.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from numpy.typing import DTypeLike

from heddle import _native
from heddle._arrays import Integers, axes_of, choice, integers
from heddle._operations import matrix_transpose, tensordot, vecdot
from heddle._sparse import matmul
from heddle._tensor import Operand, Tensor

__all__ = [
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm", "outer", "pinv", "qr",
    "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip

MatrixOrder = float | Literal["fro", "nuc"]


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def cholesky(x: Operand, /, *, upper: bool = False) -> Tensor:
    """The triangular factor of a positive definite matrix, of which it reads that triangle."""
    return _native.cholesky(x, upper)


def qr(x: Operand, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Orthonormal columns Q and an upper triangular R, whose product is `x`."""
    return QRResult(*_native.qr(x, choice("mode", mode, ("reduced", "complete")) == 1))


def svd(x: Operand, /, full_matrices: bool = True) -> SVDResult:
    """U, the descending singular values S, and Vh, with `x == (U * S) @ Vh` when not full."""
    return SVDResult(*_native.svd(x, full_matrices))


def svdvals(x: Operand, /) -> Tensor:
    """The singular values, descending."""
    return _native.svdvals(x)


def eigh(x: Operand, /) -> EigResult:
    """Ascending eigenvalues, and eigenvectors as columns, from a Hermitian matrix's lower half."""
    return EigResult(*_native.eigh(x))


def eigvalsh(x: Operand, /) -> Tensor:
    """The eigenvalues of `eigh` alone."""
    return _native.eigvalsh(x)


def eig(x: Operand, /) -> EigResult:
    """The eigenvalues of any square matrix, and its eigenvectors as columns. Both are complex."""
    return EigResult(*_native.eig(x))


def eigvals(x: Operand, /) -> Tensor:
    """The eigenvalues of `eig` alone."""
    return _native.eigvals(x)


def det(x: Operand, /) -> Tensor:
    """The determinant."""
    return _native.det(x)


def slogdet(x: Operand, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    return SlogdetResult(*_native.slogdet(x))


def inv(x: Operand, /) -> Tensor:
    """The inverse."""
    return _native.inv(x)


def solve(x1: Operand, x2: Operand, /) -> Tensor:
    """The `x` with `x1 @ x == x2`, where `x2` is one vector or has the sides as its columns."""
    return _native.solve(x1, x2)


def pinv(x: Operand, /, *, rtol: Operand | None = None) -> Tensor:
    """The pseudoinverse. Singular values up to `rtol` times the largest count as zero."""
    return _native.pinv(x, rtol)


def matrix_rank(x: Operand, /, *, rtol: Operand | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest."""
    return _native.matrix_rank(x, rtol)


def matrix_power(x: Operand, n: int, /) -> Tensor:
    """The product of `n` copies of `x`, or of its inverse if `n` is negative."""
    return _native.matrix_power(x, n)


def diagonal(x: Operand, /, *, offset: int = 0) -> Tensor:
    """The diagonal that lies `offset` to the right of the main one."""
    return _native.diagonal(x, offset)


def trace(x: Operand, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of that diagonal."""
    return _native.trace(x, offset, dtype)


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of three elements."""
    return _native.cross(x1, x2, axis)


def outer(x1: Operand, x2: Operand, /) -> Tensor:
    """The product of each element of one vector with each of another."""
    return _native.outer(x1, x2)


def vector_norm(
    x: Operand, /, *, axis: Integers | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The norm of any order over `axis`, by default all. It overflows only if the result does."""
    return _native.vector_norm(x, axes_of(axis), keepdims, ord)


def matrix_norm(
    x: Operand, /, *, keepdims: bool = False, ord: MatrixOrder | None = "fro"
) -> Tensor:
    """The norm of order "fro", "nuc", 1, 2 or infinity, or the negative of one of those numbers."""
    if isinstance(ord, str):
        return _native.matrix_norm(x, None, choice("ord", ord, ("fro", "nuc")) == 1, keepdims)
    return _native.matrix_norm(x, ord, False, keepdims)


def norm(
    x: Operand, ord: MatrixOrder | None = None, axis: Integers | None = None, keepdims: bool = False
) -> Tensor:
    """As NumPy's: `vector_norm` along one axis, and `matrix_norm` along two."""
    if ord is None:
        return vector_norm(x, axis=axis, keepdims=keepdims)
    axes = range(_native.snapshot(x).ndim) if axis is None else integers(axis)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"norm: the order {ord!r} does not apply along {len(axes)} axes")
    norms = matrix_norm(_native.moveaxis(x, axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return _native.moveaxis(norms, (-2, -1), axes) if keepdims else norms
