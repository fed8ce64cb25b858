"""Tensors, and the ways to make one from an array."""

from __future__ import annotations

import atexit
import contextlib
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, Self, TypeAlias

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
from heddle._methods import Methods, subscripted
from heddle._native import Layout, Mesh
from heddle._numbers import TracedNumber

Device: TypeAlias = Mesh | Layout

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def holds_tensors(source: object) -> bool:
    is_nest = isinstance(source, list | tuple)
    return is_nest and any(issubclass(kind, Tensor) for kind in kinds_in(source))


def _stacked(rows: Any, dtype: DTypeLike | None) -> Tensor:
    """Nested lists with tensors in them, by operations that have gradients."""
    parts = [_stacked(row, dtype) if holds_tensors(row) else row for row in rows]
    mesh = next(part.mesh for part in parts if isinstance(part, Tensor))
    for place, part in enumerate(parts):
        if not isinstance(part, Tensor | int | float | complex):
            parts[place] = asarray(part, dtype=dtype, device=mesh)
        elif dtype is not None:
            parts[place] = _native.astype(part, dtype)
    return _native.stack(parts, 0)


def to_operand(source: object) -> object:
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


def _declined(other: object, error: TypeError) -> Any:
    """Python asks the other operand next, unless that is an array and the fault lies within it."""
    if isinstance(other, np.ndarray | np.generic | list | tuple):
        raise error
    return NotImplemented


def _operator(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand, /) -> Any:
        try:
            return function(self, other)
        except TypeError as error:
            return _declined(other, error)

    return method


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand, /) -> Any:
        try:
            return function(other, self)
        except TypeError as error:
            return _declined(other, error)

    return method


