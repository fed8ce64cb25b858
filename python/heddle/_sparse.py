"""Tensors that are mostly zeros, stored as coordinates and values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeGuard, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heddle import _native
from heddle._arrays import Piece, native_array, numpy_view
from heddle._native import Layout
from heddle._strings import StringPiece, StringTensor
from heddle._tensor import Operand, Tensor

Pooling = Literal["sum", "mean", "sqrtn"]
POOLINGS = ("sum", "mean", "sqrtn")


class SparsePiece(NamedTuple):
    """One device's entries, counted from the corner of its part."""

    indices: NDArray[np.int64]
    values: NDArray[Any]
    shape: tuple[int, ...]


class SparseTensor:
    """Each device holds the entries that lie in its part of the dense tensor."""

    __slots__ = ("_parts",)

    def __init__(self, parts: _native.SparseTensor) -> None:
        self._parts = parts

    @staticmethod
    def from_parts(
        indices: Tensor, values: Tensor, shape: Sequence[int], layout: Layout
    ) -> SparseTensor:
        """From the `indices` of another sparse tensor, and values in the shape of its `values`."""
        return SparseTensor(_native.SparseTensor.from_parts(indices, values, shape, layout))

    @property
    def indices(self) -> Tensor:
        """[blocks..., capacity, rank], counted from each block's corner; -1 where unused."""
        return self._parts.indices

    @property
    def values(self) -> Tensor:
        """[blocks..., capacity]"""
        return self._parts.values

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents of the dense tensor."""
        return tuple(self._parts.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    @property
    def layout(self) -> Layout:
        """That of the dense tensor."""
        return self._parts.layout

    def to_dense(self) -> Tensor:
        """An ordinary tensor, with zeros where there is no entry."""
        return self._parts.to_dense()

    def numpy(self) -> NDArray[Any]:
        """The dense tensor as a NumPy array."""
        return self.to_dense().numpy()

    def __matmul__(self, dense: Operand) -> Tensor:
        return self._parts.matmul(dense)

    def __repr__(self) -> str:
        return f"SparseTensor({self.dtype}{list(self.shape)}, {self.layout})"


def is_sparse(x: object) -> TypeGuard[SparseTensor]:
    """Whether `x` is a SparseTensor."""
    return isinstance(x, SparseTensor)


def _entries(indices: Any, values: Any, shape: Sequence[int]) -> _native.SparseArray:
    if np.size(indices) == 0:
        indices = np.zeros((0, len(shape)), np.int64)
    return _native.SparseArray(native_array(indices), native_array(values), shape)


def sparse_pack(
    indices: ArrayLike | Sequence[ArrayLike],
    values: ArrayLike | Sequence[ArrayLike],
    shape: Sequence[int] | Sequence[Sequence[int]],
    layout: Layout,
) -> SparseTensor:
    """A sparse tensor from `indices`, [entries, rank], and `values`. Equal coordinates add up.

    With one shape, they are the whole tensor's, and every process has them all. With a list of
    shapes, all three are lists, with one piece for each local device in its own coordinates.
    """
    lists: Any = indices, values, shape
    if len(shape) != 0 and np.ndim(shape[0]) == 0:
        return SparseTensor(_native.SparseTensor.distribute(_entries(*lists), layout))
    if len(set(map(len, lists))) != 1:
        raise ValueError("sparse_pack: the lists of indices, values and shapes differ in length")
    pieces = [_entries(*piece) for piece in zip(*lists, strict=True)]
    return SparseTensor(_native.SparseTensor.pack(pieces, layout))


@overload
def unpack(x: Tensor) -> list[Piece]: ...
@overload
def unpack(x: SparseTensor) -> list[SparsePiece]: ...
@overload
def unpack(x: StringTensor) -> list[StringPiece]: ...
def unpack(x: Tensor | SparseTensor | StringTensor) -> list[Any]:
    """What each of `x.layout.mesh.local_devices` holds. Dense pieces are not copied."""
    if isinstance(x, StringTensor):
        return x.pieces()
    if isinstance(x, SparseTensor):
        return [
            SparsePiece(numpy_view(piece.indices), numpy_view(piece.values), tuple(piece.shape))
            for piece in x._parts.unpack()
        ]
    return [Piece(*piece, x) for piece in _native.unpack(x)]


def matmul(x1: Operand | SparseTensor, x2: Operand, /) -> Tensor:
    """`x1 @ x2`: products of the last two axes, with the others broadcast."""
    return x1 @ x2 if isinstance(x1, SparseTensor) else _native.matmul(x1, x2)


def embedding(
    table: Tensor,
    ids: Operand | SparseTensor,
    /,
    *,
    pooling: Pooling | None = None,
    weights: SparseTensor | None = None,
) -> Tensor:
    """The rows of `table` that `ids` name.

    The rows that each row of sparse `ids` names are pooled into one, by default as their sum.
    `weights` has the same entries as `ids`.
    """
    if not isinstance(ids, SparseTensor):
        if pooling is not None or weights is not None:
            raise ValueError("embedding: only sparse ids are pooled or weighted")
        return _native.embedding(table, ids)
    if pooling is not None and pooling not in POOLINGS:
        raise ValueError(f"embedding: the pooling must be one of {POOLINGS}, not {pooling!r}")
    parts = None if weights is None else weights._parts
    return ids._parts.look_up(table, POOLINGS.index(pooling or "sum"), parts)
