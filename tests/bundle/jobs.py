"""One job of the bundle, in a process that may be killed: python -m tests.bundle.jobs KIND NAME...

It fails with a message, or prints its result as JSON.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from tests.bundle.workloads import BY_NAME
from tests.emulator.driver import Gpu
from tests.gpu.native import Runner

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ROOT / "lib" / "libtensorflowlite_c.so"
# The first launches kernel by kernel, the second captures a graph, and the third replays it.
INVOCATIONS = 3
# Of results that went through bfloat16, as a relative L2 error.
KERNEL_TOLERANCE, NETWORK_TOLERANCE = 1e-2, 5e-2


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
    if error > tolerance:
        sys.exit(f"{what}: the error is {error:.3g}, and {tolerance:.3g} is allowed")


def tolerance_of(workload):
    return KERNEL_TOLERANCE if workload.flops else NETWORK_TOLERANCE


def blank_output(workload):
    """Filled with NaN, so that an element which no kernel writes shows."""
    bf16 = workload.output_type == "bf16"
    return np.full(workload.output_shape, 0xFFFF if bf16 else np.nan, "uint16" if bf16 else "f4")


class Resident:
    """A workload whose inputs and output stay on the GPU."""

    def __init__(self, name):
        self.gpu, self.workload = Gpu(), BY_NAME[name]
        self.inputs = [(self.gpu.upload(array), array.nbytes) for array in self.workload.inputs()]

    def start(self, check):
        """Gives the function that runs a module, and its output."""
        runner, blank = Runner(LIBRARY, ROOT / check["module"]), blank_output(self.workload)
        output = self.gpu.upload(blank)
        for position, (pointer, size) in enumerate(self.inputs):
            runner.bind("Input", position, pointer, size)
        runner.bind("Output", 0, output, blank.nbytes)
        for _ in range(INVOCATIONS):
            runner.invoke()
        data = self.gpu.download(output, blank.shape, blank.dtype).tobytes()
        return runner.invoke, decode(data, np.empty(blank.shape, np.float32))


def check_workload(check):
    resident = Resident(check["workload"])
    _, output = resident.start(check)
    if not np.isfinite(output).all():
        sys.exit("the output has elements that are not finite")
    stored = np.load(ROOT / check["data"])
    rows = output.reshape(-1, output.shape[-1])[stored["rows"]]
    expect("the output", rows, stored["values"], tolerance_of(resident.workload))


def check_runs(check):
    """Consecutive runs share an interpreter, and its state, unless they name signatures."""
    stored, runner = np.load(ROOT / check["data"]), None
    for number, run in enumerate(check["runs"]):
        if runner is None or run["signature"]:
            runner = Runner(LIBRARY, ROOT / check["module"], run["signature"])
        for position in range(run["inputs"]):
            runner.write(position, stored[f"input {number} {position}"])
        runner.invoke()
        for position, tolerance in enumerate(run["tolerances"]):
            want = stored[f"output {number} {position}"]
            what = f"{run['signature'] or f'run {number}'}, output {position}"
            expect(what, decode(runner.read(position), want), want, tolerance)


def median_seconds(function, seconds):
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def load_peers(workload):
    """Gives the peers, or why there are none."""
    try:
        import torch

        if not torch.cuda.is_available():
            return {}, "PyTorch sees no GPU"
        from tests.bundle import peers
    except ImportError as error:
        return {}, str(error)
    return {
        name: lambda function=function: peers.as_graph(function)
        for name, function in peers.peers_of(workload).items()
    }, None


def time_workload(name, checks, seconds):
    """Every engine's whole output must agree with the first's. Rounds alternate between them."""
    resident = Resident(name)
    engines = {f"Heddle {check['label']}".strip(): resident.start(check) for check in checks}
    emulated = "emulator" in resident.gpu.name
    peers, reason = ({}, "they need a GPU") if emulated else load_peers(resident.workload)
    notes = [f"peers skipped: {reason}"] if reason else []
    for peer, start in peers.items():
        try:
            engines[peer] = start()
        except Exception as error:  # A peer's trouble should not cost the other figures.
            notes.append(f"{peer} failed: {str(error).strip().splitlines()[:1]}")
    _, first = next(iter(engines.values()))
    for engine, (_, output) in engines.items():
        expect(f"{engine} against Heddle", output, first, 2 * tolerance_of(resident.workload))
    rounds = [
        {engine: median_seconds(run, seconds) for engine, (run, _) in engines.items()}
        for _ in range(3 if seconds else 1)
    ]
    times = {engine: statistics.median(one[engine] for one in rounds) for engine in engines}
    return {"seconds": times, "flops": resident.workload.flops, "notes": notes}


def main(kind, *names):
    os.environ.update(HEDDLE_DEVICE="cuda", HEDDLE_ALLOW_MODULES="1")
    manifest = json.loads((ROOT / "manifest.json").read_text())
    checks = [manifest["checks"][name] for name in names]
    if kind == "name":
        return Gpu().name
    if kind == "time":
        return time_workload(checks[0]["workload"], checks, manifest["seconds_per_round"])
    return (check_workload if "workload" in checks[0] else check_runs)(checks[0])


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
