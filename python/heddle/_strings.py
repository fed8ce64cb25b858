"""Tensors of strings on host meshes, and the placing calls extended to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from heddle import _native, _tensor
from heddle._arrays import dtype_named, native_array, numpy_view
from heddle._native import Layout, Mesh
from heddle._tensor import Device, Tensor

# A string is a row of bytes: its own, this one, and zeros up to the width of the longest.
_END = b"\1"


class StringPiece(NamedTuple):
    """What one device holds of a `StringTensor`."""

    device_id: int
    offset: tuple[int, ...]
    strings: NDArray[np.object_]

    def numpy(self) -> NDArray[np.object_]:
        """Its strings, as an array of objects."""
        return self.strings


class StringTensor:
    """`str` or `bytes` on a mesh of CPUs. It can be packed, unpacked and copied."""

    __slots__ = ("_rows", "dtype", "layout")

    def __init__(self, rows: Tensor, dtype: np.dtype[Any], layout: Layout) -> None:
        self._rows = rows
        self.dtype = dtype
        self.layout = layout

    @property
    def shape(self) -> tuple[int, ...]:
        """The global shape."""
        return self._rows.shape[:-1]

    @property
    def mesh(self) -> Mesh:
        """The mesh of its layout."""
        return self.layout.mesh

    def numpy(self) -> NDArray[np.object_]:
        """All strings, as an array of objects. Every process of the mesh must call it."""
        return self._decoded(self._rows.numpy())

    def tolist(self) -> Any:
        """The same as nested lists."""
        return self.numpy().tolist()

    def pieces(self) -> list[StringPiece]:
        """What `unpack` gives."""
        return [
            StringPiece(device, offset[:-1], self._decoded(numpy_view(rows)))
            for device, offset, rows in _native.unpack(self._rows)
        ]

    def _decoded(self, rows: NDArray[np.uint8]) -> NDArray[np.object_]:
        strings = np.empty(rows.shape[:-1], object)
        for index in np.ndindex(strings.shape):
            own = rows[index].tobytes().rstrip(b"\0").removesuffix(_END)
            strings[index] = own.decode(errors="surrogatepass") if self.dtype.kind == "U" else own
        return strings

    def __repr__(self) -> str:
        return f"StringTensor({self.dtype.name}{list(self.shape)}, {self.layout})"


def _holds_strings(data: object) -> bool:
    if isinstance(data, np.ndarray):
        if data.dtype != object:
            return data.dtype.kind in "SUT"
        return data.size != 0 and isinstance(data.flat[0], str | bytes)
    if isinstance(data, list | tuple) and not isinstance(data, StringPiece):
        return len(data) != 0 and _holds_strings(data[0])
    return isinstance(data, str | bytes | StringPiece)


class _Encoded:
    """A host array of strings, as bytes."""

    def __init__(self, data: Any) -> None:
        array = np.array(data.strings if isinstance(data, StringPiece) else data, object)
        self.shape = array.shape
        self.kinds: set[str] = set()
        self.items: list[bytes] = []
        for item in array.flat:
            if not isinstance(item, str | bytes):
                raise TypeError(f"a tensor of strings cannot hold {type(item)}")
            self.kinds.add("U" if isinstance(item, str) else "S")
            own = item.encode(errors="surrogatepass") if isinstance(item, str) else item
            self.items.append(own + _END)
        if isinstance(data, np.ndarray) and data.dtype != object:
            self.kinds.add("S" if data.dtype.kind == "S" else "U")
        self.width = max(map(len, self.items), default=1)

    def rows(self, width: int) -> NDArray[np.uint8]:
        return np.array(self.items, f"S{width}").view(np.uint8).reshape(*self.shape, width)


def _dtype_of(kinds: set[str]) -> np.dtype[Any]:
    if len(kinds) > 1:
        raise TypeError("a tensor of strings holds either str or bytes, and not both")
    return np.dtype(bytes if "S" in kinds else str)


def _layout_of_rows(layout: Layout, rank: int | None) -> Layout:
    if _native.is_tracing():
        raise NotImplementedError("strings are placed and copied outside functions")
    if layout.mesh.driver != "cpu":
        raise ValueError(f"strings live on CPUs, and not on {layout.mesh}: use its host_mesh()")
    if layout.sum:
        raise ValueError("strings cannot be the terms of a pending sum")
    if rank is not None and rank != layout.rank:
        raise ValueError(f"the layout {layout} has rank {layout.rank}, and the strings {rank}")
    return Layout(layout.mesh, (*layout.dims, None))


def _distribute(data: Any, layout: Layout) -> StringTensor:
    if isinstance(data, StringTensor):
        moved = _native.relayout(data._rows, _layout_of_rows(layout, len(data.shape)))
        return StringTensor(moved, data.dtype, layout)
    whole = _Encoded(data)
    rows = _tensor.distribute(whole.rows(whole.width), _layout_of_rows(layout, len(whole.shape)))
    return StringTensor(rows, _dtype_of(whole.kinds), layout)


def or_strings(place: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Any]:
    """`place`, which puts numbers on a mesh or in a layout, for strings too."""

    def place_any(x: Any, target: Device) -> Any:
        if not isinstance(x, StringTensor) and not _holds_strings(x):
            return place(x, target)
        if isinstance(target, Layout):
            return _distribute(x, target)
        dims = x.layout.dims if isinstance(x, StringTensor) else [None] * len(_Encoded(x).shape)
        lists = [[axes] if isinstance(axes, str) else axes or () for axes in dims]
        kept = [tuple(axis for axis in axes if axis in target.axes) for axes in lists]
        return _distribute(x, Layout(target, kept))

    return place_any


def pack(
    pieces: Sequence[Any],
    layout: Layout,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    check_replicas: bool = True,
    name: str = "",
) -> Any:
    """Copies one piece for each of `layout.mesh.local_devices`. Strings give a `StringTensor`.

    `shape` spares the processes from telling each other their pieces' shapes, and `dtype` is needed
    only by one that has no element. Replicas that differ in any bit are refused. A caller that
    knows them to be equal can save that work with `check_replicas=False`.

    The processes' calls belong together by their order. With a `name`, work on pieces that were
    given different ones fails.
    """
    kind = None if dtype is None else dtype_named(dtype).kind
    if kind not in ("S", "U", "T") and (kind is not None or not any(map(_holds_strings, pieces))):
        arrays = [native_array(piece) for piece in pieces]
        return _native.pack(arrays, layout, shape, dtype, check_replicas, name)
    own = [_Encoded(piece) for piece in pieces]
    kinds = {"S" if kind == "S" else "U"} if kind else set()
    kinds = kinds.union(*(piece.kinds for piece in own))
    width = max((piece.width for piece in own), default=1)
    of_rows = _layout_of_rows(layout, len(own[0].shape) if own else None)
    for note in _native.gather_texts(layout.mesh, f"{width} {''.join(kinds)}"):
        their_width, their_kinds = note.split(" ")
        width, kinds = max(width, int(their_width)), kinds | set(their_kinds)
    arrays = [native_array(piece.rows(width)) for piece in own]
    full = None if shape is None else (*shape, width)
    rows = _native.pack(arrays, of_rows, full, np.uint8, check_replicas, name)
    return StringTensor(rows, _dtype_of(kinds), layout)
