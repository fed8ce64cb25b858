"""Conversions between the bindings' arguments and arrays, and those of Python, NumPy and DLPack."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from heddle import _native

if TYPE_CHECKING:
    from heddle._tensor import Tensor

DLPACK_CPU, DLPACK_CUDA = 1, 2
LEGACY_DEFAULT_STREAM = 1  # CUDA's, as the array API standard numbers it.
_SINGLES: dict[Any, Any] = {np.dtype("f8"): np.float32, np.dtype("c16"): np.complex64}
COMBINES = ("replace", "add", "multiply", "min", "max")

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def integers(given: Any) -> list[int]:
    if isinstance(given, Sequence) or getattr(given, "ndim", 0) == 1:
        return [operator.index(item) for item in given]
    return [operator.index(given)]


def axes_of(axis: Integers | None) -> list[int] | None:
    return None if axis is None else integers(axis)


def choice(name: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
    return choices.index(value)


def dtype_named(name: DTypeLike) -> np.dtype[Any]:
    if isinstance(name, str) and name == "bfloat16":
        importlib.import_module("ml_dtypes")  # Teaches NumPy this name.
    return np.dtype(name)


def kinds_in(data: object) -> set[type]:
    """The types of the leaves of nested lists and tuples."""
    if not isinstance(data, list | tuple):
        return {type(data)}
    kinds = set(map(type, data))
    if any(issubclass(kind, list | tuple) for kind in kinds):
        return set().union(*map(kinds_in, data))
    return kinds


def _holds_doubles(data: object) -> bool:
    """Whether it is or holds doubles that have that type of their own, unlike Python's floats."""
    if isinstance(data, list | tuple):
        return not kinds_in(data) <= {bool, int, float, complex} and any(map(_holds_doubles, data))
    is_untyped = isinstance(data, int | float | complex) and not isinstance(data, np.generic)
    return not is_untyped and np.asarray(data).dtype in _SINGLES


def host_array(data: object, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """As `np.asarray`, but Python's floats become float32, and its complex numbers complex64."""
    if dtype is not None:
        return np.asarray(data, dtype_named(dtype))
    array = np.asarray(data)
    if array.dtype not in _SINGLES or _holds_doubles(data):
        return array
    return array.astype(_SINGLES[array.dtype])


def _import_dlpack(source: Any) -> _native.Array:
    is_on_gpu = (
        hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] == DLPACK_CUDA
    )
    # The producer makes that stream wait for the work that writes the array.
    stream = {"stream": LEGACY_DEFAULT_STREAM} if is_on_gpu else {}
    try:
        capsule = source.__dlpack__(**stream, max_version=(1, 0))
    except TypeError:  # The protocol before version 1.
        capsule = source.__dlpack__(**stream)
    array = _native.import_array(capsule, None)
    array.await_producer()
    return array


def refuse_if_taped(x: Tensor | None, route: str) -> None:
    if x is not None and _native.is_taped(x):
        raise TypeError(
            f"a tensor that is being differentiated would lose its gradient in {route}: use "
            "Heddle's operations, or item(), numpy() or stop_gradient() where no gradient is wanted"
        )


def native_array(data: object, dtype: DTypeLike | None = None) -> _native.Array:
    """A view of anything like an array, where that is possible, and otherwise a copy."""
    if dtype is None and isinstance(data, Piece):
        return data._untaped("another tensor")
    if (
        dtype is None
        and hasattr(data, "__dlpack__")
        and not isinstance(data, np.ndarray | _native.TensorBase)
    ):
        return _import_dlpack(data)
    array = host_array(data, dtype)
    if array.dtype.name == "bfloat16":
        return _native.import_array(array.view(np.uint16), array.dtype)
    if array.dtype.kind not in "biufc" or array.real.itemsize > 8:
        raise TypeError(f"tensors cannot hold {array.dtype}")
    if not array.dtype.isnative or not array.flags.aligned:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return _native.import_array(array, None)


def numpy_view(array: _native.Array) -> NDArray[Any]:
    """Read-only. Copies only what is on a GPU."""
    dtype = array.dtype
    stored = np.dtype(np.uint16) if dtype.name == "bfloat16" else dtype
    view = np.from_dlpack(array.on_host().export(stored)).view(dtype)
    view.flags.writeable = False
    return view


def dlpack_device(cuda_device: int) -> tuple[int, int]:
    return (DLPACK_CPU, 0) if cuda_device < 0 else (DLPACK_CUDA, cuda_device)


def export_dlpack(
    array: _native.Array,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """The data is complete by now, so a consumer's stream has nothing to wait for."""
    # Before version 1, nothing can tell a consumer that the memory is read-only.
    if copy is None and array.cuda_device < 0 and (max_version is None or max_version[0] < 1):
        copy = True
    if dl_device is not None and tuple(dl_device) != dlpack_device(array.cuda_device):
        if dl_device[0] != DLPACK_CPU or copy is False:
            raise BufferError(f"the data cannot be shared with DLPack's device {dl_device}")
        array, copy = array.on_host(), True
    elif copy:
        if array.cuda_device >= 0:
            raise BufferError("data on a GPU is exported without a copy, or to the host")
        array = native_array(numpy_view(array).copy())
    export = array.export_writable if copy else array.export
    capsule = export(array.dtype).__dlpack__(max_version=max_version)
    if copy:
        _native.mark_copied(capsule)
    return capsule


class Piece:
    """What one device holds of a tensor: a read-only view of that device's memory."""

    __slots__ = ("_array", "_taped", "device_id", "offset")

    def __init__(
        self, device_id: int, offset: tuple[int, ...], array: _native.Array, whole: Tensor
    ) -> None:
        self.device_id = device_id
        self.offset = offset
        self._array = array
        self._taped = whole if _native.is_taped(whole) else None

    def _untaped(self, route: str) -> _native.Array:
        refuse_if_taped(self._taped, route)
        return self._array

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents of this piece."""
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._array.dtype

    def numpy(self) -> NDArray[Any]:
        """Read-only. It is a copy only for a piece on a GPU."""
        return numpy_view(self._array)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(numpy_view(self._untaped("NumPy")), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return export_dlpack(self._untaped("DLPack"), max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack_device(self._array.cuda_device)

    def __repr__(self) -> str:
        return f"Piece(device {self.device_id} at {self.offset}, {self.numpy()!r})"
