"""Checks and times engines on a model, each in a fresh process of its own. Not public."""

import importlib
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]

LITERT_MODULE = "ai_edge_litert.interpreter"

# Relative errors that rounding explains: of floats, and of models that round to 8 bits inside.
FLOAT_ERROR, QUANTIZED_ERROR = 1e-4, 2e-2
# How many times as far from the reference as a peer's a right answer may lie.
DRIFT_MARGIN = 3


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
        self.indices = [details["index"] for details in self.interpreter.get_input_details()]
        self.resize(inputs)
        invoke: Callable[[], object] = self.interpreter.invoke
        return invoke

    def feed(self, inputs: Arrays) -> None:
        for index, array in zip(self.indices, inputs, strict=True):
            self.interpreter.set_tensor(index, array)

    def outputs(self) -> list[bytes]:
        details = self.interpreter.get_output_details()
        return [self.interpreter.get_tensor(output["index"]).tobytes() for output in details]

    def resize(self, inputs: Arrays) -> None:
        for details, array in zip(self.interpreter.get_input_details(), inputs, strict=False):
            if array.shape != tuple(details["shape"]):
                self.interpreter.resize_tensor_input(details["index"], array.shape)
        self.interpreter.allocate_tensors()

    def run(self, inputs: Arrays) -> Arrays:
        self.resize(inputs)
        self.interpreter.reset_all_variables()
        self.feed(inputs)
        self.interpreter.invoke()
        details = self.interpreter.get_output_details()
        return [np.asarray(self.interpreter.get_tensor(output["index"])) for output in details]

    def rounding(self) -> float:
        types = {details["dtype"] for details in self.interpreter.get_tensor_details()}
        return QUANTIZED_ERROR if types & {np.int8, np.uint8} else FLOAT_ERROR


class Onnx:
    """Heddle or ONNX Runtime, likewise."""

    def __init__(self, module: str, plain: bool = False) -> None:
        self.module = importlib.import_module(module)
        self.options = self.module.SessionOptions()
        if plain:
            levels = self.module.GraphOptimizationLevel
            self.options.graph_optimization_level = levels.ORT_DISABLE_ALL

    @staticmethod
    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        """ONNX Runtime's exceptions have no base of their own, and cannot leave this process."""
        try:
            return function(*arguments)
        except Exception as error:
            raise RuntimeError(str(error)) from None

    def load(self, model: Path, threads: int, inputs: Arrays) -> Callable[[], object]:
        self.options.intra_op_num_threads = threads
        self.session = self.call(
            self.module.InferenceSession, str(model), self.options, ["CPUExecutionProvider"]
        )
        self.names = [port.name for port in self.session.get_inputs()]
        return self.invoke

    def feed(self, inputs: Arrays) -> None:
        self.inputs = dict(zip(self.names, inputs, strict=True))

    def invoke(self) -> None:
        self.results = self.call(self.session.run, None, self.inputs)

    def outputs(self) -> list[bytes]:
        return [np.asarray(result).tobytes() for result in self.results]

    def run(self, inputs: Arrays) -> Arrays:
        self.feed(inputs)
        self.invoke()
        # A sequence or a map is compared as text.
        return [x if isinstance(x, np.ndarray) else np.asarray(repr(x)) for x in self.results]


def portable_litert(model: Path, inputs: Arrays) -> tuple[Callable[[], Tflite], Tflite]:
    """What makes an engine of LiteRT's portable kernels, and one that has loaded the model."""
    make = partial(Tflite, LITERT_MODULE, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    try:
        (engine := make()).load(model, 1, inputs)
    except RuntimeError as error:
        if "unresolved custom op" not in str(error):
            raise
        # XNNPACK has MediaPipe's operators, which the portable kernels lack.
        make = partial(Tflite, LITERT_MODULE)
        (engine := make()).load(model, 1, inputs)
    return make, engine


def relative_error(got: NDArray[Any], wanted: NDArray[Any]) -> float:
    return float(np.linalg.norm(got - wanted)) / max(float(np.linalg.norm(wanted)), 1e-9)


class Case:
    """A model, random inputs, and the outputs of LiteRT's portable kernels."""

    def __init__(self, model: Path) -> None:
        _, plain = portable_litert(model, [])
        random = np.random.default_rng(0)
        self.model = model
        ports = plain.interpreter.get_input_details()
        self.output_details = plain.interpreter.get_output_details()
        if any(np.dtype(port["dtype"]).kind == "S" for port in ports + self.output_details):
            raise ValueError("models that take or give strings cannot be compared")
        self.inputs: Arrays = [random_input(details, random) for details in ports]
        plain.feed(self.inputs)
        plain.interpreter.invoke()
        self.output_details = plain.interpreter.get_output_details()
        self.wanted = plain.outputs()
        self.rounding = plain.rounding()

    def error(self, outputs: list[bytes]) -> float:
        """The largest relative L2 error among the outputs."""
        if list(map(len, outputs)) != list(map(len, self.wanted)):
            return np.inf
        errors = [0.0]
        for got, wanted, details in zip(outputs, self.wanted, self.output_details, strict=True):
            a, b = (
                np.frombuffer(data, details["dtype"]).astype(complex) - details["quantization"][1]
                for data in (got, wanted)
            )
            errors.append(relative_error(a, b))
        return float(np.max(errors))

    def allowed_error(self, litert_outputs: list[bytes]) -> float:
        """LiteRT's two sets of kernels show how far apart right answers can be."""
        return max(self.rounding, DRIFT_MARGIN * self.error(litert_outputs))


def random_input(details: dict[str, Any], random: np.random.Generator) -> NDArray[Any]:
    dtype, shape = np.dtype(details["dtype"]), tuple(details["shape"])
    if dtype.kind == "f":
        return np.asarray(random.random(shape), dtype)
    if details["quantization"][0] or dtype == np.uint8:
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape), dtype)
    return np.asarray(random.integers(0, 2, shape), dtype)  # Probably indices.


@dataclass
class FirstRun:
    outputs: list[bytes]
    load_seconds: float  # From opening the model through the first result.
    peak_bytes: int  # The growth of the process, the engine's library included.


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def await_idle_threads() -> None:
    """An engine's threads spin for a while after a run, which would slow the next engine down."""
    pause = 0.005
    for _ in range(200):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return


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
        await_idle_threads()
        return cls.current.first

    @classmethod
    def answers(cls, runs: list[Arrays]) -> list[Arrays]:
        engine = cls.current.engine
        assert isinstance(engine, Tflite | Onnx)
        results = [engine.run(inputs) for inputs in runs]
        engine.run(cls.current.inputs)  # Their shapes are the ones to time.
        return results

    @classmethod
    def latency(cls, seconds: float) -> float:
        self, samples = cls.current, list[int]()
        start_of_turn = time.monotonic()
        # The first run finds cold caches, which matters unless a run takes long.
        while (
            time.monotonic() - start_of_turn < seconds * (1 if len(samples) > 2 else 2)
            or not samples
        ):
            self.engine.feed(self.inputs)  # LiteRT reuses the inputs' memory.
            start = time.perf_counter_ns()
            self.invoke()
            samples.append(time.perf_counter_ns() - start)
        await_idle_threads()
        return statistics.median_low(samples) / 1e9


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

    def answers(self, runs: list[Arrays]) -> list[Arrays]:
        return self.pool.submit(Loaded.answers, runs).result()

    def latency(self, seconds: float) -> float:
        """The median time of the runs that fit in `seconds`."""
        return self.pool.submit(Loaded.latency, seconds).result()
