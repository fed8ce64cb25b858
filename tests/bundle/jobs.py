"""What the stages' jobs do on the GPU."""

import statistics
import time
from contextlib import ExitStack

import numpy as np

from tests.bundle.stages import ROOT, Skip
from tests.bundle.workloads import STORAGE, described
from tests.emulator.driver import Gpu
from tests.gpu.native import Runner

LIBRARY = ROOT / "lib" / "libtensorflowlite_c.so"
# The first launches kernel by kernel, the second builds a graph, and the third replays it.
INVOCATIONS = 3


def distance(got, want):
    """The relative L2 error. Integers count from the wanted values' median."""
    if got.shape != want.shape:
        return np.inf
    a, b = got.astype(complex).ravel(), want.astype(complex).ravel()
    finite = np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return np.inf
    centre = np.median(b.real) if want.dtype.kind in "iu" and b.size else 0
    error = np.linalg.norm(a[finite] - b[finite]) / max(np.linalg.norm(b[finite] - centre), 1e-9)
    return float(error) if np.isfinite(error) else np.inf


def decode(data, like):
    """Where float32 is wanted, half as many bytes are bfloat16."""
    if like.dtype == np.float32 and like.size and 2 * len(data) == like.nbytes:
        data = (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).tobytes()
    array = np.frombuffer(data, like.dtype)
    return array.reshape(like.shape) if array.size == like.size else array


def expect(what, got, want, tolerance):
    if tolerance == 0 and want.dtype.kind in "iub":
        error = 0 if np.array_equal(got, want) else np.inf
    else:
        error = distance(got, want)
    assert error <= tolerance, f"{what}: the error is {error:.3g}, and {tolerance:.3g} is allowed"
    return error


def replay(module, data, runs):
    """Consecutive runs share an interpreter, and its state, unless they name signatures."""
    stored, runner = np.load(ROOT / data), None
    with ExitStack() as runners:
        for number, run in enumerate(runs):
            if runner is None or run["signature"]:
                runner = Runner(LIBRARY, ROOT / module, run["signature"])
                runners.callback(runner.close)
            for position in range(run["inputs"]):
                runner.write(position, stored[f"input {number} {position}"])
            runner.invoke()
            for position, tolerance in enumerate(run["tolerances"]):
                want = stored[f"output {number} {position}"]
                what = f"{run['signature'] or f'run {number}'}, output {position}"
                expect(what, decode(runner.read(position), want), want, tolerance)


def timed(function, seconds):
    """The median time, and the distance between the quartiles as a share of it."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    low, median, high = statistics.quantiles(times, method="inclusive")
    return {"seconds": median, "spread": (high - low) / median}


def time_copy(size, seconds):
    with Gpu() as gpu:
        source, target = gpu.allocate(size), gpu.allocate(size)

        def copy():
            gpu.copy(target, source, size)
            gpu.synchronize()

        return {"group": "copy", "engine": "the driver", "bytes": 2 * size, **timed(copy, seconds)}


def start_module(gpu, workload, module):
    """Gives the function that runs a module on memory of the GPU, and the output."""
    runner = Runner(LIBRARY, ROOT / module)
    gpu.callback(runner.close)
    for position, array in enumerate(workload.inputs()):
        runner.bind("Input", position, gpu.upload(array), array.nbytes)
    # All ones are NaN, so that an element which no kernel writes shows.
    blank = np.empty(workload.output_shape, STORAGE[workload.output_type])
    blank.view("u1").fill(0xFF)
    pointer = gpu.upload(blank)
    runner.bind("Output", 0, pointer, blank.nbytes)
    for _ in range(INVOCATIONS):
        runner.invoke()
    output = gpu.download(pointer, blank.shape, blank.dtype)
    is_bf16 = workload.output_type == "bf16"
    return runner.invoke, (output.astype("u4") << 16).view("f4") if is_bf16 else output


def start_peer(gpu, workload, engine):
    if "emulator" in gpu.name:
        raise Skip("it needs a GPU")
    try:
        from tests.bundle import peers

        return peers.as_graph(peers.function_of(workload, engine))
    except ImportError as error:
        raise Skip(str(error)) from None


def measure(workload, data, module=None, engine="Heddle", seconds=None):
    """Checks a module, or else a peer, on some rows, and then times it if given `seconds`."""
    workload = described(*workload)
    with Gpu() as gpu:
        run, output = (
            start_module(gpu, workload, module) if module else start_peer(gpu, workload, engine)
        )
        assert np.isfinite(output).all(), "the output has elements that are not finite"
        stored = np.load(ROOT / data)
        rows = output.reshape(-1, output.shape[-1])[stored["rows"]]
        result = {"error": expect("the output", rows, stored["values"], workload.tolerance)}
        if seconds is None:
            return result
        result |= {"group": str(workload), "engine": engine, **timed(run, seconds)}
        return result | {"flops": workload.flops, "bytes": workload.bytes}
