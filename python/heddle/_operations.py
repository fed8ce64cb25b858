"""The functions of the Python array API standard that take keywords, and a few more like them."""

from __future__ import annotations

import builtins
import importlib
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from heddle import _native
from heddle._arrays import dtype_named
from heddle._native import Layout
from heddle._numbers import concrete
from heddle._tensor import Device, Operand, Tensor, copy_to_mesh, layout_for

COMBINES = ("replace", "add", "multiply", "min", "max")

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Combine = Literal["replace", "add", "multiply", "min", "max"]


def _integers(given: Any) -> list[int]:
    if isinstance(given, Sequence) or getattr(given, "ndim", 0) == 1:
        return [operator.index(item) for item in given]
    return [operator.index(given)]


def _axes(axis: Integers | None) -> list[int] | None:
    return None if axis is None else _integers(axis)


def _flat(x: Operand) -> Tensor:
    return _native.reshape(x, [-1] if _native.snapshot(x).size else [0])


def _only_axis(x: Operand, axis: int | None) -> int:
    if axis is None and _native.snapshot(x).ndim != 1:
        raise ValueError("an axis is needed, unless the operand is a vector")
    return 0 if axis is None else axis


def _choice(name: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
    return choices.index(value)


# Types.


def _dtype_of(given: DTypeLike | Tensor) -> np.dtype[Any]:
    return given.dtype if isinstance(given, Tensor) else dtype_named(given)


def astype(
    x: Operand, dtype: DTypeLike, /, *, copy: bool | None = None, device: Device | None = None
) -> Tensor:
    """Floats saturate when they become integers, and NaN becomes 0."""
    if isinstance(x, Tensor) and copy is not False:
        x = _native.copy(x) if copy else _native.owned(x)
    result = _native.astype(x, dtype)
    return result if device is None else copy_to_mesh(result, device)


def result_type(*arrays_and_dtypes: Operand | DTypeLike) -> np.dtype[Any]:
    given: Any = arrays_and_dtypes
    if not given:
        raise ValueError("result_type: there is no operand")
    operands = Tensor | np.ndarray | np.generic | int | float
    return _native.result_type(
        [x if isinstance(x, operands) else np.zeros((), dtype_named(x)) for x in given]
    )


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether promotion within one kind of number leads from the one type to the other."""
    source, target = _dtype_of(from_), dtype_named(to)
    kinds = ("bool", "integral", "real floating")
    if builtins.any(isdtype(source, kind) != isdtype(target, kind) for kind in kinds):
        return False
    try:
        return _native.promote_types(source, target) == target
    except ValueError:
        return False


_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def isdtype(dtype: DTypeLike, kind: Any, /) -> bool:
    if isinstance(kind, tuple):
        return builtins.any(isdtype(dtype, one) for one in kind)
    given = dtype_named(dtype)
    if not isinstance(kind, str):
        return given == dtype_named(kind)
    _choice("the kind", kind, tuple(_KINDS))
    return ("f" if given.name == "bfloat16" else given.kind) in _KINDS[kind]


def finfo(type: DTypeLike | Tensor, /) -> Any:
    dtype = _dtype_of(type)
    return (importlib.import_module("ml_dtypes") if dtype.name == "bfloat16" else np).finfo(dtype)


def iinfo(type: DTypeLike | Tensor, /) -> Any:
    return np.iinfo(_dtype_of(type))


# Creation. Besides the standard's `device`, a mesh or a layout, each takes `layout`.


def full(
    shape: Integers,
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    extents = _integers(shape)
    return _native.full(extents, fill_value, dtype, layout_for(len(extents), layout, device))


def zeros(
    shape: Integers,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    return full(shape, 0.0, dtype=dtype, layout=layout, device=device)


def ones(
    shape: Integers,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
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
    rank = _native.snapshot(x).ndim
    return _native.full_like(x, fill_value, dtype, layout_for(rank, layout, device))


def zeros_like(
    x: Tensor,
    /,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    return full_like(x, 0.0, dtype=dtype, layout=layout, device=device)


def ones_like(
    x: Tensor,
    /,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    return full_like(x, 1.0, dtype=dtype, layout=layout, device=device)


def _unwritten(dtype: DTypeLike) -> Operand:
    """A value that shows where a kernel has left an element out."""
    known = dtype_named(dtype)
    return int(np.iinfo(known).max) if known.kind in "iu" else known.kind == "b" or np.nan


def empty(
    shape: Integers,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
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
    first, last = (0, start) if stop is None else (start, stop)
    bounds = concrete(first), concrete(last), concrete(step)
    return _native.arange(*bounds, dtype, layout_for(1, layout, device))


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
) -> Tensor:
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
    columns = n_rows if n_cols is None else n_cols
    return _native.eye(n_rows, columns, k, dtype, layout_for(2, layout, device))


def tril(x: Operand, /, *, k: int = 0) -> Tensor:
    return _native.tril(x, k)


def triu(x: Operand, /, *, k: int = 0) -> Tensor:
    return _native.triu(x, k)


def meshgrid(*arrays: Operand, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    return _native.meshgrid(arrays, _choice("indexing", indexing, ("ij", "xy")) == 1)


# Element-wise.


def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    return _native.clip(x, min, max)


# No tensor is complex.
real = conj = _native.positive


def imag(x: Tensor, /) -> Tensor:
    return zeros_like(x)


# Manipulation.


def reshape(x: Operand, /, shape: Integers, *, copy: bool | None = None) -> Tensor:
    return _native.reshape(_native.owned(x) if copy else x, _integers(shape))


def broadcast_to(x: Operand, /, shape: Integers) -> Tensor:
    return _native.broadcast_to(x, _integers(shape))


def broadcast_arrays(*arrays: Operand) -> list[Tensor]:
    return _native.broadcast_arrays(arrays)


def expand_dims(x: Operand, /, axis: Integers = 0) -> Tensor:
    return _native.expand_dims(x, _integers(axis))


def squeeze(x: Operand, /, axis: Integers) -> Tensor:
    return _native.squeeze(x, _integers(axis))


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Tensor:
    return _native.permute_dims(x, axes)


def moveaxis(x: Operand, source: Integers, destination: Integers, /) -> Tensor:
    return _native.moveaxis(x, _integers(source), _integers(destination))


def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Tensor:
    if axis is None:
        return _native.concat([_flat(x) for x in arrays], 0)
    return _native.concat(arrays, axis)


def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Tensor:
    return _native.stack(arrays, axis)


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(_native.unstack(x, axis))


def split(x: Tensor, sections: int | Sequence[int], /, *, axis: int = 0) -> list[Tensor]:
    """As NumPy's: into a number of equal parts, or at ascending positions."""
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"split: axis {axis} is out of range for rank {x.ndim}")
    size = x.shape[axis]
    if isinstance(sections, Sequence) or getattr(sections, "ndim", 0) == 1:
        cuts = [slice(cut).indices(size)[1] for cut in _integers(sections)]
        return _native.split(x, np.diff([0, *cuts, size]).tolist(), axis)
    if sections <= 0 or size % sections != 0:
        raise ValueError(f"split: {size} elements do not make {sections} equal parts")
    return _native.split(x, [size // sections] * sections, axis)


def flip(x: Operand, /, *, axis: Integers | None = None) -> Tensor:
    return _native.flip(x, range(_native.snapshot(x).ndim) if axis is None else _integers(axis))


def roll(x: Tensor, /, shift: Integers, *, axis: Integers | None = None) -> Tensor:
    if axis is None:
        return _native.reshape(_native.roll(_flat(x), _integers(shift), [0]), x.shape)
    shifts, axes = _integers(shift), _integers(axis)
    return _native.roll(x, shifts * len(axes) if len(shifts) == 1 else shifts, axes)


def tile(x: Operand, repetitions: Integers, /) -> Tensor:
    return _native.tile(x, _integers(repetitions))


def repeat(x: Operand, repeats: Operand, /, *, axis: int | None = None) -> Tensor:
    return _native.repeat(_flat(x) if axis is None else x, concrete(repeats), axis or 0)


def pad(x: Tensor, pad_width: Any, /, *, constant_values: Operand = 0) -> Tensor:
    """As NumPy's, in its constant mode."""
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    return _native.pad(x, _integers(widths[:, 0]), _integers(widths[:, 1]), constant_values)


# Indexing. An index that is out of range fails the result when it is computed.


def take(x: Operand, indices: Operand, /, *, axis: int | None = None) -> Tensor:
    return _native.take(x, indices, _only_axis(x, axis))


def take_along_axis(x: Operand, indices: Operand, /, *, axis: int = -1) -> Tensor:
    return _native.take_along_axis(x, indices, axis)


def scatter(
    x: Operand,
    indices: Operand,
    updates: Operand,
    /,
    *,
    axis: int = 0,
    combine: Combine = "replace",
) -> Tensor:
    """A copy of `x` with `updates` at the places that `take` would read. The last one wins."""
    return _native.scatter(x, indices, updates, axis, _choice("combine", combine, COMBINES))


def scatter_along_axis(
    x: Operand,
    indices: Operand,
    updates: Operand,
    /,
    *,
    axis: int = -1,
    combine: Combine = "replace",
) -> Tensor:
    """The same for the places that `take_along_axis` would read."""
    how = _choice("combine", combine, COMBINES)
    return _native.scatter_along_axis(x, indices, updates, axis, how)


# Statistics.


def sum(
    x: Operand,
    /,
    *,
    axis: Integers | None = None,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    return _native.sum(x, _axes(axis), keepdims, dtype)


def prod(
    x: Operand,
    /,
    *,
    axis: Integers | None = None,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    return _native.prod(x, _axes(axis), keepdims, dtype)


def max(x: Operand, /, *, axis: Integers | None = None, keepdims: bool = False) -> Tensor:
    return _native.max(x, _axes(axis), keepdims)


def min(x: Operand, /, *, axis: Integers | None = None, keepdims: bool = False) -> Tensor:
    return _native.min(x, _axes(axis), keepdims)


def mean(x: Operand, /, *, axis: Integers | None = None, keepdims: bool = False) -> Tensor:
    return _native.mean(x, _axes(axis), keepdims)


def all(x: Operand, /, *, axis: Integers | None = None, keepdims: bool = False) -> Tensor:
    return _native.all(x, _axes(axis), keepdims)


def any(x: Operand, /, *, axis: Integers | None = None, keepdims: bool = False) -> Tensor:
    return _native.any(x, _axes(axis), keepdims)


def count_nonzero(x: Operand, /, *, axis: Integers | None = None, keepdims: bool = False) -> Tensor:
    return _native.count_nonzero(x, _axes(axis), keepdims)


def var(
    x: Operand, /, *, axis: Integers | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    return _native.var(x, _axes(axis), keepdims, correction)


def std(
    x: Operand, /, *, axis: Integers | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    return _native.std(x, _axes(axis), keepdims, correction)


def cumulative_sum(
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    return _native.cumulative_sum(x, _only_axis(x, axis), include_initial, dtype)


def cumulative_prod(
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    return _native.cumulative_prod(x, _only_axis(x, axis), include_initial, dtype)


def diff(
    x: Operand,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Tensor:
    parts = [part for part in (prepend, x, append) if part is not None]
    return _native.diff(x if len(parts) == 1 else _native.concat(parts, axis), axis, n)


# Searching and sorting. Sorts are always stable, and NaN is the largest number.


def argmax(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _native.argmax(x, _axes(axis), keepdims)


def argmin(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _native.argmin(x, _axes(axis), keepdims)


def nonzero(x: Operand, /, *, size: int | None = None) -> tuple[Tensor, ...]:
    """Inside a function it needs `size`, to which the result is cut or filled up with zeros."""
    return tuple(_native.nonzero(x, size))


def searchsorted(
    x1: Operand,
    x2: Operand,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Operand | None = None,
) -> Tensor:
    ordered = x1 if sorter is None else _native.take(x1, sorter, 0)
    return _native.searchsorted(ordered, x2, _choice("side", side, ("left", "right")) == 1)


def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return _native.sort(x, axis, descending)


def argsort(
    x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    return _native.argsort(x, axis, descending)


def top_k(x: Operand, k: int, /, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest elements in descending order, and their positions."""
    values, positions = _native.top_k(x, k, axis)
    return values, positions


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
    return UniqueAll(*_native.unique(x))


def unique_counts(x: Operand, /) -> UniqueCounts:
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /) -> Tensor:
    return unique_all(x).values


# Products.


def tensordot(x1: Operand, x2: Operand, /, *, axes: int | tuple[Integers, Integers] = 2) -> Tensor:
    if isinstance(axes, Sequence):
        return _native.tensordot(x1, x2, _integers(axes[0]), _integers(axes[1]))
    if axes < 0:
        raise ValueError(f"tensordot: cannot sum over {axes} axes")
    return _native.tensordot(x1, x2, range(-axes, 0), range(axes))


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    return _native.vecdot(x1, x2, axis)
