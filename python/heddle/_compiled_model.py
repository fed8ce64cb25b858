"""LiteRT's `CompiledModel`: the interpreter, run on the caller's buffers."""

import dataclasses
import enum
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from heddle import _native
from heddle._context import option_text
from heddle._tensors import Details, Tensors, dtype_of, packed_bits

HOST_MEMORY = 1  # A LiteRtTensorBufferType.


class HardwareAccelerator(enum.IntFlag):
    """A set with the CPU runs on Heddle's `device` option, and any other with the GPU on CUDA."""

    CPU = 1
    GPU = 2
    NPU = 4


class CpuKernelMode(enum.IntEnum):
    """REFERENCE turns on Heddle's `exact` option. The others are the default."""

    DELEGATE = 0
    XNNPACK = 0
    REFERENCE = 1
    BUILTIN = 2


@dataclasses.dataclass
class CpuOptions:
    """The first two have an effect."""

    num_threads: int = 0
    kernel_mode: CpuKernelMode | None = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""


class GpuOptions:
    """Takes the options of LiteRT's GPU back end, which have no effect."""

    def __init__(self, **options: object) -> None:
        vars(self).update(options)


class Options:
    """How to compile. The options for other hardware are accepted, and have no effect."""

    def __init__(
        self,
        hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU,
        cpu_options: CpuOptions | None = None,
        gpu_options: GpuOptions | None = None,
        qualcomm_options: object = None,
        intel_openvino_options: object = None,
    ) -> None:
        self.hardware_accelerators = hardware_accelerators
        self.cpu_options = cpu_options or CpuOptions()
        self.gpu_options = gpu_options or GpuOptions()
        self.qualcomm_options = qualcomm_options or GpuOptions()
        self.intel_openvino_options = intel_openvino_options or GpuOptions()

    @classmethod
    def create(cls) -> Self:
        """The defaults."""
        return cls()


@dataclasses.dataclass(frozen=True)
class EnvironmentOptions:
    """Where LiteRT would look for its plug-ins. Heddle needs none."""

    runtime_path: str | None = None
    compiler_plugin_path: str = ""
    dispatch_library_path: str = ""


