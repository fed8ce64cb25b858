"""The functions of the Python array API standard that take keywords, and a few more like them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import DTypeLike

from heddle import _native
from heddle._arrays import COMBINES, Integers, axes_of, choice, dtype_named, integers
from heddle._native import Layout
from heddle._numbers import concrete
from heddle._tensor import Device, Operand, Tensor, copy_to_mesh, layout_for

Combine = Literal["replace", "add", "multiply", "min", "max"]
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def _shape(x: Operand) -> tuple[int, ...]:
    return x.shape if isinstance(x, Tensor) else _native.snapshot(x).shape


def _flat(x: Operand) -> Tensor:
    return _native.reshape(x, [0] if 0 in _shape(x) else [-1])


def _only_axis(x: Operand, axis: int | None) -> int:
    if axis is None and len(_shape(x)) != 1:
        raise ValueError("an axis is needed, unless the operand is a vector")
    return 0 if axis is None else axis


def astype(
    x: Operand, dtype: DTypeLike, /, *, copy: bool | None = None, device: Device | None = None
) -> Tensor:
    """Floats saturate when they become integers, and NaN becomes 0."""
    if isinstance(x, Tensor) and copy is not False:
        x = _native.copy(x) if copy else _native.owned(x)
    result = _native.astype(x, dtype)
    return result if device is None else copy_to_mesh(result, device)


# Creation. Besides the standard's `device`, a mesh or a layout, each takes `layout`.


def full(
    shape: Integers,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """A tensor with `fill_value` everywhere."""
    extents = integers(shape)
    return _native.full(extents, fill_value, dtype, layout_for(len(extents), layout, device))


def zeros(
    shape: Integers,
    dtype: DTypeLike | None = None,
    *,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """A tensor of zeros, by default float32."""
    return full(shape, 0.0, dtype=dtype, layout=layout, device=device)


def ones(
    shape: Integers,
    dtype: DTypeLike | None = None,
    *,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """A tensor of ones, by default float32."""
    return full(shape, 1.0, dtype=dtype, layout=layout, device=device)


def full_like(
    x: Tensor,
    /,
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """`full` with the shape of `x`, and by default its type and layout."""
    rank = len(_shape(x))
    return _native.full_like(x, fill_value, dtype, layout_for(rank, layout, device))


def zeros_like(
    x: Tensor,
    /,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """`zeros` with the shape of `x`, and by default its type and layout."""
    return full_like(x, 0.0, dtype=dtype, layout=layout, device=device)


def ones_like(
    x: Tensor,
    /,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """`ones` with the shape of `x`, and by default its type and layout."""
    return full_like(x, 1.0, dtype=dtype, layout=layout, device=device)


def _unwritten(dtype: DTypeLike) -> Operand:
    """A value that shows where a kernel has left an element out."""
    known = dtype_named(dtype)
    return int(np.iinfo(known).max) if known.kind in "iu" else known.kind == "b" or np.nan


def empty(
    shape: Integers,
    dtype: DTypeLike | None = None,
    *,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """A tensor to be overwritten. It holds NaN, True or the largest integer."""
    dtype = np.float32 if dtype is None else dtype
    return full(shape, _unwritten(dtype), dtype=dtype, layout=layout, device=device)


def empty_like(
    x: Tensor,
    /,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """`empty` with the shape of `x`, and by default its type and layout."""
    fill = _unwritten(_native.snapshot(x).dtype if dtype is None else dtype)
    return full_like(x, fill, dtype=dtype, layout=layout, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """From `start`, or 0, up to but without `stop`, in steps of `step`."""
    first, last = (0, start) if stop is None else (start, stop)
    bounds = concrete(first), concrete(last), concrete(step)
    return _native.arange(*bounds, dtype, layout_for(1, layout, device))


def linspace(
    start: float,
    stop: float,
    /,
    num: int = 50,
    *,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    return _native.linspace(start, stop, num, endpoint, dtype, layout_for(1, layout, device))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """A matrix with ones on the diagonal that lies `k` to the right of the main one."""
    columns = n_rows if n_cols is None else n_cols
    if type(k) is int and k.bit_length() > 62:
        k = columns  # Any diagonal outside the matrix gives the same.
    return _native.eye(n_rows, columns, k, dtype, layout_for(2, layout, device))


def tril(x: Operand, /, k: int = 0) -> Tensor:
    """Zeros above diagonal `k` of the last two axes."""
    return _native.tril(x, k)


def triu(x: Operand, /, k: int = 0) -> Tensor:
    """Zeros below diagonal `k` of the last two axes."""
    return _native.triu(x, k)


def meshgrid(*arrays: Operand, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """The coordinates of a grid, from a vector for each axis. "xy" swaps the first two."""
    return tuple(_native.meshgrid(arrays, choice("indexing", indexing, ("ij", "xy")) == 1))


# Manipulation.


def reshape(x: Operand, /, shape: Integers, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, of which one extent may be -1."""
    return _native.reshape(_native.owned(x) if copy else x, integers(shape))


