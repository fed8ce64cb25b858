"""Times small programs through each interface that users call, beside NumPy, in microseconds.

python -m bench.interfaces [sort 'scatter*'...] [--shapes 4x64 1024x1024] [--clock cpu]

`bench` is `heddle bench`, which times the kernels alone. `C`, `Python`, `signature` and `mesh` (a
signature on x=2) also copy the inputs in and the result out, as `LiteRT` does from Python. `eager`
and `function` take tensors and wait for one. `exec` times itself inside `heddle exec`, and `run` is
the whole of `heddle run`. `bench` and `exec` always use the wall clock.
"""

import argparse
import ctypes
import fnmatch
import json
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import heddle as hd
import numpy as np
from ai_edge_litert import interpreter as litert
from heddle.tflite import Interpreter

from bench import timing
from bench.exec import filled, timed
from bench.workloads import Workload, workloads
from tests.differential.engines import Library

BUILD = Path(os.environ.get("HEDDLE_BUILD_DIR", Path(__file__).resolve().parents[1] / "build"))
COLUMNS = [
    "NumPy",
    "LiteRT",
    "bench",
    "C",
    "Python",
    "signature",
    "mesh",
    "eager",
    "function",
    "exec",
    "run",
]


def through_c(model: bytes, work: Workload, stack: ExitStack) -> timing.Call:
    api = Library(BUILD / "lib" / "libtensorflowlite_c.so")
    handle = api.pointer("ModelCreate", model, ctypes.c_size_t(len(model)))
    stack.callback(api.call, "ModelDelete", handle)
    interpreter = api.pointer("InterpreterCreate", handle, None)
    stack.callback(api.call, "InterpreterDelete", interpreter)
    api.check("InterpreterAllocateTensors", interpreter)

    def copy(name: str, side: str, index: int, array: Any) -> tuple[Any, ...]:
        tensor = api.pointer(f"InterpreterGet{side}Tensor", interpreter, index)
        place = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        return getattr(api.library, f"TfLiteTensorCopy{name}Buffer"), (tensor, *place)

    result = np.zeros_like(work.numpy(*work.inputs), order="C")
    steps = [copy("From", "Input", index, array) for index, array in enumerate(work.inputs)]
    steps += [(api.library.TfLiteInterpreterInvoke, (interpreter,))]
    steps += [copy("To", "Output", 0, result)]

    def call() -> object:
        for function, arguments in steps:
            function(*arguments)
        return result

    return call


def through_python(kind: Any, model: bytes, work: Workload) -> timing.Call:
    interpreter = kind(model_content=model)
    interpreter.allocate_tensors()
    indices = [details["index"] for details in interpreter.get_input_details()]
    output = interpreter.get_output_details()[0]["index"]

    def call() -> object:
        for index, array in zip(indices, work.inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return interpreter.get_tensor(output)

    return call


def through_signature(model: bytes, work: Workload, **options: object) -> timing.Call:
    runner = Interpreter(model_content=model, heddle_options=options).get_signature_runner()
    inputs = {f"x{index}": array for index, array in enumerate(work.inputs)}
    return lambda: runner(**inputs)["y"]


def through_tensors(function: Callable[..., Any], work: Workload) -> timing.Call:
    tensors = [hd.asarray(array) for array in work.inputs]

    def call() -> object:
        result = function(*tensors)
        result.wait()
        return result

    return call


def cpu_time_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def through_commands(
    model: bytes, work: Workload, settings: argparse.Namespace
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.tflite").write_bytes(model)
        np.savez(folder / "inputs.npz", *work.inputs)

        def heddle(verb: str, *flags: str | Path) -> bytes:
            files: list[str | Path] = [folder / "model.tflite", "--input", folder / "inputs.npz"]
            command: list[str | Path] = [BUILD / "bin" / "heddle", verb, *files, *flags]
            return subprocess.check_output(command, stderr=subprocess.PIPE)

        seconds = settings.rounds * settings.seconds
        report = json.loads(heddle("bench", "--json", f"--seconds={seconds}"))
        clock = timing.CLOCKS["wall"] if settings.clock == "wall" else cpu_time_of_children
        start = clock()
        heddle("run", "--output-dir", folder / "out")
        return {"bench": report["min_ms"] / 1e3, "run": clock() - start}


def through_exec(linalg: str, work: Workload, rounds: int) -> float:
    arrays = {f"x{index}": array for index, array in enumerate(work.inputs)}
    arrays["y"] = work.numpy(*work.inputs)
    shapes = {name: "x".join(map(str, array.shape)) for name, array in arrays.items()}
    *inputs, result = (f"memref<{shape}xf32>" for shape in shapes.values())
    # Enough calls for a clock of microseconds.
    count: int = 1 + 100_000 // work.inputs[0].size
    names, types = ", ".join(f"%{name}" for name in shapes), ", ".join([*inputs, result])
    parameters = ", ".join(f"%{name}: memref<{shape}xf32>" for name, shape in shapes.items())
    program = f"""
func.func @work({parameters}) attributes {{no_inline}} {{
  {linalg.format(*inputs, y=result)}
  return
}}""" + timed(
        f"affine.for %i = 0 to {count} {{ func.call @work({names}) : ({types}) -> () }}",
        rounds + 1,
        "".join(filled(name, shape, 1) for name, shape in shapes.items()),
    )
    printed = subprocess.check_output([BUILD / "bin" / "heddle", "exec"], input=program, text=True)
    return float(printed.split()[-1]) / count


def measure(work: Workload, settings: argparse.Namespace) -> dict[str, float]:
    with ExitStack() as stack:
        calls = {
            "NumPy": lambda: work.numpy(*work.inputs),
            "eager": through_tensors(work.tensors, work),
            "function": through_tensors(hd.function(lambda *xs: work.tensors(*xs)), work),
        }
        times = {}
        if model := work.model():
            calls |= {
                "C": through_c(model, work, stack),
                "LiteRT": through_python(litert.Interpreter, model, work),
                "Python": through_python(Interpreter, model, work),
                "signature": through_signature(model, work),
                "mesh": through_signature(model, work, mesh="x=2"),
            }
            times = through_commands(model, work, settings)
        if work.linalg:
            times["exec"] = through_exec(work.linalg, work, settings.rounds)
        wanted = work.numpy(*work.inputs)
        for name, call in calls.items():
            allowed = 0 if wanted.dtype.kind == "i" else 1e-3 * np.abs(wanted).max()
            np.testing.assert_allclose(np.from_dlpack(call()), wanted, 0, allowed, err_msg=name)
        return times | timing.best_seconds(calls, settings)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=["*"], help=" ".join(workloads(1, 1)))
    parser.add_argument("--shapes", nargs="+", default=["16x64", "1024x1024", "2x500000"])
    parser.add_argument("--threads", default="1", help="for Heddle")
    timing.add_arguments(parser, seconds=0.01)
    settings = parser.parse_args()
    os.environ["HEDDLE_THREADS"] = settings.threads

    print(f"{'':24}", *(f"{name:>9}" for name in COLUMNS))
    for shape in settings.shapes:
        for name, work in workloads(*map(int, shape.split("x"))).items():
            if any(fnmatch.fnmatch(name, pattern) for pattern in settings.patterns):
                times = measure(work, settings)
                cells = (f"{times[c] * 1e6:9.1f}" if c in times else f"{'-':>9}" for c in COLUMNS)
                print(f"{name:13} {shape:10}", *cells, flush=True)


if __name__ == "__main__":
    main()
