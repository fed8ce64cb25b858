"""OpenVINO, as an engine to measure."""

import ctypes
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from heddle._measure import Arrays


class OpenVino:
    """Through its C library, since its Python layer would add to the time of small models."""

    class PartialShape(ctypes.Structure):
        _fields_ = (("rank", ctypes.c_int64 * 2), ("dims", ctypes.c_void_p))

    def __init__(self) -> None:
        package = importlib.util.find_spec("openvino")
        if not package or not package.origin:
            raise RuntimeError("the openvino package is not installed")
        self.library = ctypes.CDLL(str(min(Path(package.origin).parent.rglob("libopenvino_c.so*"))))
        self.core = self.make("core_create")

    def call(self, name: str, *arguments: Any) -> None:
        if getattr(self.library, f"ov_{name}")(*arguments) != 0:
            raise RuntimeError(f"ov_{name} failed")

    def make(self, name: str, *arguments: Any, kind: Any = ctypes.c_void_p) -> Any:
        """Calls a function whose last argument receives its result."""
        result = kind()
        self.call(name, *arguments, ctypes.byref(result))
        return result

    def load(self, model: Path, threads: int, inputs: Arrays) -> Callable[[], object]:
        graph = self.make("core_read_model", self.core, bytes(model), None)
        if self.library.ov_model_is_dynamic(graph) & 1:
            self.fix_shapes(graph, inputs)
        properties = [b"INFERENCE_NUM_THREADS", str(threads).encode()]
        properties += [b"INFERENCE_PRECISION_HINT", b"f32", b"PERFORMANCE_HINT", b"LATENCY"]
        compiled, count = ctypes.c_void_p(), ctypes.c_size_t(len(properties))
        self.call(
            "core_compile_model",
            self.core,
            graph,
            b"CPU",
            count,
            ctypes.byref(compiled),
            *properties,
        )
        self.library.ov_model_free(graph)
        self.output_count = self.make("compiled_model_outputs_size", compiled, kind=ctypes.c_size_t)
        self.request = self.make("compiled_model_create_infer_request", compiled)
        return lambda: self.call("infer_request_infer", self.request)

    def fix_shapes(self, graph: ctypes.c_void_p, inputs: Arrays) -> None:
        """Static shapes are its fastest."""
        shapes = (self.PartialShape * len(inputs))()
        for position, array in enumerate(inputs):
            rank, sizes = ctypes.c_int64(array.ndim), (ctypes.c_int64 * array.ndim)(*array.shape)
            self.call("partial_shape_create_static", rank, sizes, ctypes.byref(shapes[position]))
        ports = (ctypes.c_size_t * len(inputs))(*range(len(inputs)))
        self.call(
            "model_reshape_by_port_indexes", graph, ports, shapes, ctypes.c_size_t(len(ports))
        )

    def memory(self, side: str, position: int) -> memoryview:
        name = f"infer_request_get_{side}_tensor_by_index"
        tensor = self.make(name, self.request, ctypes.c_size_t(position))
        size = self.make("tensor_get_byte_size", tensor, kind=ctypes.c_size_t).value
        address = self.make("tensor_data", tensor).value
        self.library.ov_tensor_free(tensor)
        return memoryview((ctypes.c_char * size).from_address(address)).cast("B")

    def feed(self, inputs: Arrays) -> None:
        for position, array in enumerate(inputs):
            self.memory("input", position)[:] = array.tobytes()

    def outputs(self) -> list[bytes]:
        return [bytes(self.memory("output", i)) for i in range(self.output_count.value)]
