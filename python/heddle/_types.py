"""Element types, and the array API standard's ways to ask what the library has."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from heddle import _native
from heddle._arrays import choice, dtype_named
from heddle._native import Mesh
from heddle._tensor import Device, Operand, Tensor

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_of(given: DTypeLike | Tensor) -> np.dtype[Any]:
    return given.dtype if isinstance(given, Tensor | np.ndarray) else dtype_named(given)


def result_type(*arrays_and_dtypes: Operand | DTypeLike) -> np.dtype[Any]:
    """The type that these operands are promoted to."""
    given: Any = arrays_and_dtypes
    if not given:
        raise ValueError("result_type: there is no operand")
    operands = Tensor | np.generic | int | float | complex
    return _native.result_type(
        [x if isinstance(x, operands) else np.zeros((), _dtype_of(x)) for x in given]
    )


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether NumPy calls the conversion safe. Within one kind of number, that is promotion."""
    return bool(np.can_cast(_dtype_of(from_), dtype_named(to)))


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether `dtype` is a given type, or of a kind such as "integral", or any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    given = dtype_named(dtype)
    if not isinstance(kind, str):
        return given == dtype_named(kind)
    choice("the kind", kind, tuple(_KINDS))
    return ("f" if given.name == "bfloat16" else given.kind) in _KINDS[kind]


class _FloatInfo:
    """NumPy's, with Python's floats, which take the type of the tensors that they meet."""

    def __init__(self, info: Any) -> None:
        self._info = info

    def __getattr__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "_info"), name)
        return value.item() if isinstance(value, np.generic) else value

    def __repr__(self) -> str:
        return repr(self._info)


def finfo(type: DTypeLike | Tensor, /) -> Any:
    """The `bits`, `eps`, `max`, `min` and `smallest_normal` of a float, or a complex one's part."""
    dtype = _dtype_of(type)
    library = importlib.import_module("ml_dtypes") if dtype.name == "bfloat16" else np
    return _FloatInfo(library.finfo(dtype))


def iinfo(type: DTypeLike | Tensor, /) -> Any:
    """The `bits`, `max` and `min` of an integer type."""
    return np.iinfo(_dtype_of(type))


class _Info:
    """Every device has the same types."""

    def capabilities(self) -> dict[str, Any]:
        """What works eagerly. Inside a function, no shape can depend on data."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 31}

    def default_device(self) -> Mesh:
        """The mesh of a tensor that is made now with no layout."""
        return _native.default_layout(()).mesh

    def devices(self) -> tuple[Mesh, ...]:
        """The default mesh. Any other is made by describing it."""
        return (self.default_device(),)

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, np.dtype[Any]]:
        """The types that Python's numbers become, and that of positions."""
        return {
            "real floating": np.dtype("float32"),
            "complex floating": np.dtype("complex64"),
            "integral": np.dtype("int64"),
            "indexing": np.dtype("int64"),
        }

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, np.dtype[Any]]:
        """The standard's types, by name: all, or those of a `kind` as for `isdtype`."""
        every = map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split())  # noqa: SIM905
        return {dtype.name: dtype for dtype in every if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> _Info:
    """The library's capabilities, devices and types."""
    return _Info()
