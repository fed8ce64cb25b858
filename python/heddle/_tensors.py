"""An interpreter's tensors as NumPy arrays, with LiteRT's conventions."""

import functools
import importlib
import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heddle import _native

Details = dict[str, Any]

# Types that are stored several to a byte, and shown one to a byte.
PACKED = {"INT4": (4, np.int8), "UINT4": (4, np.uint8), "INT2": (2, np.int8)}
IN_ML_DTYPES = {"BFLOAT16", "FLOAT8_E4M3FN", "FLOAT8_E5M2"}


@functools.cache
def dtype_of(code: int) -> np.dtype[Any]:
    """NumPy's type for a TfLiteType."""
    name = _native.type_name(code)
    if name in PACKED:
        return np.dtype(PACKED[name][1])
    if name in IN_ML_DTYPES:
        importlib.import_module("ml_dtypes")  # Teaches NumPy these names.
    return np.dtype({"STRING": "S", "RESOURCE": "O", "VARIANT": "O"}.get(name, name.lower()))


@functools.cache
def packed_bits(code: int) -> int:
    """The width of a type that is narrower than a byte; 0 for the others."""
    return PACKED.get(_native.type_name(code), (0,))[0]


def with_int32_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_int32_arrays(item) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [with_int32_arrays(item) for item in value]
    return np.array(value, np.int32) if isinstance(value, list) else value


class Lease:
    """The base of an array that shows a tensor's own memory, which it keeps alive."""

    def __init__(self, native: _native.Interpreter, subgraph: int, index: int) -> None:
        address, size, read_only = native.locate(subgraph, index)
        self.native = native
        self.__array_interface__ = {
            "version": 3,
            "data": (address, read_only),
            "shape": (size,),
            "typestr": "|u1",
        }


class Tensors:
    def __init__(self, native: _native.Interpreter) -> None:
        self.native = native
        self.leases: weakref.WeakSet[Lease] = weakref.WeakSet()

    def require_no_views(self) -> None:
        if self.leases:
            raise RuntimeError(
                "an array from tensor()() still refers to the interpreter's memory: "
                "keep the function that tensor() returns, not the array"
            )

    def details(self, subgraph: int, index: int) -> Details:
        fields = self.native.describe(subgraph, index)
        return {
            "name": fields["name"],
            "index": int(index),
            "shape": np.array(self.native.shape(subgraph, index), np.int32),
            "shape_signature": np.array(fields["shape_signature"], np.int32),
            "dtype": dtype_of(self.native.type(subgraph, index)).type,
            "quantization": fields["quantization"],
            "quantization_parameters": {
                "scales": np.array(fields["scales"], np.float32),
                "zero_points": np.array(fields["zero_points"], np.int32),
                "quantized_dimension": fields["quantized_dimension"],
                "block_size": fields["block_size"],
            },
            "sparsity_parameters": with_int32_arrays(fields["sparsity"]),
        }

    def get(self, subgraph: int, index: int) -> Any:
        code, shape = self.native.type(subgraph, index), self.native.shape(subgraph, index)
        dtype = dtype_of(code)
        if dtype.kind == "O":
            raise ValueError(f"tensor {index} is a handle, which has no value to read")
        if dtype.kind == "S":
            return np.array(self.native.read_strings(subgraph, index), object).reshape(shape)
        if self.native.is_sparse(subgraph, index):
            # As in LiteRT, the stored values alone.
            bits = packed_bits(code) or 8 * dtype.itemsize
            shape = (8 * self.native.byte_size(subgraph, index) // bits,)
        if bits := packed_bits(code):
            packed = np.asarray(Lease(self.native, subgraph, index))[:, None]
            # Each field moves to the top of its byte and back, which extends its sign.
            tops = packed << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            array = (tops.view(dtype) >> (8 - bits)).ravel()[: math.prod(shape)].reshape(shape)
        else:
            array = np.empty(shape, dtype)
            self.native.read(subgraph, index, array)
        return array if shape else array[()]

    def set(self, subgraph: int, index: int, value: ArrayLike) -> None:
        code, shape = self.native.type(subgraph, index), self.native.shape(subgraph, index)
        dtype, array = dtype_of(code), np.asarray(value, order="C")
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        right_type = array.dtype.kind in "SUOT" if dtype.kind == "S" else array.dtype == dtype
        if not right_type or array.shape != shape or dtype.kind == "O":
            raise ValueError(
                f"Cannot set tensor {index} ('{self.details(subgraph, index)['name']}'): it "
                f"expects {_native.type_name(code)} of shape {shape}, but the value is "
                f"{array.dtype} of shape {array.shape}"
            )
        if dtype.kind == "S":
            items = [item.encode() if isinstance(item, str) else item for item in array.flat]
            if not shape and array.dtype.kind == "S" and array.tobytes() != b"\0":
                items = [array.tobytes()]  # NumPy would drop the zeros at its end.
            if not all(isinstance(item, bytes) for item in items):
                raise ValueError(f"Cannot set tensor {index}: its elements must be str or bytes")
            self.native.write_strings(subgraph, index, items)
            return
        if bits := packed_bits(code):
            planes = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, bitorder="little")
            array = np.packbits(planes[:, :bits], bitorder="little")
        self.native.write(subgraph, index, array)

    def view(self, subgraph: int, index: int) -> NDArray[Any]:
        code = self.native.type(subgraph, index)
        if dtype_of(code).kind in "SO" or packed_bits(code):
            raise ValueError(f"NumPy cannot show the memory of a {_native.type_name(code)} tensor")
        lease = Lease(self.native, subgraph, index)
        self.leases.add(lease)
        return np.asarray(lease).view(dtype_of(code)).reshape(self.native.shape(subgraph, index))
