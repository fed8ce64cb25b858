"""Tensors, and the ways to make one from an array."""

from __future__ import annotations

import atexit
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from heddle import _native
from heddle._arrays import (
    Piece,
    dlpack_device,
    dtype_named,
    export_dlpack,
    kinds_in,
    native_array,
    numpy_view,
    refuse_if_taped,
)
from heddle._native import Layout, Mesh
from heddle._numbers import TracedNumber

Device: TypeAlias = Mesh | Layout


def holds_tensors(source: object) -> bool:
    is_nest = isinstance(source, list | tuple)
    return is_nest and any(issubclass(kind, Tensor) for kind in kinds_in(source))


def _stacked(rows: Any, dtype: DTypeLike | None) -> Tensor:
    """Nested lists with tensors in them, by operations that have gradients."""
    parts = [_stacked(row, dtype) if holds_tensors(row) else row for row in rows]
    mesh = next(part.mesh for part in parts if isinstance(part, Tensor))
    for place, part in enumerate(parts):
        if not isinstance(part, Tensor | int | float):
            parts[place] = asarray(part, dtype=dtype, device=mesh)
        elif dtype is not None:
            parts[place] = _native.astype(part, dtype)
    return _native.stack(parts, 0)


def _to_operand(source: object) -> object:
    """What the bindings take in place of something that is neither a tensor nor a number."""
    if type(source) is TracedNumber:
        return source.operand()
    if holds_tensors(source):
        return _stacked(source, None)
    if isinstance(source, list | tuple) and not source:
        source = np.zeros(0, np.int64)
    if isinstance(source, np.ndarray | np.generic | list | tuple | range | Piece):
        return native_array(source)
    return None


class _Alignment:
    """Stands for a tensor's address, of which only the alignment is known before a launch."""

    def __mod__(self, size: int) -> int:
        if 64 % size != 0:
            raise ValueError("a tensor is only known to start at a multiple of 64 bytes")
        return 0


