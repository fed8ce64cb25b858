"""Runs a model on LiteRT or on Heddle's C library, each in a process that may crash."""

import contextlib
import ctypes
import faulthandler
import multiprocessing
import os
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.tflite_builder import STRING, dtype_of, encode

RESOLVERS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}

# By TfLiteType.
DTYPES = {
    1: "float32", 2: "int32", 3: "uint8", 4: "int64", 5: STRING, 6: "bool", 7: "int16",
    8: "complex64", 9: "int8", 10: "float16", 11: "float64", 12: "complex128", 13: "uint64",
    16: "uint32", 17: "uint16", 19: "bfloat16",
}  # fmt: skip


class Refusal(Exception):
    """The engine reported an error."""


class Crash(Exception):
    """The engine died or hung."""


def run_litert(model, feeds, kernels):
    """The outputs for each step's inputs."""
    try:
        interpreter = Interpreter(
            model_content=model,
            num_threads=1,
            experimental_op_resolver_type=RESOLVERS[kernels],
            # Otherwise an ADD may overwrite a RESHAPE's result while its input is still needed.
            experimental_preserve_all_tensors=True,
        )
        interpreter.allocate_tensors()
        results = []
        for arrays in feeds:
            pairs = list(zip(interpreter.get_input_details(), arrays, strict=True))
            changed = [(d, array) for d, array in pairs if tuple(d["shape"]) != array.shape]
            for detail, array in changed:
                interpreter.resize_tensor_input(detail["index"], array.shape)
            if changed:
                interpreter.allocate_tensors()
            for detail, array in pairs:
                if array.dtype == object and array.ndim == 0:
                    # LiteRT would take the array's pointer for the string.
                    array = np.array(array.item())
                if array.size:
                    interpreter.set_tensor(detail["index"], array)
            interpreter.invoke()
            results.append([read_litert(interpreter, d) for d in interpreter.get_output_details()])
        return results
    except (RuntimeError, ValueError) as error:
        raise Refusal(" ".join(str(error).split())) from None


def read_litert(interpreter, detail):
    if 0 in detail["shape"]:
        dtype = np.dtype(detail["dtype"])
        return np.empty(detail["shape"], object if dtype.kind == "S" else dtype)
    return np.asarray(interpreter.get_tensor(detail["index"]))


class Library:
    """Calls `TfLite<name>` functions. Methods that end in a status raise what was reported."""

    Reporter = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)

    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.messages = []
        self.reporter = self.Reporter(self.report)

    def report(self, _, template, arguments):
        text = ctypes.create_string_buffer(4096)
        ctypes.CDLL(None).vsnprintf(text, len(text), template, ctypes.c_void_p(arguments))
        self.messages.append(text.value.decode(errors="replace"))

    def call(self, name, *arguments, returns=ctypes.c_int):
        function = getattr(self.library, "TfLite" + name)
        function.restype = returns
        return function(*arguments)

    def refusal(self, name):
        return Refusal(f"TfLite{name}: {'; '.join(self.messages)}")

    def pointer(self, name, *arguments):
        if address := self.call(name, *arguments, returns=ctypes.c_void_p):
            return ctypes.c_void_p(address)
        raise self.refusal(name)

    def check(self, name, *arguments):
        if self.call(name, *arguments):
            raise self.refusal(name)

    def shape(self, tensor):
        rank = self.call("TensorNumDims", tensor)
        return tuple(self.call("TensorDim", tensor, axis) for axis in range(rank))

    def write(self, tensor, array):
        data = encode(array, dtype_of(array))
        size = ctypes.c_size_t(len(data))
        if dtype_of(array) == STRING:
            self.call("TensorRealloc", size, tensor)
        if data:
            self.check("TensorCopyFromBuffer", tensor, data, size)

    def read(self, tensor):
        size = self.call("TensorByteSize", tensor, returns=ctypes.c_size_t)
        data = ctypes.string_at(self.pointer("TensorData", tensor), size) if size else b""
        dtype = DTYPES[self.call("TensorType", tensor)]
        if dtype != STRING:
            return np.frombuffer(data, dtype).reshape(self.shape(tensor))
        count = int.from_bytes(data[:4], "little")
        ends = np.frombuffer(data, "int32", count + 1, 4) if count else []
        strings = [data[ends[i] : ends[i + 1]] for i in range(count)]
        return np.array(strings, object).reshape(self.shape(tensor))


