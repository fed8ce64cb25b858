"""OrtValue, and the binding of such values to a session's inputs and outputs."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from heddle.onnx import _errors
from heddle.onnx._types import element_type as _type_of

if TYPE_CHECKING:
    from heddle.onnx._session import InferenceSession


class OrtValue:
    """A tensor. Those that Heddle allocates lie in host memory, also if they are for "cuda"."""

    def __init__(self, array: NDArray[Any], device_type: str = "cpu", is_on_gpu: bool = False):
        if device_type.lower() not in ("cpu", "cuda"):
            raise _errors.NotImplemented(f"Heddle has no device {device_type!r}")
        self._array = array  # Only the runtime may touch its elements if `is_on_gpu`.
        self._device = device_type.lower()
        self._is_on_gpu = is_on_gpu

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """For the CPU, it shares the memory of a contiguous array."""
        make = np.asarray if device_type.lower() == "cpu" else np.array
        return cls(make(numpy_obj, order="C"), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> Self:
        """Reads the array's bits as that type."""
        return cls.ortvalue_from_numpy(data.view(_type_of(onnx_element_type).dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> Self:
        """A new tensor of zeros."""
        return cls(np.zeros(shape, _type_of(element_type).dtype), device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        """Shares the host memory of another library's tensor."""
        return cls(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        """The tensor's own memory or, as it would be from a GPU, a copy for "cuda"."""
        return self._host() if self._device == "cpu" else self._host().copy()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Overwrites the elements, with as many of the same type."""
        array, target = np.asarray(data), self._host()
        if (array.dtype, array.size) != (target.dtype, target.size):
            raise RuntimeError(
                f"cannot update {target.dtype}{self.shape()} from {array.dtype}{list(array.shape)}"
            )
        target[...] = array.reshape(target.shape)

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._array.ctypes.data

    def device_name(self) -> str:
        """Either "cpu" or "cuda"."""
        return self._device

    def shape(self) -> list[int]:
        """The size of each dimension."""
        return list(self._array.shape)

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return _type_of(self._array.dtype).text

    def element_type(self) -> int:
        """TensorProto's number for the type."""
        return _type_of(self._array.dtype).number

    def tensor_size_in_bytes(self) -> int:
        """The size of the elements together."""
        return self._array.nbytes

    def has_value(self) -> bool:
        """Always true."""
        return True

    def is_tensor(self) -> bool:
        """Always true."""
        return True

    def is_sparse_tensor(self) -> bool:
        """Always false."""
        return False

    def is_tensor_sequence(self) -> bool:
        """Always false."""
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return (np.array if copy else np.asarray)(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._host().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._host().__dlpack_device__()

    def _host(self) -> NDArray[Any]:
        if self._is_on_gpu:
            raise _errors.NotImplemented("read GPU memory through the library that allocated it")
        return self._array


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`, which uses their memory in place."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # A device's name stands for an output that each run allocates.
        self._outputs: dict[str, OrtValue | str] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """Runs see later changes to the array."""
        self.bind_ortvalue_input(name, OrtValue(np.asarray(arr_on_cpu)))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The caller keeps the memory alive."""
        self.bind_ortvalue_input(name, self._at(buffer_ptr, device_type, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Runs see later changes to the value."""
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, each run allocates the output."""
        if buffer_ptr is None:
            self._outputs[name] = device_type
        elif element_type is None or shape is None:
            raise ValueError("`buffer_ptr` needs `element_type` and `shape`")
        else:
            self._outputs[name] = self._at(buffer_ptr, device_type, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Runs write into the value, which must have the output's shape and type."""
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order of their binding."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """Copies of `get_outputs`."""
        return [value._host().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Waits for the work that other libraries have queued on the GPU's default stream."""
        self._session._synchronize()

    def synchronize_outputs(self) -> None:
        """Does nothing, since a run ends only when its outputs are written."""

    def _at(
        self, address: int, device: str, key: int | DTypeLike, shape: Sequence[int]
    ) -> OrtValue:
        kind, is_on_gpu = _type_of(key), device.lower() == "cuda"
        if is_on_gpu and self._session._gpu is None:
            raise _errors.InvalidArgument("a session on the CPU cannot be bound to GPU memory")
        size = math.prod(shape) * kind.dtype.itemsize
        if size and not address:
            raise _errors.InvalidArgument("`buffer_ptr` is null")
        memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
        return OrtValue(np.frombuffer(memory, kind.dtype).reshape(shape), device, is_on_gpu)