class Tensor(_native.TensorBase):
    """An immutable array whose pieces live on a mesh. Its shape is always the global one."""

    __slots__ = ("__weakref__",)
    __array_priority__ = 100  # NumPy's operators leave the work to ours.
    __hash__ = None  # type: ignore[assignment]

    def __init__(self) -> None:
        raise TypeError("tensors come from distribute(), asarray(), pack() and operations")

    def wait(self) -> Self:
        """Blocks until it is computed, and raises RuntimeError if that failed."""
        _native.wait(self)
        return self

    def numpy(self) -> NDArray[Any]:
        """The whole tensor, read-only. Every process of the mesh must call it."""
        return numpy_view(_native.to_host(self))

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def astype(self, dtype: DTypeLike) -> Tensor:
        return _native.astype(_native.owned(self), dtype)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        extents: Any = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        return _native.reshape(self, extents)

    @property
    def device(self) -> Mesh | None:
        return self.mesh

    def to_device(self, device: Device, /, *, stream: None = None) -> Tensor:
        return copy_to_mesh(self, device)

    @property
    def T(self) -> Tensor:
        return _native.permute_dims(self, range(self.ndim - 1, -1, -1))

    @property
    def mT(self) -> Tensor:
        return _native.matrix_transpose(self)

    # What Triton's TensorDescriptor and reinterpret() ask of a tensor.

    def stride(self, axis: int | None = None) -> Any:
        """In elements, as a kernel sees it: row-major, with no gaps."""
        strides = tuple(math.prod(self.shape[i + 1 :]) for i in range(self.ndim))
        return strides if axis is None else strides[axis]

    def data_ptr(self) -> _Alignment:
        return _Alignment()

    @property
    def data(self) -> Self:
        return self

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return sys.modules["heddle"]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        refuse_if_taped(self, "NumPy")
        return np.array(self.numpy(), dtype, copy=copy)

    def _whole_piece(self) -> _native.Array | None:
        """A local device's memory, if every device holds all of the tensor."""
        layout = self.layout
        pieces = _native.unpack(self) if layout is not None and layout.is_replicated else []
        return pieces[0][2] if pieces else None

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        refuse_if_taped(self, "DLPack")
        array = self._whole_piece()
        if array is None and copy is False:
            raise BufferError("no device holds the whole tensor: export the pieces from unpack()")
        return export_dlpack(array or _native.to_host(self), max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        array = self._whole_piece()
        return dlpack_device(-1 if array is None else array.cuda_device)

    def __repr__(self) -> str:
        try:
            return _native.to_string(self)
        except (ValueError, RuntimeError) as error:
            return f"Tensor(failed: {error})"

    def _repr_html_(self) -> str | None:
        try:
            return _native.to_html(self)
        except (ValueError, RuntimeError):
            return None

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        refuse_if_taped(self, "a Python float")  # As the functions of `math` make unasked.
        return float(self.item())

    def __index__(self) -> int:
        if self.ndim != 0:
            raise TypeError("only a tensor of rank 0 stands for an integer")
        return operator.index(self.item())

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: object) -> Tensor:
        try:
            return _native.index(self, key if isinstance(key, tuple) else (key,))
        except ValueError as error:
            raise IndexError(*error.args) from None

    def __setitem__(self, key: object, value: Operand) -> None:
        raise TypeError("a tensor is immutable: use scatter() or where(), or a Variable")

    def __copy__(self) -> Tensor:
        return _native.owned(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor cannot be pickled: use heddle.checkpoint, or numpy()")

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        try:
            return _native.equal(self, other)
        except TypeError:
            return NotImplemented

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        try:
            return _native.not_equal(self, other)
        except TypeError:
            return NotImplemented

    def __neg__(self) -> Tensor:
        return _native.negative(self)

    def __pos__(self) -> Tensor:
        return _native.positive(self)

    def __abs__(self) -> Tensor:
        return _native.abs(self)

    def __invert__(self) -> Tensor:
        return _native.bitwise_invert(self)

    def __lt__(self, other: Operand) -> Tensor:
        return _native.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return _native.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return _native.greater(self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return _native.greater_equal(self, other)

    def __add__(self, other: Operand) -> Tensor:
        return _native.add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return _native.add(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return _native.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return _native.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return _native.multiply(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return _native.multiply(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return _native.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return _native.divide(other, self)

    def __floordiv__(self, other: Operand) -> Tensor:
        return _native.floor_divide(self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return _native.floor_divide(other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return _native.remainder(self, other)

    def __rmod__(self, other: Operand) -> Tensor:
        return _native.remainder(other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return _native.pow(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return _native.pow(other, self)

    def __matmul__(self, other: Operand) -> Tensor:
        return _native.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return _native.matmul(other, self)

    def __and__(self, other: Operand) -> Tensor:
        return _native.bitwise_and(self, other)

    def __rand__(self, other: Operand) -> Tensor:
        return _native.bitwise_and(other, self)

    def __or__(self, other: Operand) -> Tensor:
        return _native.bitwise_or(self, other)

    def __ror__(self, other: Operand) -> Tensor:
        return _native.bitwise_or(other, self)

    def __xor__(self, other: Operand) -> Tensor:
        return _native.bitwise_xor(self, other)

    def __rxor__(self, other: Operand) -> Tensor:
        return _native.bitwise_xor(other, self)

    def __lshift__(self, other: Operand) -> Tensor:
        return _native.bitwise_left_shift(self, other)

    def __rlshift__(self, other: Operand) -> Tensor:
        return _native.bitwise_left_shift(other, self)

    def __rshift__(self, other: Operand) -> Tensor:
        return _native.bitwise_right_shift(self, other)

    def __rrshift__(self, other: Operand) -> Tensor:
        return _native.bitwise_right_shift(other, self)


Operand: TypeAlias = (
    Tensor | bool | int | float | np.generic | NDArray[Any] | Sequence[int] | Sequence[bool]
)


def layout_for(rank: int, layout: Layout | None, device: Device | None) -> Layout | None:
    """The layout that the two keywords of a creation function ask for."""
    if layout is not None and device is not None:
        raise ValueError("give a layout or a device, and not both")
    return Layout.replicated(device, rank) if isinstance(device, Mesh) else layout or device


def distribute(array: ArrayLike | Tensor, layout: Layout) -> Tensor:
    """Copies each local device's part out of an array that every process has in full."""
    if isinstance(array, Tensor):
        return _native.relayout(_native.owned(array), layout)
    if holds_tensors(array):
        return _native.relayout(_stacked(array, None), layout)
    return _native.distribute(native_array(array), layout)


def asarray(
    obj: Operand | ArrayLike,
    /,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor of `obj`. Without a layout or a device, the defaults choose where it goes."""
    source: Any = obj
    if isinstance(source, Tensor):
        if copy is False and dtype is not None and dtype_named(dtype) != source.dtype:
            raise ValueError("a change of type needs a copy")
        x = _native.copy(source) if copy else _native.snapshot(source)
        x = x if dtype is None else _native.astype(x, dtype)
    elif copy is not False and holds_tensors(source):
        x = _stacked(source, dtype)
    elif _native.is_tracing() and type(source) in (TracedNumber, bool, int, float):
        own = getattr(source, "dtype", None)
        x = _native.full((), source, own if dtype is None else dtype, None)
    elif copy is False:
        if dtype is not None and dtype_named(dtype) != getattr(source, "dtype", None):
            raise ValueError("a change of type needs a copy")
        return from_dlpack(source, layout=layout, device=device, copy=False)
    else:
        array = native_array(source, dtype)
        return _native.distribute(array, layout_for(len(array.shape), layout, device))
    wanted = layout_for(x.ndim, layout, device)
    return x if wanted is None else _native.relayout(x, wanted)


def from_dlpack(
    x: object,
    /,
    *,
    layout: Layout | None = None,
    device: Device | None = None,
    copy: bool | None = None,
) -> Tensor:
    """Shares the memory of `x` where each piece is one stretch of it on the right device.

    It must not change while the tensor lives. Otherwise this copies, unless `copy` is False.
    """
    if isinstance(x, Tensor) and (_native.is_tracing() or _native.is_taped(x)):
        return asarray(x, layout=layout, device=device, copy=copy)
    array = native_array(x)
    wanted = layout_for(len(array.shape), layout, device) or _native.default_layout(array.shape)
    if not copy:
        try:
            return _native.borrow(array, wanted)
        except NotImplementedError as error:
            if copy is False:
                raise BufferError(*error.args) from None
    return _native.distribute(array, wanted)


def pack(
    pieces: Sequence[ArrayLike | Piece | Tensor],
    layout: Layout,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    check_replicas: bool = True,
) -> Tensor:
    """Copies one piece for each of `layout.mesh.local_devices`.

    `shape` spares the processes from telling each other their pieces' shapes, and `dtype` is needed
    only by one that has no piece. Replicas that differ in any bit are refused. A caller that knows
    them to be equal can save that work with `check_replicas=False`.
    """
    arrays = [native_array(piece) for piece in pieces]
    return _native.pack(arrays, layout, shape, dtype, check_replicas)


def copy_to_mesh(x: Operand, target: Device) -> Tensor:
    """Copies to a layout, or to a mesh, where it keeps the splits whose axes that has too."""
    x = _native.owned(x) if isinstance(x, Tensor) else x
    if isinstance(target, Layout):
        return _native.relayout(x, target)
    return _native.copy_to_mesh(x, target)


_native.install(Tensor, _to_operand, dtype_named)
atexit.register(_native.close)
