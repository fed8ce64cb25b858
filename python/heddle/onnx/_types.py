"""ONNX's element types, and the layouts of those that NumPy stores in another way."""

import importlib
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from heddle.onnx import _errors

Packed = tuple[bytes, tuple[int, ...]]


class ElementType(NamedTuple):
    """A row of TensorProto.DataType."""

    number: int
    name: str
    numpy: str
    packed_bits: int = 0

    @property
    def text(self) -> str:
        """Such as "tensor(float)"."""
        return f"tensor({self.name})"

    @property
    def is_packed(self) -> bool:
        """Whether it crosses the bindings as bytes and a shape."""
        return self.name == "string" or self.packed_bits != 0

    @property
    def dtype(self) -> np.dtype[Any]:
        """Those that NumPy lacks need the package ml_dtypes."""
        if self.number >= 16:
            importlib.import_module("ml_dtypes")  # Teaches NumPy their names.
        return np.dtype(self.numpy)

    def pack(self, array: NDArray[Any]) -> Packed:
        """Strings are a count, offsets and text; narrow numbers fill bytes from the low end."""
        if self.packed_bits:
            bits = np.unpackbits(array.reshape(-1, 1).view(np.uint8), 1, self.packed_bits, "little")
            return np.packbits(bits, bitorder="little").tobytes(), array.shape
        texts = [x if isinstance(x, bytes) else str(x).encode() for x in array.flat]
        offsets = itertools.accumulate(map(len, texts), initial=4 * (len(texts) + 2))
        return np.array([len(texts), *offsets], np.int32).tobytes() + b"".join(texts), array.shape

    def unpack(self, packed: Packed) -> NDArray[Any]:
        """The inverse of `pack`."""
        data, shape = packed
        count = math.prod(shape)
        if self.packed_bits:
            bits = np.unpackbits(np.frombuffer(data, np.uint8), None, None, "little")
            rows = bits[: count * self.packed_bits].reshape(count, self.packed_bits)
            return np.packbits(rows, 1, "little").view(self.dtype).reshape(shape)
        offsets = np.frombuffer(data, np.int32, count + 1, 4) if count else ()
        texts = [data[start:end].decode() for start, end in itertools.pairwise(offsets)]
        return np.array(texts, object).reshape(shape)


_TYPES = [
    ElementType(1, "float", "float32"),
    ElementType(2, "uint8", "uint8"),
    ElementType(3, "int8", "int8"),
    ElementType(4, "uint16", "uint16"),
    ElementType(5, "int16", "int16"),
    ElementType(6, "int32", "int32"),
    ElementType(7, "int64", "int64"),
    ElementType(8, "string", "object"),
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
    ElementType(21, "uint4", "uint4", 4),
    ElementType(22, "int4", "int4", 4),
    ElementType(26, "int2", "int2", 2),
]
_BY_KEY: dict[int | str, ElementType] = {
    key: row for row in _TYPES for key in (row.number, row.name, row.numpy)
}


def element_type(key: int | DTypeLike) -> ElementType:
    """By TensorProto's number, by Heddle's name for it, or by anything that names a dtype."""
    if not isinstance(key, int | str) or (isinstance(key, str) and key not in _BY_KEY):
        dtype = np.dtype(key)
        key = "string" if dtype.kind in "OSU" else dtype.name
    if key not in _BY_KEY:
        raise _errors.NotImplemented(f"Heddle has no inputs or outputs of the type {key}")
    return _BY_KEY[key]