def run_heddle(model, feeds, library, options, shared=None):
    """As `run_litert`. Resizing must not compile anything, so it must not grow the cache.

    `shared` is the position of an output that the last step writes over the first input.
    """
    os.environ["HEDDLE_VERIFY_PASSES"] = "1"
    api = Library(library)
    with contextlib.ExitStack() as stack:

        def create(kind, *arguments):
            handle = api.pointer(f"{kind}Create", *arguments)
            stack.callback(api.call, f"{kind}Delete", handle)
            return handle

        settings = create("InterpreterOptions")
        api.call("InterpreterOptionsSetErrorReporter", settings, api.reporter, None)
        for name, value in options.items():
            if api.library.HeddleInterpreterOptionsSet(settings, name.encode(), value.encode()):
                raise ValueError(f"Heddle refuses the option {name}={value}")
        interpreter = create(
            "Interpreter", create("Model", model, ctypes.c_size_t(len(model))), settings
        )
        api.check("InterpreterAllocateTensors", interpreter)
        cache = Path(options["cache-dir"])
        modules = set(cache.iterdir())
        results = [invoke(api, interpreter, arrays) for arrays in feeds]
        if shared is not None:
            memory = share(api, interpreter, shared)
            results[-1] = invoke(api, interpreter, feeds[-1])
            assert memory.tobytes().startswith(results[-1][shared].tobytes())
        if set(cache.iterdir()) - modules:
            raise Refusal("resizing dimensions marked -1 compiled the model again")
        return results


def share(api, interpreter, output):
    """Puts an output and the first input in one array, which must outlive their use."""
    ports = [("Input", 0), ("Output", output)]
    tensors = [api.pointer(f"InterpreterGet{side}Tensor", interpreter, i) for side, i in ports]
    size = max(api.call("TensorByteSize", tensor, returns=ctypes.c_size_t) for tensor in tensors)
    memory = np.zeros(size + 64, "uint8")
    memory = memory[-memory.ctypes.data % 64 :]
    place = (ctypes.c_size_t * 2)(memory.ctypes.data, size)
    for side, position in ports:
        index = api.call(f"InterpreterGet{side}TensorIndex", interpreter, position)
        flags = ctypes.c_int64(0)
        api.check("InterpreterSetCustomAllocationForTensor", interpreter, index, place, flags)
    api.check("InterpreterAllocateTensors", interpreter)
    return memory


def invoke(api, interpreter, arrays):
    def tensor(side, index):
        return api.pointer(f"InterpreterGet{side}Tensor", interpreter, index)

    changed = [i for i, array in enumerate(arrays) if api.shape(tensor("Input", i)) != array.shape]
    for index in changed:
        shape = arrays[index].shape
        dims = (ctypes.c_int * len(shape))(*shape)
        api.check("InterpreterResizeInputTensor", interpreter, index, dims, len(shape))
    if changed:
        api.check("InterpreterAllocateTensors", interpreter)
    for index, array in enumerate(arrays):
        api.write(tensor("Input", index), array)
    api.check("InterpreterInvoke", interpreter)
    count = api.call("InterpreterGetOutputTensorCount", interpreter)
    return [api.read(tensor("Output", index)) for index in range(count)]


class Worker:
    """Calls a function in a child process, which lives on between calls."""

    def __init__(self, function, seconds=300, quiet=False):
        self.function, self.seconds, self.quiet = function, seconds, quiet
        self.process = self.pipe = None

    def __call__(self, *arguments):
        if not self.process:
            self.pipe, far_end = multiprocessing.Pipe()
            context = multiprocessing.get_context("fork")
            self.process = context.Process(target=self.serve, args=(far_end,), daemon=True)
            self.process.start()
            far_end.close()
        self.pipe.send(arguments)
        try:
            if not self.pipe.poll(self.seconds):
                self.close()
                raise Crash("it hung")
            result = self.pipe.recv()
        except (EOFError, ConnectionError):
            raise Crash(f"it died with status {self.close()}") from None
        if isinstance(result, Exception):
            raise result
        return result

    def serve(self, pipe):
        self.pipe.close()
        if self.quiet:
            faulthandler.disable()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        with contextlib.suppress(EOFError):
            while True:
                arguments = pipe.recv()
                try:
                    pipe.send(self.function(*arguments))
                except Exception as error:
                    pipe.send(error)

    def close(self):
        """Ends the child, if there is one, and gives its exit status."""
        process, self.process = self.process, None
        if not process:
            return None
        process.kill()
        process.join()
        self.pipe.close()
        return process.exitcode
