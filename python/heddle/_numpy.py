"""NumPy's everyday functions that the array API standard lacks, or has under other names."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from heddle import _native
from heddle import _operations as ops
from heddle._arrays import Integers, integers
from heddle._tensor import Operand, Tensor, asarray
from heddle._types import finfo

_tensor = _native.snapshot


def array(obj: Any, /, dtype: DTypeLike | None = None, **placement: Any) -> Tensor:
    """`asarray` that always copies."""
    return asarray(obj, dtype=dtype, copy=True, **placement)


def ravel(x: Operand, /) -> Tensor:
    """The elements as a vector, in row-major order."""
    return _native.reshape(x, [_tensor(x).size])


def transpose(x: Operand, /, axes: Sequence[int] | None = None) -> Tensor:
    """`permute_dims`, which by default reverses the axes."""
    return _tensor(x).T if axes is None else _native.permute_dims(x, axes)


def swapaxes(x: Operand, axis1: int, axis2: int, /) -> Tensor:
    """Exchanges two axes."""
    if axis1 in (axis2, axis2 + _tensor(x).ndim, axis2 - _tensor(x).ndim):
        return _native.moveaxis(x, [axis1], [axis2])
    return _native.moveaxis(x, [axis1, axis2], [axis2, axis1])


def _of_rank(x: Operand, rank: int) -> Tensor:
    return _native.expand_dims(x, range(rank - _tensor(x).ndim))


def atleast_1d(x: Operand, /) -> Tensor:
    """A scalar becomes a vector."""
    return _of_rank(x, 1)


def atleast_2d(x: Operand, /) -> Tensor:
    """A scalar or a vector becomes a matrix of one row."""
    return _of_rank(x, 2)


def append(x: Operand, values: Operand, /, axis: int | None = None) -> Tensor:
    """`concat` of two, which by default joins all their elements into a vector."""
    return ops.concat([x, values], axis)


def concatenate(arrays: Sequence[Operand], /, axis: int | None = 0) -> Tensor:
    """`concat`."""
    return ops.concat(arrays, axis)


def vstack(arrays: Sequence[Operand], /) -> Tensor:
    """Joins along the first axis, with vectors as rows."""
    return ops.concat([_of_rank(x, 2) for x in arrays])


def hstack(arrays: Sequence[Operand], /) -> Tensor:
    """Joins along the second axis, or vectors end to end."""
    parts = [_of_rank(x, 1) for x in arrays]
    return ops.concat(parts, 1 if parts and parts[0].ndim > 1 else 0)


def cumsum(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`cumulative_sum`, which with no axis runs through all elements."""
    return ops.cumulative_sum(ravel(x) if axis is None else x, axis=axis, dtype=dtype)