class Tensor(Methods):
    """An array whose pieces live on a mesh. Its shape is always the global one.

    No tensor is a view of another, so `x[key] = value` changes `x` alone.
    """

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
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"a tensor of {list(self.shape)} is not one number")
        return self.numpy().item()

    def tolist(self) -> Any:
        """The elements, as nested lists of Python's numbers."""
        return self.numpy().tolist()

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """Floats saturate when they become integers, and NaN becomes 0."""
        return _native.astype(_native.owned(self) if copy else self, dtype)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """The same elements in another shape, of which one extent may be -1."""
        extents: Any = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        return _native.reshape(self, extents)

    @property
    def device(self) -> Mesh | None:
        """Its mesh."""
        return self.mesh

    def to_device(self, device: Device, /, *, stream: None = None) -> Tensor:
        """`heddle.copy_to_mesh` of this tensor."""
        return copy_to_mesh(self, device)

    @property
    def T(self) -> Tensor:
        """With its axes reversed."""
        return _native.permute_dims(self, range(self.ndim - 1, -1, -1))

    @property
    def mT(self) -> Tensor:
        """With its last two axes exchanged."""
        return _native.matrix_transpose(self)

    # What Triton's TensorDescriptor and reinterpret() ask of a tensor.

    def stride(self, axis: int | None = None) -> Any:
        """In elements, as a kernel sees it: row-major, with no gaps."""
        strides = tuple(math.prod(self.shape[i + 1 :]) for i in range(self.ndim))
        return strides if axis is None else strides[axis]

    def data_ptr(self) -> _Alignment:
        """Stands for the address, of which only the alignment is known before a launch."""
        return _Alignment()

    @property
    def data(self) -> Self:
        """The tensor itself."""
        return self

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"the array API's version must be one of {API_VERSIONS}")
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
        if array is None:
            array, copy = _native.to_host(self), True
        return export_dlpack(array, max_version, dl_device, copy)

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

    def __str__(self) -> str:
        """A scalar is its number, if this process has that without asking another."""
        with contextlib.suppress(ValueError, RuntimeError):
            if self.ndim == 0 and (piece := self._whole_piece()) is not None:
                return str(numpy_view(piece))
        return repr(self)

    def __format__(self, spec: str) -> str:
        return format(self._scalar(f"the format {spec!r}"), spec) if spec else str(self)

    def _scalar(self, use: str) -> Any:
        if self.size != 1:
            raise TypeError(f"{use} needs one number, not a tensor of {list(self.shape)}")
        return self.item()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth of a tensor of {list(self.shape)} is ambiguous: use any() or all()"
            )
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._scalar("int()"))

    def __float__(self) -> float:
        refuse_if_taped(self, "a Python float")  # As the functions of `math` make unasked.
        return float(self._scalar("float()"))

    def __complex__(self) -> complex:
        refuse_if_taped(self, "a Python complex number")
        return complex(self._scalar("complex()"))

    def __round__(self, digits: int | None = None) -> Any:
        refuse_if_taped(self, "a Python number")
        return round(self._scalar("round()"), digits)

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

    def __contains__(self, value: Operand) -> bool:
        return bool(_native.any(_native.equal(self, value), None, False))

    def __getitem__(self, key: object) -> Tensor:
        try:
            return _native.index(self, key if isinstance(key, tuple) else (key,))
        except ValueError as error:
            raise IndexError(*error.args) from None

    def _as_update(self, value: Any) -> Any:
        """Floats are rounded to this tensor's type, and host arrays of any size come to it."""
        if isinstance(value, int | float | complex):
            return value
        if isinstance(value, Tensor):
            is_float = value.dtype.kind not in "biu" and self.dtype.kind not in "biu"
            return _native.astype(value, self.dtype) if is_float else value
        if not isinstance(value, np.ndarray | np.generic | list | tuple) or holds_tensors(value):
            return value
        kind = np.int64 if self.dtype.kind in "iu" else self.dtype
        fits = np.size(value) == 0 or np.can_cast(np.asarray(value).dtype, kind, "same_kind")
        return asarray(value, dtype=self.dtype if fits else None, device=self.mesh)

    def __setitem__(self, key: object, value: Operand | ArrayLike) -> None:
        subscripted(Tensor._assign_at, self, key, self._as_update(value))

    def __copy__(self) -> Tensor:
        return _native.owned(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()

    def __neg__(self) -> Tensor:
        return _native.negative(self)

    def __pos__(self) -> Tensor:
        return _native.positive(self)

    def __abs__(self) -> Tensor:
        return _native.abs(self)

    def __invert__(self) -> Tensor:
        return _native.bitwise_invert(self)

    def __divmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return _native.floor_divide(other, self), _native.remainder(other, self)

    __eq__ = _operator(_native.equal)  # type: ignore[assignment]
    __ne__ = _operator(_native.not_equal)  # type: ignore[assignment]
    __lt__ = _operator(_native.less)
    __le__ = _operator(_native.less_equal)
    __gt__ = _operator(_native.greater)
    __ge__ = _operator(_native.greater_equal)
    __add__, __radd__ = _operator(_native.add), _reflected(_native.add)
    __sub__, __rsub__ = _operator(_native.subtract), _reflected(_native.subtract)
    __mul__, __rmul__ = _operator(_native.multiply), _reflected(_native.multiply)
    __truediv__, __rtruediv__ = _operator(_native.divide), _reflected(_native.divide)
    __floordiv__, __rfloordiv__ = _operator(_native.floor_divide), _reflected(_native.floor_divide)
    __mod__, __rmod__ = _operator(_native.remainder), _reflected(_native.remainder)
    __pow__, __rpow__ = _operator(_native.pow), _reflected(_native.pow)
    __matmul__, __rmatmul__ = _operator(_native.matmul), _reflected(_native.matmul)
    __and__, __rand__ = _operator(_native.bitwise_and), _reflected(_native.bitwise_and)
    __or__, __ror__ = _operator(_native.bitwise_or), _reflected(_native.bitwise_or)
    __xor__, __rxor__ = _operator(_native.bitwise_xor), _reflected(_native.bitwise_xor)
    __lshift__, __rlshift__ = (
        _operator(_native.bitwise_left_shift),
        _reflected(_native.bitwise_left_shift),
    )
    __rshift__, __rrshift__ = (
        _operator(_native.bitwise_right_shift),
        _reflected(_native.bitwise_right_shift),
    )


Operand: TypeAlias = (
    Tensor
    | bool
    | int
    | float
    | complex
    | np.generic
    | NDArray[Any]
    | Sequence[int]
    | Sequence[bool]
)


def layout_for(rank: int, layout: Layout | None, device: Device | None) -> Layout | None:
    """The layout that the two keywords of a creation function ask for."""
    if not isinstance(device, Mesh | Layout | None):
        raise TypeError(f"a device is a Mesh or a Layout, not {device!r}")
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
    dtype: DTypeLike | None = None,
    *,
    layout: Layout | None = None,
    device: Device | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor of `obj`. Without a layout or a device, the defaults choose where it goes."""
    source: Any = obj
    if isinstance(source, Tensor):
        if copy is False and dtype is not None and dtype_named(dtype) != source.dtype:
            raise ValueError("a change of type needs a copy")
        if copy is False and layout is None and device in (None, source.mesh, source.layout):
            return source
        x = _native.copy(source) if copy else _native.snapshot(source)
        x = x if dtype is None else _native.astype(x, dtype)
    elif copy is not False and holds_tensors(source):
        x = _stacked(source, dtype)
    elif _native.is_tracing() and type(source) in (TracedNumber, bool, int, float, complex):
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
    if isinstance(x, Tensor):
        return asarray(_native.snapshot(x), layout=layout, device=device, copy=copy)
    array = native_array(x)
    wanted = layout_for(len(array.shape), layout, device) or _native.default_layout(array.shape)
    if not copy:
        try:
            return _native.borrow(array, wanted)
        except NotImplementedError as error:
            if copy is False:
                raise BufferError(*error.args) from None
    return _native.distribute(array, wanted)


def copy_to_mesh(x: Operand, target: Device) -> Tensor:
    """Copies to a layout, or to a mesh, where it keeps the splits whose axes that has too."""
    x = _native.owned(x) if isinstance(x, Tensor) else x
    if isinstance(target, Layout):
        return _native.relayout(x, target)
    return _native.copy_to_mesh(x, target)


_native.install(Tensor, to_operand, dtype_named)
atexit.register(_native.close)
