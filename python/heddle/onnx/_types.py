"""ONNX's element types."""

import importlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from heddle.onnx import _errors


class ElementType(NamedTuple):
    """A row of TensorProto.DataType."""

    number: int
    name: str
    numpy: str

    @property
    def text(self) -> str:
        """Such as "tensor(float)"."""
        return f"tensor({self.name})"

    @property
    def dtype(self) -> np.dtype[Any]:
        """Those that NumPy lacks need the package ml_dtypes."""
        if self.number >= 16:
            importlib.import_module("ml_dtypes")  # Teaches NumPy their names.
        return np.dtype(self.numpy)


_TYPES = [
    ElementType(1, "float", "float32"),
    ElementType(2, "uint8", "uint8"),
    ElementType(3, "int8", "int8"),
    ElementType(4, "uint16", "uint16"),
    ElementType(5, "int16", "int16"),
    ElementType(6, "int32", "int32"),
    ElementType(7, "int64", "int64"),
    ElementType(9, "bool", "bool"),
    ElementType(10, "float16", "float16"),
    ElementType(11, "double", "float64"),
    ElementType(12, "uint32", "uint32"),
    ElementType(13, "uint64", "uint64"),
    ElementType(14, "complex64", "complex64"),
    ElementType(15, "complex128", "complex128"),
    ElementType(16, "bfloat16", "bfloat16"),
    ElementType(17, "float8e4m3fn", "float8_e4m3fn"),
    ElementType(19, "float8e5m2", "float8_e5m2"),
]
_BY_KEY: dict[int | str, ElementType] = {
    key: row for row in _TYPES for key in (row.number, row.name, row.numpy)
}


def element_type(key: int | DTypeLike) -> ElementType:
    """By TensorProto's number, by Heddle's name for it, or by anything that names a dtype."""
    if not isinstance(key, int | str) or (isinstance(key, str) and key not in _BY_KEY):
        key = np.dtype(key).name
    if key not in _BY_KEY:
        raise _errors.NotImplemented(f"Heddle has no inputs or outputs of the type {key}")
    return _BY_KEY[key]