@dataclasses.dataclass
class Environment:
    """Holds nothing but its options, since all models share one pool of threads."""

    options: EnvironmentOptions

    @classmethod
    def create(cls, *, options: EnvironmentOptions | str | None = None, **paths: str) -> Self:
        """Takes the options whole, or by their names."""
        if isinstance(options, str):
            options = EnvironmentOptions(options)
        return cls(options or EnvironmentOptions(**paths))

    def close(self) -> None:
        """Does nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class TensorBuffer:
    """Memory that a model reads or writes in place."""

    def __init__(self, array: NDArray[Any], *, is_managed: bool = False) -> None:
        self._array: NDArray[Any] | None = array
        self._is_managed = is_managed

    @classmethod
    def create_from_host_memory(cls, data_array: NDArray[Any]) -> Self:
        """Shares the array's memory."""
        if not isinstance(data_array, np.ndarray) or not data_array.flags.c_contiguous:
            raise ValueError("a buffer needs a C-contiguous NumPy array")
        return cls(data_array)

    def write(self, data_array: NDArray[Any]) -> None:
        """Copies the array's elements to the start of the buffer."""
        if not isinstance(data_array, np.ndarray):
            raise ValueError("a buffer is written from a NumPy array")
        self._start(data_array.size, data_array.dtype)[:] = data_array.ravel()

    def read(self, num_elements: int, output_dtype: DTypeLike) -> NDArray[Any]:
        """A flat copy of the first elements."""
        return self._start(num_elements, np.dtype(output_dtype)).copy()

    def get_tensor_details(self) -> Details:
        """The type and the shape. An output's are those of the last run."""
        return {"dtype": self._get().dtype.name, "shape": list(self._get().shape)}

    def destroy(self) -> None:
        """Lets the memory go."""
        self._array = None

    def _get(self) -> NDArray[Any]:
        if self._array is None:
            raise ValueError("the TensorBuffer has been destroyed")
        return self._array

    def _start(self, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        held = self._get()
        # LiteRT's buffers have no type, and programs fill them with plain bytes.
        array = bytes_of(held).view(dtype) if dtype in (np.int8, np.uint8) else held
        if dtype != array.dtype or not 0 <= count <= array.size:
            raise RuntimeError(f"the buffer holds {held.size} {held.dtype}, not {count} {dtype}")
        return array.reshape(-1)[:count]

    def _receive(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """The memory for a result. A buffer that the model made takes the result's shape."""
        if self._get().shape != shape and self._is_managed:
            self._array = aligned_zeros(shape, dtype)
        return self._get()


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Starts on a cache line, as the interpreter's own tensors do."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


@dataclasses.dataclass
class Signature:
    """Its ports map names to tensors, in the subgraph's order."""

    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class CompiledModel:
    """Runs a .tflite model on buffers. Make one with `from_file` or `from_buffer`.

    `heddle_options` sets Heddle's own options, such as {"exact": True}.
    """

    def __init__(
        self,
        source: bytes,
        is_path: bool,
        hardware_accel: HardwareAccelerator | None,
        environment: Environment | None,
        options: Options | None,
        heddle_options: Mapping[str, object] | None,
    ) -> None:
        if options is not None and hardware_accel is not None:
            raise ValueError("give either `options` or `hardware_accel`")
        options = options or Options(hardware_accel or HardwareAccelerator.CPU)
        settings: dict[str, object] = {}
        if not options.hardware_accelerators & HardwareAccelerator.CPU:
            if not options.hardware_accelerators & HardwareAccelerator.GPU:
                raise RuntimeError("Heddle has no back end for an NPU: allow the CPU too")
            settings["device"] = "cuda"
        if options.cpu_options.kernel_mode == CpuKernelMode.REFERENCE:
            settings["exact"] = True
        settings.update(heddle_options or {})
        texts = [(name, option_text(name, value)) for name, value in settings.items()]
        threads = max(options.cpu_options.num_threads, 1)
        try:
            native = _native.Interpreter(source, is_path, threads, False, texts, [])
        except ValueError as error:
            raise RuntimeError(str(error)) from None
        native.load()
        self.environment = environment or Environment.create()
        self._open: Tensors | None = Tensors(native)

        def ordered(ports: dict[str, int], order: list[int]) -> dict[str, int]:
            return dict(sorted(ports.items(), key=lambda port: order.index(port[1])))

        def named(indices: list[int]) -> dict[str, int]:
            return {native.describe(0, index)["name"]: index for index in indices}

        self._signatures = [
            Signature(
                key,
                graph,
                ordered(inputs, native.inputs(graph)),
                ordered(outputs, native.results(graph)),
            )
            for key, graph, inputs, outputs in native.signatures()
        ] or [
            Signature(
                "<placeholder signature>", 0, named(native.inputs(0)), named(native.outputs(0))
            )
        ]

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        *,
        heddle_options: Mapping[str, object] | None = None,
    ) -> Self:
        """Compiles the model, or finds it in the cache."""
        path = os.fsencode(model_path)
        return cls(path, True, hardware_accel, environment, options, heddle_options)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        *,
        heddle_options: Mapping[str, object] | None = None,
    ) -> Self:
        """The same for a model's contents."""
        return cls(bytes(model_data), False, hardware_accel, environment, options, heddle_options)

    def close(self) -> None:
        """Lets the model go."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def is_fully_accelerated(self) -> bool:
        """Always true: Heddle compiles the whole model."""
        return True

    def get_num_signatures(self) -> int:
        """A model with none has one, "<placeholder signature>"."""
        return len(self._signatures)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """The names of each signature's inputs and outputs."""
        return {
            s.key: {"inputs": list(s.inputs), "outputs": list(s.outputs)} for s in self._signatures
        }

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        """A signature's key, and the names of its inputs and outputs."""
        key = self._signature(index).key
        return {"key": key, **self.get_signature_list()[key]}

    def get_signature_index(self, key: str) -> int:
        """-1 if there is no such signature."""
        return next((i for i, s in enumerate(self._signatures) if s.key == key), -1)

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Details]:
        """Each input's tensor, by the signature's name for it."""
        signature = self._signature(signature_key)
        return {name: self._details(signature, i) for name, i in signature.inputs.items()}

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Details]:
        """Each output's tensor, at the inputs' present shapes."""
        signature = self._sized(signature_key)
        return {name: self._details(signature, i) for name, i in signature.outputs.items()}

    def get_input_buffer_requirements(self, input_index: int, signature_index: int = 0) -> Details:
        """The size in bytes, and the kinds of memory."""
        signature = self._signature(signature_index)
        return self._requirements(signature, pick(signature.inputs, input_index))

    def get_output_buffer_requirements(
        self, output_index: int, signature_index: int = 0
    ) -> Details:
        """The size in bytes, and the kinds of memory."""
        signature = self._sized(signature_index)
        return self._requirements(signature, pick(signature.outputs, output_index))

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        """A buffer of zeros, of the input's present shape."""
        signature = self._signature(signature_key)
        return self._buffer(signature, pick(signature.inputs, input_name))

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        """A buffer that takes the shape of each result."""
        signature = self._sized(signature_key)
        return self._buffer(signature, pick(signature.outputs, output_name))

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        """One for each input, in order."""
        signature = self._signature(signature_index)
        return [self._buffer(signature, index) for index in signature.inputs.values()]

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        """One for each output, in order."""
        signature = self._sized(signature_index)
        return [self._buffer(signature, index) for index in signature.outputs.values()]

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        """If `strict`, only dimensions that the model marks -1 may change."""
        signature = self._signature(signature_index)
        index = pick(signature.inputs, input_index)
        self._tensors.native.resize(signature.subgraph, index, list(dims), strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        """The same, by names."""
        position = self.get_signature_index(signature_key)
        if position < 0 or input_name not in self._signatures[position].inputs:
            raise ValueError(f"there is no signature {signature_key!r} with input {input_name!r}")
        index = list(self._signatures[position].inputs).index(input_name)
        self.resize_input_tensor(index, dims, position, strict)

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        """Runs a signature. Other Python threads run meanwhile."""
        signature = self._signature(signature_key)
        if input_map.keys() != signature.inputs.keys():
            raise RuntimeError(f"the inputs are {list(signature.inputs)}, not {list(input_map)}")
        native, subgraph = self._tensors.native, signature.subgraph
        sources = {signature.inputs[name]: buffer._get() for name, buffer in input_map.items()}
        for index, array in sources.items():
            self._check_type(signature, index, array)
            native.follow(subgraph, index, array.shape)
        native.allocate(subgraph)

        in_place, copied = {}, []
        for name, buffer in output_map.items():
            index = pick(signature.outputs, name)
            self._check_type(signature, index, buffer._get())
            if index in in_place or native.is_dynamic(subgraph, index):
                copied.append((index, buffer))
            else:
                in_place[index] = buffer._receive(
                    native.shape(subgraph, index), buffer._get().dtype
                )
        native.invoke_on(
            subgraph,
            [bytes_of(sources[i]) if i in sources else None for i in native.inputs(subgraph)],
            [bytes_of(in_place[i]) if i in in_place else None for i in native.results(subgraph)],
        )
        for index, buffer in copied:
            value = np.asarray(self._tensors.get(subgraph, index))
            buffer._receive(value.shape, value.dtype)
            buffer.write(value)

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        """The same, with buffers in the signature's order."""
        signature = self._signature(signature_index)
        counts = len(signature.inputs), len(signature.outputs)
        if (len(input_buffers), len(output_buffers)) != counts:
            raise RuntimeError("the signature takes {} input and {} output buffers".format(*counts))
        self.run_by_name(
            signature.key,
            dict(zip(signature.inputs, input_buffers, strict=True)),
            dict(zip(signature.outputs, output_buffers, strict=True)),
        )

    @property
    def _tensors(self) -> Tensors:
        if self._open is None:
            raise ValueError("the CompiledModel has been closed")
        return self._open

    def _signature(self, which: int | str) -> Signature:
        index = self.get_signature_index(which) if isinstance(which, str) else which
        if not 0 <= index < len(self._signatures):
            raise RuntimeError(f"the model has no signature {which!r}")
        return self._signatures[index]

    def _sized(self, which: int | str) -> Signature:
        """A signature whose outputs have their shapes."""
        signature = self._signature(which)
        self._tensors.native.allocate(signature.subgraph)
        return signature

    def _dtype(self, signature: Signature, index: int) -> np.dtype[Any]:
        code = self._tensors.native.type(signature.subgraph, index)
        if dtype_of(code).kind in "SO" or packed_bits(code):
            name = _native.type_name(code)
            raise RuntimeError(f"a TensorBuffer cannot hold {name}: use the Interpreter")
        return dtype_of(code)

    def _check_type(self, signature: Signature, index: int, array: NDArray[Any]) -> None:
        if array.dtype != (dtype := self._dtype(signature, index)):
            name = self._details(signature, index)["name"]
            raise RuntimeError(f"'{name}' is {dtype}, but its buffer holds {array.dtype}")

    def _details(self, signature: Signature, index: int) -> Details:
        details = self._tensors.details(signature.subgraph, index)
        dtype, shape = np.dtype(details["dtype"]).name, details["shape"].tolist()
        return {"name": details["name"], "index": index, "dtype": dtype, "shape": shape}

    def _requirements(self, signature: Signature, index: int) -> Details:
        size = self._tensors.native.byte_size(signature.subgraph, index)
        return {"buffer_size": size, "supported_types": [HOST_MEMORY]}

    def _buffer(self, signature: Signature, index: int) -> TensorBuffer:
        shape = self._tensors.native.shape(signature.subgraph, index)
        return TensorBuffer(aligned_zeros(shape, self._dtype(signature, index)), is_managed=True)


def pick(ports: dict[str, int], which: int | str) -> int:
    """The tensor of a port, by its name or its position."""
    if isinstance(which, str) and which in ports:
        return ports[which]
    if not isinstance(which, str) and 0 <= which < len(ports):
        return list(ports.values())[which]
    raise RuntimeError(f"there is no {which!r} among {list(ports)}")