def cumprod(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`cumulative_prod`, which with no axis runs through all elements."""
    return ops.cumulative_prod(ravel(x) if axis is None else x, axis=axis, dtype=dtype)


def power(x1: Operand, x2: Operand, /) -> Tensor:
    """`pow`."""
    return _native.pow(x1, x2)


def dot(x1: Operand, x2: Operand, /) -> Tensor:
    """Sums over the last axis of `x1` and the last but one, or the only one, of `x2`."""
    ranks = _tensor(x1).ndim, _tensor(x2).ndim
    if 0 in ranks:
        return _native.multiply(x1, x2)
    return _native.tensordot(x1, x2, [-1], [max(ranks[1] - 2, 0)])


def outer(x1: Operand, x2: Operand, /) -> Tensor:
    """The product of each element of `x1` with each of `x2`, as a matrix."""
    return _native.outer(ravel(x1), ravel(x2))


def kron(x1: Operand, x2: Operand, /) -> Tensor:
    """The Kronecker product: a block of `x2` for each element of `x1`, scaled by that."""
    rank = max(_tensor(x1).ndim, _tensor(x2).ndim)
    blocks = _native.multiply(
        _native.expand_dims(_of_rank(x1, rank), range(1, 2 * rank, 2)),
        _native.expand_dims(_of_rank(x2, rank), range(0, 2 * rank, 2)),
    )
    return blocks.reshape([math.prod(blocks.shape[2 * i : 2 * i + 2]) for i in range(rank)])


def diagonal(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A diagonal of two axes, which becomes the last axis."""
    return _native.diagonal(_native.moveaxis(x, [axis1, axis2], [-2, -1]), offset)


def trace(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of that diagonal."""
    return ops.sum(diagonal(x, offset, axis1, axis2), -1)


def diag(x: Operand, /, k: int = 0) -> Tensor:
    """The matrix with a vector on its diagonal `k`, or that diagonal of a matrix."""
    x = _tensor(x)
    if x.ndim == 2:
        return _native.diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag: the operand has rank {x.ndim}, not 1 or 2")
    row = _native.pad(x, [max(k, 0)], [max(-k, 0)], False)
    return _native.where(ops.eye(row.size, k=k, dtype=np.bool_, device=x.mesh), row, False)


def angle(x: Operand, /) -> Tensor:
    """The argument of a complex number, from -pi to pi."""
    return _native.atan2(_native.imag(x), _native.real(x))


def isclose(
    x1: Operand, x2: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(x1 - x2) <= atol + rtol * abs(x2)`. An infinity is close only to itself."""
    if _native.result_type([x1, x2]).kind in "biu":
        x2 = _native.astype(x2, np.float64)
    is_near = abs(_native.subtract(x1, x2)) <= atol + rtol * _native.abs(x2)
    is_close = (is_near & _native.isfinite(x2)) | _native.equal(x1, x2)
    return is_close | (_native.isnan(x1) & _native.isnan(x2)) if equal_nan else is_close


def allclose(
    x1: Operand, x2: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return ops.all(isclose(x1, x2, rtol, atol, equal_nan))


def array_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether the shapes and all the elements are equal."""
    if _tensor(x1).shape != _tensor(x2).shape:
        return ops.full((), False, device=_tensor(x1).mesh)
    return ops.all(_native.equal(x1, x2))


def nan_to_num(
    x: Operand, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN, and the infinities by default with the largest finite numbers."""
    x = _native.positive(x)
    if x.dtype.kind in "biu":
        return x
    if x.dtype.kind == "c":
        real, imag = (
            nan_to_num(p, nan=nan, posinf=posinf, neginf=neginf) for p in (x.real, x.imag)
        )
        return real + 1j * imag
    x = _native.where(x == math.inf, finfo(x).max if posinf is None else posinf, x)
    x = _native.where(x == -math.inf, finfo(x).min if neginf is None else neginf, x)
    return _native.where(_native.isnan(x), nan, x)


def nansum(x: Operand, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The sum of the elements that are not NaN."""
    return ops.sum(_native.where(_native.isnan(x), False, x), axis, keepdims=keepdims)


def nanmean(x: Operand, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The mean of the elements that are not NaN."""
    is_nan = _native.isnan(x)
    # Neither a sum nor a count need fit a 16-bit float, but these means do.
    whole = ops.mean(_native.where(is_nan, False, x), axis, keepdims=keepdims)
    wide = _native.astype(whole, _native.promote_types(whole.dtype, "float64"))
    return (wide / ops.mean(~is_nan, axis, dtype=np.float64, keepdims=keepdims)).astype(whole.dtype)


def _of_order(
    statistic: Callable[[Tensor, int], Tensor], x: Operand, axis: Integers | None, keepdims: bool
) -> Tensor:
    """`statistic` takes the elements in order along the last axis, and their count."""
    axes = range(_tensor(x).ndim) if axis is None else integers(axis)
    moved = _native.moveaxis(x, axes, range(-len(axes), 0))
    kept = moved.shape[: moved.ndim - len(axes)]
    count = math.prod(moved.shape[len(kept) :])
    ordered = ops.sort(moved.reshape((*kept, count)))
    result = _native.where(ops.any(_native.isnan(ordered), -1), math.nan, statistic(ordered, count))
    return _native.expand_dims(result, axes) if keepdims else result


def median(x: Operand, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The middle element, or the mean of the middle two. It is NaN if any element is."""

    def middle(ordered: Tensor, count: int) -> Tensor:
        return ops.mean(ordered[..., (count - 1) // 2 : count // 2 + 1], -1)

    return _of_order(middle, x, axis, keepdims)


def quantile(
    x: Operand,
    q: float | Sequence[float],
    /,
    axis: Integers | None = None,
    *,
    keepdims: bool = False,
) -> Tensor:
    """What the share `q` of the elements lies below, interpolated linearly. Several are stacked."""
    if isinstance(q, Sequence) or getattr(q, "ndim", 0) > 0:
        shares: Any = q
        return ops.stack([quantile(x, share, axis, keepdims=keepdims) for share in shares])
    if not 0 <= q <= 1:
        raise ValueError(f"quantile: {q} is not between 0 and 1")

    def between(ordered: Tensor, count: int) -> Tensor:
        place, part = divmod(float(q) * max(count - 1, 0), 1)
        # A mean of one element has the result's type, and one of none is NaN.
        low, high = (ops.mean(ordered[..., i : i + 1], -1) for i in (int(place), int(place) + 1))
        return _native.where(low == high, low, low * (1 - part) + high * part) if part else low

    return _of_order(between, x, axis, keepdims)


def argwhere(x: Operand, /) -> Tensor:
    """The coordinates of the elements that are not zero, a row for each."""
    return ops.stack(ops.nonzero(_of_rank(x, 1)), 1)[:, : _tensor(x).ndim]


def unique(
    x: Operand,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    """The values of `unique_all`, or a tuple of them and the other parts that are asked for."""
    wanted = True, return_index, return_inverse, return_counts
    parts = tuple(itertools.compress(ops.unique_all(x), wanted))
    return parts if len(parts) > 1 else parts[0]


def bincount(
    x: Operand, /, weights: Operand | None = None, minlength: int = 0, *, length: int | None = None
) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the sum of its `weights`.

    Inside a function it needs `length`, which every element must be below.
    """
    x = _tensor(x)
    if x.ndim != 1 or x.dtype.kind not in "iu":
        raise ValueError(f"bincount: {x.dtype}{list(x.shape)} is no vector of integers")
    if length is None:
        length = max(int(ops.max(x)) + 1 if x.size else 0, minlength)
    terms = 1 if weights is None else weights
    totals = ops.zeros(length, dtype=_native.result_type([terms, 0]), device=x.mesh)
    # A negative element must be out of range, and not count from the end.
    return ops.scatter(
        totals, _native.where(x < 0, length, x.astype(np.int64)), terms, combine="add"
    )
