"""The engines that are compared, each measured in a fresh process of its own."""

import ctypes
import importlib
import importlib.util
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

Arrays = list[NDArray[Any]]


class Engine(Protocol):
    """Making one loads its library. Loading a model is timed apart from that."""

    def load(self, model: Path, threads: int, inputs: Arrays) -> Callable[[], object]:
        """Returns the function that runs the model on `inputs`."""

    def feed(self, inputs: Arrays) -> None: ...

    def outputs(self) -> list[bytes]: ...


class Tflite:
    """Heddle or LiteRT: they have the same Python interface."""

    def __init__(self, module: str, resolver: str = "AUTO", **arguments: Any) -> None:
        self.module = importlib.import_module(module)
        self.arguments = arguments
        self.arguments["experimental_op_resolver_type"] = self.module.OpResolverType[resolver]

    def load(self, model: Path, threads: int, inputs: Arrays) -> Callable[[], object]:
        self.interpreter = self.module.Interpreter(
            str(model), num_threads=threads, **self.arguments
        )
        self.interpreter.allocate_tensors()
        self.indices = [details["index"] for details in self.interpreter.get_input_details()]
        invoke: Callable[[], object] = self.interpreter.invoke
        return invoke

    def feed(self, inputs: Arrays) -> None:
        for index, array in zip(self.indices, inputs, strict=True):
            self.interpreter.set_tensor(index, array)

    def outputs(self) -> list[bytes]:
        details = self.interpreter.get_output_details()
        return [self.interpreter.get_tensor(output["index"]).tobytes() for output in details]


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


@dataclass
class FirstRun:
    outputs: list[bytes]
    load_seconds: float  # From opening the model through the first result.
    peak_bytes: int  # The growth of the process, the engine's library included.


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


class Loaded:
    """What a worker's process holds."""

    current: "Loaded"

    def __init__(self, make: Callable[[], Engine], model: Path, threads: int, inputs: Arrays):
        baseline = peak_resident_bytes()
        self.engine, self.inputs = make(), inputs
        start = time.perf_counter()
        self.invoke = self.engine.load(model, threads, inputs)
        self.engine.feed(inputs)
        self.invoke()
        seconds = time.perf_counter() - start
        self.first = FirstRun(self.engine.outputs(), seconds, peak_resident_bytes() - baseline)

    @classmethod
    def start(cls, *arguments: Any) -> FirstRun:
        cls.current = cls(*arguments)
        return cls.current.first

    @classmethod
    def latency(cls, seconds: float) -> float:
        self, samples = cls.current, list[int]()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline or len(samples) < 3:
            self.engine.feed(self.inputs)  # LiteRT reuses the inputs' memory.
            start = time.perf_counter_ns()
            self.invoke()
            samples.append(time.perf_counter_ns() - start)
        return statistics.median(samples) / 1e9


class Worker:
    """One engine with one model. If the engine crashes, a call raises RuntimeError."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.pool.shutdown()

    def start(
        self, make: Callable[[], Engine], model: Path, threads: int, inputs: Arrays
    ) -> FirstRun:
        return self.pool.submit(Loaded.start, make, model, threads, inputs).result()

    def latency(self, seconds: float) -> float:
        """The median time of the runs that fit in `seconds`."""
        return self.pool.submit(Loaded.latency, seconds).result()