def broadcast_to(x: Operand, /, shape: Integers) -> Tensor:
    """Repeats `x` along new leading axes, and along those of extent 1."""
    return _native.broadcast_to(x, integers(shape))


def broadcast_arrays(*arrays: Operand) -> tuple[Tensor, ...]:
    """Each operand in the shape that all are broadcast to."""
    return tuple(_native.broadcast_arrays(arrays))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that operands of these shapes are broadcast to."""
    return np.broadcast_shapes(*shapes)


def expand_dims(x: Operand, /, axis: Integers = 0) -> Tensor:
    """Adds axes of extent 1, at these positions in the result."""
    return _native.expand_dims(x, integers(axis))


def squeeze(x: Operand, /, axis: Integers | None = None) -> Tensor:
    """Removes axes of extent 1, by default all."""
    ones = [place for place, extent in enumerate(_shape(x)) if extent == 1]
    return _native.squeeze(x, ones if axis is None else integers(axis))


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of `x`."""
    return _native.permute_dims(x, axes)


def matrix_transpose(x: Operand, /) -> Tensor:
    """Exchanges the last two axes."""
    return _native.matrix_transpose(x)


def moveaxis(x: Operand, source: Integers, destination: Integers, /) -> Tensor:
    """Moves some axes, and keeps the others in order."""
    return _native.moveaxis(x, integers(source), integers(destination))


def concat(arrays: Sequence[Operand], /, axis: int | None = 0) -> Tensor:
    """Joins along an axis. With None, it joins all the elements into a vector."""
    if axis is None:
        return _native.concat([_flat(x) for x in arrays], 0)
    return _native.concat(arrays, axis)


def stack(arrays: Sequence[Operand], /, axis: int = 0) -> Tensor:
    """Joins operands of one shape along a new axis."""
    return _native.stack(arrays, axis)


def unstack(x: Operand, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis, without that axis."""
    return tuple(_native.unstack(x, axis))


def split(x: Operand, sections: int | Sequence[int], /, axis: int = 0) -> list[Tensor]:
    """As NumPy's: into a number of equal parts, or at ascending positions."""
    rank = len(_shape(x))
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(f"split: axis {axis} is out of range for rank {rank}")
    size = _shape(x)[axis]
    if isinstance(sections, Sequence) or getattr(sections, "ndim", 0) == 1:
        cuts = [slice(cut).indices(size)[1] for cut in integers(sections)]
        return _native.split(x, np.diff([0, *cuts, size]).tolist(), axis)
    if sections <= 0 or size % sections != 0:
        raise ValueError(f"split: {size} elements do not make {sections} equal parts")
    return _native.split(x, [size // sections] * sections, axis)


def flip(x: Operand, /, axis: Integers | None = None) -> Tensor:
    """Reverses the elements along `axis`, by default all."""
    return _native.flip(x, range(len(_shape(x))) if axis is None else integers(axis))


def roll(x: Operand, /, shift: Integers, axis: Integers | None = None) -> Tensor:
    """Shifts the elements round along `axis`, or through the flattened tensor."""
    if axis is None:
        return _native.reshape(_native.roll(_flat(x), integers(shift), [0]), _shape(x))
    shifts, axes = integers(shift), integers(axis)
    return _native.roll(x, shifts * len(axes) if len(shifts) == 1 else shifts, axes)


def tile(x: Operand, repetitions: Integers, /) -> Tensor:
    """Repeats all of `x` along each axis."""
    return _native.tile(x, integers(repetitions))


def repeat(x: Operand, repeats: Operand, /, axis: int | None = None) -> Tensor:
    """Repeats each element: a number of times, or by a vector of counts whose values are known."""
    return _native.repeat(_flat(x) if axis is None else x, concrete(repeats), axis or 0)


def pad(
    x: Operand, pad_width: Any, /, mode: PadMode = "constant", *, constant_values: Operand = 0
) -> Tensor:
    """As NumPy's, in the modes "constant", "edge", "reflect", "symmetric" and "wrap"."""
    widths = np.broadcast_to(pad_width, (len(_shape(x)), 2))
    if choice("mode", mode, get_args(PadMode)) == 0:
        return _native.pad(x, integers(widths[:, 0]), integers(widths[:, 1]), constant_values)
    padded = _native.snapshot(x)
    for axis, pair in enumerate(widths):
        if pair.any():
            padded = _native.take(padded, np.pad(np.arange(padded.shape[axis]), pair, mode), axis)
    return padded


# Indexing. An index that is out of range fails the result when it is computed.


def take(x: Operand, indices: Operand, /, axis: int | None = None) -> Tensor:
    """The slices along `axis` that `indices` name, or with no axis the elements."""
    return _native.take(_flat(x) if axis is None and len(_shape(x)) != 1 else x, indices, axis or 0)


def take_along_axis(x: Operand, indices: Operand, /, axis: int = -1) -> Tensor:
    """For each place off `axis`, the elements along it that `indices` name there."""
    return _native.take_along_axis(x, indices, axis)


def dynamic_slice(x: Operand, starts: Sequence[Operand] | Tensor, sizes: Integers, /) -> Tensor:
    """The box of shape `sizes` that begins at `starts`, which may be tensors.

    As in JAX, a negative start counts from the end, and any is moved so that the box fits.
    """
    return _native.dynamic_slice(x, list(starts), integers(sizes))


def dynamic_update_slice(
    x: Operand, update: Operand, starts: Sequence[Operand] | Tensor, /
) -> Tensor:
    """A copy of `x` with `update` in the box of its shape that `dynamic_slice` would read."""
    return _native.dynamic_update_slice(x, update, list(starts))


def one_hot(
    labels: Operand, classes: int, *, dtype: DTypeLike = np.float32, axis: int = -1
) -> Tensor:
    """A new `axis` of `classes`, with 1 at each label. One that is no class gives only zeros."""
    return _native.one_hot(labels, classes, axis, dtype)


def scatter(
    x: Operand,
    indices: Operand,
    updates: Operand,
    /,
    axis: int = 0,
    *,
    combine: Combine = "replace",
) -> Tensor:
    """A copy of `x` with `updates` at the places that `take` would read. The last one wins."""
    return _native.scatter(x, indices, updates, axis, choice("combine", combine, COMBINES))


def scatter_along_axis(
    x: Operand,
    indices: Operand,
    updates: Operand,
    /,
    axis: int = -1,
    *,
    combine: Combine = "replace",
) -> Tensor:
    """The same for the places that `take_along_axis` would read."""
    how = choice("combine", combine, COMBINES)
    return _native.scatter_along_axis(x, indices, updates, axis, how)


# Statistics.


def sum(
    x: Operand,
    /,
    axis: Integers | None = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum along `axis`, by default all. Integers are added in 64 bits."""
    return _native.sum(x, axes_of(axis), keepdims, dtype)


def prod(
    x: Operand,
    /,
    axis: Integers | None = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The product along `axis`, by default all. Integers are multiplied in 64 bits."""
    return _native.prod(x, axes_of(axis), keepdims, dtype)


def max(x: Operand, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The largest element along `axis`, by default all. NaN wins."""
    return _native.max(x, axes_of(axis), keepdims)


def min(x: Operand, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element along `axis`, by default all. NaN wins."""
    return _native.min(x, axes_of(axis), keepdims)


def mean(
    x: Operand,
    /,
    axis: Integers | None = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The mean along `axis`, by default all."""
    if dtype is None:
        return _native.mean(x, axes_of(axis), keepdims)
    return _native.astype(mean(_native.astype(x, dtype), axis, keepdims=keepdims), dtype)


def logsumexp(x: Operand, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, which does not overflow."""
    return _native.logsumexp(x, axes_of(axis), keepdims)


def all(x: Operand, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether all elements along `axis` are true."""
    return _native.all(x, axes_of(axis), keepdims)


def any(x: Operand, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element along `axis` is true."""
    return _native.any(x, axes_of(axis), keepdims)


def count_nonzero(x: Operand, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """How many elements along `axis` are not zero."""
    return _native.count_nonzero(x, axes_of(axis), keepdims)


def _correction(correction: float, ddof: float | None) -> float:
    if ddof is not None and correction != 0:
        raise ValueError("give a correction or a ddof, and not both")
    return correction if ddof is None else ddof


def var(
    x: Operand,
    /,
    axis: Integers | None = None,
    *,
    correction: float = 0.0,
    ddof: float | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The variance, which divides by the number of elements less `correction`, NumPy's `ddof`."""
    return _native.var(x, axes_of(axis), keepdims, _correction(correction, ddof))


def std(
    x: Operand,
    /,
    axis: Integers | None = None,
    *,
    correction: float = 0.0,
    ddof: float | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`."""
    return _native.std(x, axes_of(axis), keepdims, _correction(correction, ddof))


def cumulative_sum(
    x: Operand,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running totals along `axis`. `include_initial` puts a 0 in front."""
    return _native.cumulative_sum(x, _only_axis(x, axis), include_initial, dtype)


def cumulative_prod(
    x: Operand,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running products along `axis`. `include_initial` puts a 1 in front."""
    return _native.cumulative_prod(x, _only_axis(x, axis), include_initial, dtype)


def diff(
    x: Operand,
    /,
    n: int = 1,
    axis: int = -1,
    *,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Tensor:
    """Each element less the one before it, `n` times over."""
    parts = [part for part in (prepend, x, append) if part is not None]
    return _native.diff(x if len(parts) == 1 else _native.concat(parts, axis), axis, n)


# Searching and sorting. Sorts are always stable, and NaN is the largest number.


def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element along `axis`, or in the flattened tensor."""
    return _native.argmax(x, axes_of(axis), keepdims)


def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element along `axis`, or in the flattened tensor."""
    return _native.argmin(x, axes_of(axis), keepdims)


def nonzero(x: Operand, /, *, size: int | None = None) -> tuple[Tensor, ...]:
    """The coordinates of the elements that are not zero, as a vector for each axis.

    Inside a function it needs `size`, to which the result is cut or filled up with zeros.
    """
    return tuple(_native.nonzero(x, size))


def searchsorted(
    x1: Operand,
    x2: Operand,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Operand | None = None,
) -> Tensor:
    """Where each of `x2` would go in the ascending vector `x1`, on that `side` of its equals."""
    ordered = x1 if sorter is None else _native.take(x1, sorter, 0)
    return _native.searchsorted(ordered, x2, choice("side", side, ("left", "right")) == 1)


def sort(
    x: Operand, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The elements along `axis` in order. It is always stable, and NaN is the largest."""
    return _native.sort(_flat(x) if axis is None else x, axis or 0, descending)


def argsort(
    x: Operand, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions from which `sort` takes its elements."""
    return _native.argsort(_flat(x) if axis is None else x, axis or 0, descending)


def top_k(x: Operand, k: int, /, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest elements in descending order, and their positions."""
    values, positions = _native.top_k(x, k, axis)
    return values, positions


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is among those of `x2`, or with `invert` is not."""
    found = _native.isin(x1, x2)
    return ~found if invert else found


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Operand, /) -> UniqueAll:
    """The distinct values, where each first occurs, which each element is, and their counts."""
    return UniqueAll(*_native.unique(x))


def unique_counts(x: Operand, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    """The distinct values, and the position of each element among them."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /) -> Tensor:
    """The distinct values, ascending. Each NaN is distinct."""
    return unique_all(x).values


# Products.


def tensordot(x1: Operand, x2: Operand, /, axes: int | tuple[Integers, Integers] = 2) -> Tensor:
    """Sums products over two lists of axes, or over the last and first `axes` of them."""
    if isinstance(axes, Sequence):
        return _native.tensordot(x1, x2, integers(axes[0]), integers(axes[1]))
    if axes < 0:
        raise ValueError(f"tensordot: cannot sum over {axes} axes")
    return _native.tensordot(x1, x2, range(-axes, 0), range(axes))


def vecdot(x1: Operand, x2: Operand, /, axis: int = -1) -> Tensor:
    """The sum of `conj(x1) * x2` along `axis`."""
    return _native.vecdot(x1, x2, axis)
